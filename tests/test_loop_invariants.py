"""The invariants of run_agent, on randomly generated conversations.

Set CONVERSATIONS=10000 for a long run.
"""

import itertools
import json
import os
from typing import get_args

import anthropic
from fake_api import (
    REUSED_ID,
    RawResponse,
    get_blocks,
    make_answer,
    make_api_error,
    make_response,
    make_search_blocks,
    make_text_block,
    make_thinking_block,
    make_tool_use,
)
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import agent

texts = st.sampled_from(["", " \n", "Hi", "a\udcc3o", "\x1b[2J", "long " * 120])
tool_calls = st.tuples(
    st.sampled_from(["read", "read", "write", "pay", "pay", "unknown"]),
    st.sampled_from(["success"] * 5 + ["blank", "huge", "timeout", "interrupt"]),
    st.sampled_from([{}] * 12 + [{"id": REUSED_ID}] * 3 + [{"id": None}]),
    st.sampled_from([1] * 15 + [2]),
)
other_blocks = texts | st.sampled_from(["thinking", "search", "pending search"])
reasons = st.sampled_from([*get_args(anthropic.types.StopReason), "new", None])
failures = st.sampled_from(
    [
        make_api_error(400),
        make_api_error(529),
        RawResponse("{"),
        RawResponse("<p>", 200, "text/html"),
    ]
)
tool_steps = st.tuples(
    st.just("tool_use"), st.lists(tool_calls | other_blocks, min_size=1, max_size=5)
)
pauses = st.tuples(st.just("pause_turn"), st.lists(other_blocks, min_size=1, max_size=3))
answers = st.tuples(st.just("end_turn"), st.lists(other_blocks, min_size=1, max_size=3))
arbitrary_steps = st.tuples(reasons, st.lists(tool_calls | other_blocks | st.none(), max_size=4))
turns = st.fixed_dictionaries(
    {
        "question": texts,
        "steps": st.lists(tool_steps | pauses, max_size=3),
        "final_step": answers | arbitrary_steps | failures,
        "approvals": st.lists(st.sampled_from([True, True, False, "interrupt"]), max_size=4),
        "trace_failure_index": st.none() | st.integers(0, 20),
        "max_iterations": st.sampled_from([1, 2, 10, 10, 10]),
        "system": st.sampled_from(["One prompt.", "Another."]),
    }
)


def build_response(step, serial_counter):
    """Return the response for `step`. Each tool call gets a serial number that identifies it."""
    if isinstance(step, RawResponse):
        return step
    content = []
    for part in step[1]:
        if isinstance(part, tuple):
            name, behavior, overrides, copy_count = part
            content += [
                make_tool_use(name, behavior=behavior, serial=next(serial_counter)) | overrides
            ] * copy_count
        else:
            blocks_by_name = {
                "thinking": [make_thinking_block()],
                "search": make_search_blocks(),
                "pending search": make_search_blocks()[:1],
            }
            content += blocks_by_name.get(part, [None if part is None else make_text_block(part)])
    if step[0] in ("tool_use", "pause_turn") and make_thinking_block() in content:
        content.append(make_text_block("So."))  # An unfinished turn never ends in thinking.
    return make_response(step[0], *content)


def estimate_truncated_size(turn):
    """Return an upper bound on the size of `turn` after its tool results are truncated."""
    results = [result["content"] for result in get_blocks(*turn, block_type="tool_result")]
    return len(str(turn)) - sum(max(0, len(result) - 600) for result in results)


def test_run_agent_invariants_hold_in_random_conversations(
    api, conversation, add_tool, monkeypatch
):
    monkeypatch.setattr(agent, "MAX_CHARS", 2000)
    monkeypatch.setattr(agent, "MAX_RESULT_CHARS", 1000)
    conversation.client = conversation.client.with_options(max_retries=0)
    counter, executions, approved_serials, interrupted_serials = itertools.count(), {}, set(), set()

    def make_tool(name):
        def run_tool(behavior, serial):
            executions.setdefault(serial, []).append(name)
            if behavior in ("timeout", "interrupt"):
                raise TimeoutError if behavior == "timeout" else KeyboardInterrupt
            return {"success": "a\udcc3o", "blank": "", "huge": "x" * 5000}[behavior]

        return run_tool

    for name in ("read", "write", "pay"):
        add_tool(name, make_tool(name), parallel=name != "write", needs_approval=name == "pay")

    def run_turn(turn_spec):
        first_serial = next(counter)
        script = [
            build_response(step, counter) for step in [*turn_spec["steps"], turn_spec["final_step"]]
        ]
        start_indexes = [
            i
            for i, message in enumerate(conversation.history)
            if isinstance(message["content"], str)
        ]
        previous_turn = conversation.history[start_indexes[-1] :] if start_indexes else []
        previous_request_count = len(api.requests)
        decisions, trace_line_counter = iter(turn_spec["approvals"]), itertools.count()

        def approve(name, arguments):
            if (decision := next(decisions, False)) == "interrupt":
                raise KeyboardInterrupt
            approved_serials.update([arguments["serial"]] * decision)
            return decision

        def trace(line):
            if next(trace_line_counter) == turn_spec["trace_failure_index"]:
                raise KeyboardInterrupt

        expected_errors = agent.AgentStopped, anthropic.APIError, json.JSONDecodeError
        options = {
            "question": f"{next(counter)} {turn_spec['question']}",
            "system": turn_spec["system"],
        }
        try:
            answer = conversation.run_turn(
                *script,
                **options,
                approve=approve,
                trace=trace,
                max_iterations=turn_spec["max_iterations"],
            )
            assert answer.strip() and conversation.history[-1]["content"] == [
                make_text_block(answer)
            ]
        except KeyboardInterrupt:
            interrupted_serials.update(range(first_serial, next(counter)))
        except expected_errors:
            pass
        if (
            previous_turn
            and len(api.requests) > previous_request_count
            and estimate_truncated_size(previous_turn) <= 2 * agent.MAX_CHARS
        ):
            assert previous_turn[0]["content"] in [
                block.get("text") for block in get_blocks(*conversation.sent_messages)
            ]
        for step in script:
            if isinstance(step, dict) and step["stop_reason"] != "tool_use":
                skipped_calls = [
                    block for block in step["content"] if block and block["type"] == "tool_use"
                ]
                assert not any(block["input"]["serial"] in executions for block in skipped_calls)

    @seed(1)
    @settings(
        max_examples=int(os.environ.get("CONVERSATIONS", 150)),
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.lists(turns, min_size=1, max_size=5))
    def check_conversation(turn_specs):
        api.reset()
        conversation.history, first_serial = [], next(counter)
        for turn_spec in turn_specs:
            run_turn(turn_spec)
        assert (
            conversation.run_turn(make_answer("Still here."), question="And now?") == "Still here."
        )
        assert api.rejections == []
        stored_serials = [
            block["input"]["serial"]
            for block in get_blocks(*conversation.history, block_type="tool_use")
        ]
        for serial in filter(executions.__contains__, range(first_serial, next(counter))):
            assert len(executions[serial]) == 1
            assert serial in stored_serials or (
                executions[serial] == ["read"] and serial in interrupted_serials
            )
            assert serial in approved_serials or executions[serial] != ["pay"]

    check_conversation()
