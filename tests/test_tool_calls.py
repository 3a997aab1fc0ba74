"""run_tool_calls and run_tool_call: approval, concurrency and truncation."""

import contextvars
import json
import threading
import time
from functools import wraps

import pytest
from fake_api import echo_tool_result, get_blocks, make_answer, make_tool_response, make_tool_use
from helpers import DEFERRED_FUNCTIONS, UNKNOWN_OUTCOME_TEXT, make_toolset, yield_forever

import agent
import tools


@pytest.mark.parametrize(
    "options, expected_refund",
    [
        ({}, 0),
        ({"approve": lambda name, arguments: False}, 0),
        ({"approve": lambda name, arguments: "no"}, 0),
        ({"approve": lambda *arguments: arguments == ("issue_refund", {"order_id": 1024})}, 50000),
    ],
)
def test_tool_runs_only_if_approve_returns_true(conversation, options, expected_refund):
    conversation.run_turn(
        make_tool_response(make_tool_use("issue_refund", order_id=1024)),
        make_answer("Done"),
        **options,
    )
    (result,) = get_blocks(*conversation.history, block_type="tool_result")
    assert tools.ORDERS[1024].get("refunded", 0) == expected_refund
    is_denied = result["content"] == "Not run: approval was not granted."
    assert result["is_error"] == is_denied == (not expected_refund)


@pytest.mark.parametrize(
    "names, approval_count",
    [(["read"], 0), (["read", "write", "read"], 0), (["read", "approved", "approved"], 2)],
)
def test_sequential_calls_run_in_order_on_caller_thread(
    conversation, add_tool, names, approval_count
):
    executions, threads, approval_threads = [], set(), []

    def run_tool(index):
        executions.append(index)
        threads.add(threading.current_thread())

    def approve(name, arguments):
        approval_threads.append(threading.current_thread())
        return True

    add_tool("read", run_tool, parallel=True)
    add_tool("write", run_tool)
    add_tool("approved", run_tool, parallel=True, needs_approval=True)
    response = make_tool_response(*(make_tool_use(name, index=i) for i, name in enumerate(names)))
    conversation.run_turn(response, make_answer("Done"), approve=approve)
    assert executions == list(range(len(names)))
    assert threads == {threading.current_thread()}
    assert approval_threads == [threading.current_thread()] * approval_count


def test_parallel_safe_calls_run_on_eight_threads(conversation, add_tool):
    barrier, workers, trace_threads = threading.Barrier(8, timeout=10), set(), set()
    user = contextvars.ContextVar("user")
    user.set("ana")

    def run_tool(index):
        workers.add(threading.current_thread())
        barrier.wait()
        time.sleep((24 - index) / 1000)
        return f"{user.get()} {index}"

    add_tool("read", run_tool, parallel=True)
    response = make_tool_response(*(make_tool_use("read", index=i) for i in range(24)))
    conversation.run_turn(
        response,
        make_answer("Done"),
        trace=lambda line: trace_threads.add(threading.current_thread()),
    )
    results = get_blocks(*conversation.history, block_type="tool_result")
    assert [result["content"] for result in results] == [f"ana {i}" for i in range(24)]
    assert len(workers) == 8
    assert trace_threads == {threading.current_thread()}


def test_approve_and_tool_receive_copies_of_arguments(conversation, add_tool):
    def approve(name, arguments):
        arguments["items"].append("from approve")
        return True

    add_tool("mine", lambda items: items.append("from the tool") or items, needs_approval=True)
    conversation.run_turn(
        make_tool_response(make_tool_use("mine", items=[])), make_answer("Done"), approve=approve
    )
    assert get_blocks(*conversation.history, block_type="tool_use")[0]["input"] == {"items": []}
    assert (
        get_blocks(*conversation.history, block_type="tool_result")[0]["content"]
        == '["from the tool"]'
    )


def test_tool_missing_from_schemas_is_not_run(conversation):
    output = conversation.run_turn(
        make_tool_response(make_tool_use("issue_refund", order_id=1024)),
        echo_tool_result,
        tools=make_toolset("get_order"),
    )
    assert "Unknown tool" in output and "get_order" in output
    assert "refunded" not in tools.ORDERS[1024]


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize("function", DEFERRED_FUNCTIONS)
def test_async_or_generator_tool_is_unexpected_type_error(get_tool_result, caplog, function):
    assert get_tool_result(function) == (f"mine raised TypeError. {UNKNOWN_OUTCOME_TEXT}", True)
    assert "mine did not run" in caplog.text


def test_decorated_generator_fails_unless_decorator_consumes_it(get_tool_result):
    assert get_tool_result(wraps(yield_forever)(lambda: yield_forever()))[1]
    assert get_tool_result(wraps(yield_forever)(lambda: [next(yield_forever())])) == ("[1]", False)


def test_truncate_text_adds_notice_and_keeps_head_and_tail(get_tool_result):
    full_text = json.dumps(list(range(100_000)))
    notice, head, _, tail = get_tool_result(lambda: full_text)[0].splitlines()
    assert "truncated" in notice and f"{len(full_text):,}" in notice
    assert full_text.startswith(head) and full_text.endswith(tail)
    assert len(head + tail) == agent.MAX_RESULT_CHARS
