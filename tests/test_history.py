"""build_history_messages and stored histories: every turn leaves a valid, accurate history."""

import copy
import json
import signal
import threading
from pathlib import Path

import anthropic
import pytest
from billing import make_turn_script
from fake_api import (
    RawResponse,
    get_blocks,
    make_answer,
    make_api_error,
    make_response,
    make_search_blocks,
    make_text_block,
    make_thinking_block,
    make_tool_response,
    make_tool_use,
    normalize_messages,
)
from helpers import REFUND_RESULT, UNKNOWN_OUTCOME_TEXT, approve_all, make_raiser, requires_posix

import tools
from agent import AgentStopped

FAILURE_SCRIPTS = {
    "three 529s": ([make_api_error(529)] * 3, anthropic.OverloadedError),
    "401": ([make_api_error(401)], anthropic.AuthenticationError),
    "truncated JSON": ([RawResponse('{"content": [')], json.JSONDecodeError),
    "refusal": (
        [make_response("refusal", make_text_block("Partial"), stop_details=None)],
        AgentStopped,
    ),
    "max_tokens": ([make_response("max_tokens", make_thinking_block())], AgentStopped),
    "a pause, then 400": (
        [
            make_response("pause_turn", make_text_block("Partial"), make_search_blocks()[0]),
            make_api_error(400),
        ],
        anthropic.BadRequestError,
    ),
}


@pytest.mark.parametrize(
    "failure_script, error_type", FAILURE_SCRIPTS.values(), ids=FAILURE_SCRIPTS
)
def test_failed_turn_is_stored_only_if_it_has_tool_results(
    conversation, failure_script, error_type
):
    with pytest.raises(error_type):
        conversation.run_turn(*failure_script, question="Refund order 1024")
    assert conversation.history == []
    with pytest.raises(error_type):
        conversation.run_turn(
            make_tool_response(
                make_search_blocks()[0], make_tool_use("issue_refund", order_id=1024)
            ),
            *failure_script,
            approve=approve_all,
        )
    assert [message["role"] for message in conversation.history] == ["user", "assistant"] * 2
    assert "ended without an answer" in conversation.history[-1]["content"][0]["text"]
    conversation.assert_resumable(expected_results=[REFUND_RESULT])


def test_history_stores_only_text_and_client_tool_calls(conversation):
    server_call, search_result = make_search_blocks()
    client_call = make_tool_use("calculate", expression="6*7")
    conversation.run_turn(
        make_response(
            "pause_turn", make_thinking_block(), make_text_block("Searching."), server_call
        ),
        make_tool_response(
            search_result,
            make_text_block("Adding.") | {"citations": []},
            client_call | {"caller": {"type": "direct"}},
        ),
        make_response("end_turn", {"type": "invented_next_year"}, make_text_block("42")),
    )
    result = {"type": "tool_result", "tool_use_id": client_call["id"], "content": "42"}
    assert conversation.history == [
        {"role": "user", "content": "Hello?"},
        {"role": "assistant", "content": [make_text_block("Searching.\n\nAdding."), client_call]},
        {"role": "user", "content": [result | {"is_error": False}]},
        {"role": "assistant", "content": [make_text_block("42")]},
    ]


@pytest.mark.parametrize(
    "failing_line, expected_results",
    [
        ("round 1", []),
        ("call issue", []),
        ("result", [REFUND_RESULT]),
        ("round 2", [REFUND_RESULT]),
    ],
)
def test_trace_exception_keeps_completed_results(conversation, failing_line, expected_results):
    def trace(line):
        if failing_line in line:
            raise BrokenPipeError

    script = make_tool_response(make_tool_use("issue_refund", order_id=1024)), make_answer("Paid")
    with pytest.raises(BrokenPipeError):
        conversation.run_turn(*script, approve=approve_all, trace=trace)
    conversation.assert_resumable(expected_results=expected_results)


raise_interrupt = make_raiser(KeyboardInterrupt)


def test_interrupt_at_first_approval_stores_nothing(conversation):
    with pytest.raises(KeyboardInterrupt):
        conversation.run_turn(
            make_tool_response(
                make_text_block("Paying."), make_tool_use("issue_refund", order_id=1024)
            ),
            approve=raise_interrupt,
        )
    assert conversation.history == []


