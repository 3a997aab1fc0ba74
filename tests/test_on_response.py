"""The on_response callback of run_agent."""

import threading

import anthropic
import pytest
from fake_api import (
    RawResponse,
    make_answer,
    make_response,
    make_search_blocks,
    make_text_block,
    make_tool_response,
    make_tool_use,
)
from helpers import REFUND_RESULT, approve_all, return_async

import tools
from agent import AgentStopped


def test_on_response_receives_each_response_on_caller_thread_before_tools_run(
    conversation, add_tool
):
    events, responses = [], []

    def record_response(response):
        assert threading.current_thread() is threading.main_thread()
        events.append(response.stop_reason)
        responses.append(response)

    add_tool("read", lambda: events.append("tool"), parallel=True)
    server_call, search_result = make_search_blocks()
    citation = {"type": "web_search_result_location", "url": "https://shop.example"}
    conversation.run_turn(
        make_tool_response(make_tool_use("read"), make_tool_use("read")),
        make_response("pause_turn", server_call),
        make_response("end_turn", search_result, make_text_block("18") | {"citations": [citation]}),
        on_response=record_response,
    )
    assert events == ["tool_use", "tool", "tool", "pause_turn", "end_turn"]
    assert all(isinstance(response, anthropic.types.Message) for response in responses)
    assert sum(response.usage.output_tokens for response in responses) == 15
    assert responses[-1].content[-1].citations[0].url == citation["url"]


@pytest.mark.parametrize("stop_reason", ["refusal", "max_tokens", "end_turn", "tool_use", "new"])
def test_on_response_receives_response_that_raises_agent_stopped(conversation, stop_reason):
    responses, details = [], {"type": "refusal", "explanation": "Scripted."}
    with pytest.raises(AgentStopped):
        conversation.run_turn(
            make_response(stop_reason, stop_details=details), on_response=responses.append
        )
    (response,) = responses
    assert (response.stop_reason, response.stop_details.explanation) == (stop_reason, "Scripted.")


@pytest.mark.parametrize(
    "page",
    [
        RawResponse("<p>Sign in", 200, "text/html"),
        RawResponse('{"error": "quota"}'),
        RawResponse("[]"),
    ],
)
def test_on_response_is_not_called_with_error_page(conversation, page):
    responses = []
    with pytest.raises(AgentStopped, match="malformed"):
        conversation.run_turn(page, on_response=responses.append)
    assert responses == []


@pytest.mark.parametrize(
    "second_response", [make_tool_response(make_tool_use("pay")), make_answer("Done")]
)
def test_on_response_exception_skips_tools_and_keeps_earlier_results(
    conversation, add_tool, second_response
):
    payments, responses = [], []

    def enforce_budget(response):
        responses.append(response)
        if len(responses) == 2:
            raise OverflowError("over budget")

    add_tool("pay", lambda: payments.append(1))
    refund_response = make_tool_response(make_tool_use("issue_refund", order_id=1024))
    with pytest.raises(OverflowError, match="over budget"):
        conversation.run_turn(
            refund_response, second_response, approve=approve_all, on_response=enforce_budget
        )
    assert payments == []
    conversation.assert_resumable(expected_results=[REFUND_RESULT])


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize(
    "callback",
    [
        return_async,
        lambda response: return_async(response),
        lambda response: type("Pending", (), {"__await__": iter})(),
    ],
    ids=["async def", "wrapped coroutine", "other awaitable"],
)
def test_on_response_awaitable_raises_type_error_before_tools_run(conversation, callback):
    response = make_tool_response(make_tool_use("issue_refund", order_id=1024))
    with pytest.raises(TypeError, match="on_response.*async"):
        conversation.run_turn(response, approve=approve_all, on_response=callback)
    assert "refunded" not in tools.ORDERS[1024] and conversation.history == []
