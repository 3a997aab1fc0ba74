"""parse_response and the stop reasons: only a complete response is acted on or returned."""

import json
import pickle
from typing import get_args

import anthropic
import pytest
from fake_api import (
    REUSED_ID,
    RawResponse,
    echo_tool_result,
    get_blocks,
    make_answer,
    make_response,
    make_search_blocks,
    make_text_block,
    make_thinking_block,
    make_tool_response,
    make_tool_use,
)
from helpers import approve_all

import tools
from agent import AgentStopped

# For fields of the wrong type.
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer")

FINAL_REASONS = ["end_turn", "stop_sequence"]
CONTINUING_REASONS = ["tool_use", "pause_turn"]
FAILURE_REASONS = [
    "max_tokens",
    "model_context_window_exceeded",
    "refusal",
    "schema_enforcement_failed",
]


def test_stop_reason_lists_match_sdk():
    assert set(get_args(anthropic.types.StopReason)) == {
        *FINAL_REASONS,
        *CONTINUING_REASONS,
        *FAILURE_REASONS,
    }


@pytest.mark.parametrize("reason", FINAL_REASONS)
def test_final_response_returns_all_text_blocks(conversation, reason):
    content = [
        make_thinking_block(),
        make_text_block("Refund 50"),
        make_text_block("000"),
        make_text_block("\n\n"),
        make_text_block("today."),
    ]
    assert (
        conversation.run_turn(make_response(reason, *content), max_iterations=1)
        == "Refund 50000\n\ntoday."
    )
    assert conversation.history[-1]["content"] == [make_text_block("Refund 50000\n\ntoday.")]
    conversation.assert_resumable(expected_results=[])


def test_extract_assistant_text_splits_at_server_tools_but_not_citations(conversation):
    cited = make_text_block("18 °C") | {
        "citations": [{"type": "web_search_result_location", "url": "u"}]
    }
    content = [
        make_text_block("Searching."),
        *make_search_blocks(),
        make_text_block(" "),
        *make_search_blocks(),
        make_text_block("It is "),
        cited,
        make_text_block("."),
    ]
    assert (
        conversation.run_turn(make_response("end_turn", *content)) == "Searching.\n\nIt is 18 °C."
    )


@pytest.mark.parametrize("reason", [*FAILURE_REASONS, "invented_next_year"])
def test_incomplete_response_raises_agent_stopped(conversation, reason):
    with pytest.raises(AgentStopped, match=rf"No answer \({reason}\)") as exc_info:
        conversation.run_turn(make_response(reason, make_text_block("Refund 50")))
    assert exc_info.value.reason == pickle.loads(pickle.dumps(exc_info.value)).reason == reason
    assert conversation.history == []


@pytest.mark.parametrize(
    "response, is_shown",
    [
        (RawResponse("<p>" * 999 + "Body", 200, "text/html"), True),
        (make_response("refusal", make_text_block("Body")), False),
    ],
    ids=["malformed", "refusal"],
)
def test_agent_stopped_shows_only_malformed_response(conversation, response, is_shown):
    with pytest.raises(AgentStopped) as exc_info:
        conversation.run_turn(response)
    for error in (exc_info.value, pickle.loads(pickle.dumps(exc_info.value))):
        assert repr(error) == f"AgentStopped({error.reason!r})"
        assert str(error) == str(exc_info.value)
        assert ("Body" in str(error)) == ("Body" in str(vars(error))) == is_shown


@pytest.mark.parametrize(
    "response",
    [
        RawResponse("<p>Sign in\r\n" * 100_000, 200, "text/html"),
        RawResponse(json.dumps({"error": "Sign in\n" * 100_000})),
        make_tool_response(make_text_block("Sign in\n" * 100_000)),
    ],
    ids=["HTML page", "error with status 200", "tool_use with no call"],
)
def test_malformed_response_is_truncated_to_one_line(conversation, response):
    with pytest.raises(AgentStopped, match="malformed.*Sign in") as exc_info:
        conversation.run_turn(response)
    (line,) = str(exc_info.value).splitlines()
    assert 8_000 < len(line) < 8_100 and line.endswith("...")
    assert len(pickle.dumps(exc_info.value)) < 9_000


@pytest.mark.parametrize(
    "reason", [*FINAL_REASONS, *FAILURE_REASONS, "pause_turn", "invented_next_year", None]
)
def test_tool_calls_run_only_if_stop_reason_is_tool_use(conversation, reason):
    refund_response = make_response(
        reason, make_text_block("Refunding."), make_tool_use("issue_refund", order_id=1024)
    )
    with pytest.raises(AgentStopped):
        conversation.run_turn(refund_response, approve=approve_all)
    assert tools.ORDERS[1024].get("refunded", 0) == 0
    assert conversation.history == []


PING_CALL = make_tool_use("ping", n=1)
REUSED_ID_CALL = PING_CALL | {"id": REUSED_ID}


@pytest.fixture
def pings(add_tool):
    arguments = []
    add_tool("ping", lambda n=0: arguments.append(n) or str(n))
    return arguments