INTERRUPTED_RESULT_TEXT = f"Execution was interrupted. {UNKNOWN_OUTCOME_TEXT}"


def test_interrupt_in_tool_keeps_earlier_results(conversation, add_tool):
    add_tool("slow", raise_interrupt)
    response = make_tool_response(
        make_tool_use("issue_refund", order_id=1024),
        make_tool_use("slow"),
        make_tool_use("get_refund_policy"),
    )
    with pytest.raises(KeyboardInterrupt):
        conversation.run_turn(response, approve=approve_all)
    conversation.assert_resumable(expected_results=[REFUND_RESULT, INTERRUPTED_RESULT_TEXT])


def send_sigint():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@requires_posix
def test_interrupt_during_request_keeps_earlier_results(conversation):
    release = threading.Event()

    def block_request(request):
        send_sigint()
        release.wait(10)
        return make_answer("Too late")

    with pytest.raises(KeyboardInterrupt):
        conversation.run_turn(
            make_tool_response(make_tool_use("issue_refund", order_id=1024)),
            block_request,
            approve=approve_all,
        )
    release.set()
    conversation.assert_resumable(expected_results=[REFUND_RESULT])


@pytest.mark.parametrize(
    "interrupt", [raise_interrupt, pytest.param(send_sigint, marks=requires_posix)]
)
def test_interrupt_cancels_queued_parallel_calls(conversation, add_tool, interrupt):
    release, barrier = threading.Event(), threading.Barrier(8, timeout=10)
    started, finished, workers = [], [], set()

    def run_slow_tool(index):
        started.append(index)
        workers.add(threading.current_thread())
        if index < 8:
            barrier.wait()
        if index == 0:
            threading.Event().wait(0.1)  # Until the remaining calls are queued.
            interrupt()
        release.wait(10)
        finished.append(index)

    add_tool("slow", run_slow_tool, parallel=True)
    response = make_tool_response(
        make_tool_use("calculate", expression="6*7"),
        *(make_tool_use("slow", index=i) for i in range(20)),
    )
    with pytest.raises(KeyboardInterrupt):
        conversation.run_turn(response)
    assert finished == []
    stored = copy.deepcopy(conversation.history)
    release.set()
    for thread in list(workers):
        thread.join()
    assert conversation.history == stored
    assert len(started) < 20
    # Only the call that was being awaited.
    conversation.assert_resumable(expected_results=["42", INTERRUPTED_RESULT_TEXT])


@pytest.mark.parametrize(
    "block", [make_thinking_block(), {"type": "redacted_thinking", "data": "x"}]
)
def test_prepare_history_drops_stored_thinking_blocks(conversation, block):
    for content in ([block], [block, make_text_block("Hello")]):
        conversation.history += [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": content},
        ]
    conversation.run_turn(make_answer("Done"))
    assert [block.get("text") for block in get_blocks(*conversation.sent_messages)] == [
        "Hi",
        "Hi",
        "Hello",
        "Hello?",
    ]


def test_history_starting_with_assistant_message_is_sent_unchanged(api, conversation):
    api.strict = False  # The fake API requires a user message first.
    conversation.history.append({"role": "assistant", "content": "How can I help?"})
    conversation.assert_resumable(expected_results=[])


@pytest.mark.parametrize("name", ["1.0", "1.0-server-tools", "1.1", "2.0", "2.1"])
def test_history_from_earlier_release_is_sent_unchanged(conversation, name):
    """The files are scripted conversations. Never regenerate them: users have stored the same."""
    stored = json.loads(Path(__file__).with_name(f"history-{name}.json").read_text())
    conversation.history += stored
    conversation.run_turn(make_answer("Done"))
    assert normalize_messages(conversation.sent_messages[:-1]) == normalize_messages(stored)


def test_stored_history_resumes_after_system_and_schemas_change(conversation):
    conversation.run_turn(*make_turn_script(2))
    assert get_blocks(*conversation.sent_messages, block_type="thinking")
    conversation.history = json.loads(json.dumps(conversation.history))
    tools.SCHEMAS[0]["description"] = "Reworded."
    assert conversation.run_turn(*make_turn_script(2), system="Another prompt.") == "Done."
    assert (
        len(conversation.tool_results) == 2
        and get_blocks(*conversation.history, block_type="thinking") == []
    )