ACCEPTED_RESPONSES = {
    "blank text": (
        [make_tool_response(make_text_block(""), PING_CALL, make_text_block(" \n"))],
        [1],
    ),
    "the same call and id in a later response": (
        [make_tool_response(REUSED_ID_CALL), make_tool_response(REUSED_ID_CALL)],
        [1, 1],
    ),
    "two calls, one id": (
        [make_tool_response(REUSED_ID_CALL, REUSED_ID_CALL | {"input": {"n": 2}})],
        [1, 2],
    ),
    "identical calls with distinct ids": (
        [make_tool_response(PING_CALL, make_tool_use("ping", n=1))],
        [1, 1],
    ),
    "no input": ([make_tool_response({"type": "tool_use", "id": "a1", "name": "ping"})], [0]),
    "NaN": ([make_tool_response(make_tool_use("ping", n=float("nan")))], ["NaN"]),
    "lone surrogates": (
        [make_tool_response(make_text_block("a\udcc3o"), make_tool_use("ping", n="a\udcc3o"))],
        ["a?o"],
    ),
}


@pytest.mark.parametrize(
    "script, expected_arguments", ACCEPTED_RESPONSES.values(), ids=ACCEPTED_RESPONSES
)
def test_parse_response_accepts_irregular_tool_calls(
    conversation, pings, script, expected_arguments
):
    assert conversation.run_turn(*script, make_answer("Done"), question="a\udcc3o") == "Done"
    assert pings == expected_arguments
    ids = [
        result["tool_use_id"]
        for result in get_blocks(*conversation.sent_messages, block_type="tool_result")
    ]
    assert ids == [call["id"] for call in get_blocks(*script, block_type="tool_use")]
    conversation.assert_resumable(expected_results=[str(n) for n in expected_arguments])


REJECTED_RESPONSES = {
    "no content": (make_response("end_turn"), "empty"),
    "null content": (make_response("end_turn", content=None), "empty"),
    "blank answer": (
        make_response("end_turn", make_thinking_block(), make_text_block("\n")),
        "empty",
    ),
    "a search and no answer": (make_response("end_turn", *make_search_blocks()), "empty"),
    "empty pause": (make_response("pause_turn"), "empty"),
    "tool_use with no call": (make_tool_response(make_text_block("Let me check.")), "malformed"),
    "empty name": (make_tool_response(make_tool_use("")), "malformed"),
    "input as a string": (
        make_tool_response(make_tool_use("ping") | {"input": '{"n": 2}'}),
        "malformed",
    ),
    "duplicate call and id": (make_tool_response(REUSED_ID_CALL, REUSED_ID_CALL), "malformed"),
    "null id": (make_tool_response(PING_CALL | {"id": None}), "malformed"),
    "null name": (make_tool_response(PING_CALL | {"name": None}), "malformed"),
    "numeric name": (make_tool_response(PING_CALL | {"name": 7}), "malformed"),
    "missing name": (make_tool_response({"type": "tool_use", "id": "a1"}), "malformed"),
    "missing id": (make_tool_response({"type": "tool_use", "name": "ping"}), "malformed"),
    "null text": (make_answer(None), "malformed"),
    "null text beside a call": (make_tool_response(make_text_block(None), PING_CALL), "malformed"),
    "missing text": (make_response("pause_turn", {"type": "text"}), "malformed"),
    "missing type": (make_response("end_turn", {"text": "Hi"}), "malformed"),
    "null block": (make_response("end_turn", None), "malformed"),
    "null stop_reason": (make_response(None, make_text_block("Hi")), "malformed"),
    "an HTML page": (
        RawResponse("<html>Sign in</html>", content_type="text/html"),
        "malformed.*Sign in",
    ),
    "an error with status 200": (
        RawResponse('{"error": "no quota"}'),
        "malformed.*no quota",
    ),
    "a JSON list": (RawResponse("[]"), "malformed"),
}


@pytest.mark.parametrize(
    "response, error_pattern", REJECTED_RESPONSES.values(), ids=REJECTED_RESPONSES
)
def test_empty_or_malformed_response_raises_agent_stopped(
    conversation, pings, response, error_pattern
):
    with pytest.raises(AgentStopped, match=error_pattern) as exc_info:
        conversation.run_turn(make_tool_response(PING_CALL), response)
    assert (exc_info.value.reason, pings) == (error_pattern.partition(".")[0], [1])
    conversation.assert_resumable(expected_results=["1"])


def test_stream_option_raises_malformed_and_names_stream(conversation):
    with pytest.raises(AgentStopped, match="malformed.*Stream"):
        conversation.run_turn(make_answer("Hi"), stream=True)


def test_parse_response_uses_no_pydantic_2_options(conversation, monkeypatch):
    """Simulate pydantic 1.10, where the SDK's to_dict rejects `warnings`."""
    to_dict = anthropic.BaseModel.to_dict
    monkeypatch.setattr(anthropic.BaseModel, "to_dict", lambda self: to_dict(self))
    assert (
        conversation.run_turn(
            make_tool_response(make_tool_use("calculate", expression="6*7")), echo_tool_result
        )
        == "42"
    )
