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
from tools import ToolError

ERRORS_BY_BEHAVIOR = {"error": ToolError, "timeout": TimeoutError, "interrupt": KeyboardInterrupt}
texts = st.sampled_from(["", " \n", "Hi", "a\udcc3o", "\x1b[2J", "long " * 120])
tool_calls = st.tuples(
    st.sampled_from(["read", "read", "write", "pay", "pay", "unknown"]),
    st.sampled_from(["success"] * 5 + ["blank", "huge", *ERRORS_BY_BEHAVIOR]),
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


class Recorder:
    """Records, by serial number, which calls ran, were approved, or were in an interrupted turn."""

    def __init__(self):
        self.serial_counter = itertools.count()
        self.executions, self.approved_serials, self.interrupted_serials = {}, set(), set()

    def make_tool(self, name):
        def run_tool(behavior, serial):
            self.executions.setdefault(serial, []).append(name)
            if behavior in ERRORS_BY_BEHAVIOR:
                raise ERRORS_BY_BEHAVIOR[behavior]("")
            return {"success": "a\udcc3o", "blank": "", "huge": "x" * 5000}[behavior]

        return run_tool

    def make_approve_callback(self, approvals):
        decisions = iter(approvals)

        def approve(name, arguments):
            if (decision := next(decisions, False)) == "interrupt":
                raise KeyboardInterrupt
            self.approved_serials.update([arguments["serial"]] * decision)
            return decision

        return approve


def make_trace_callback(failure_index):
    line_counter = itertools.count()

    def trace(line):
        if next(line_counter) == failure_index:
            raise KeyboardInterrupt

    return trace


def run_scripted_turn(conversation, recorder, turn_spec):
    """Run the turn that `turn_spec` describes, check any answer, and return the turn's script."""
    first_serial = next(recorder.serial_counter)
    steps = [*turn_spec["steps"], turn_spec["final_step"]]
    script = [build_response(step, recorder.serial_counter) for step in steps]
    try:
        answer = conversation.run_turn(
            *script,
            question=f"{first_serial} {turn_spec['question']}",
            system=turn_spec["system"],
            approve=recorder.make_approve_callback(turn_spec["approvals"]),
            trace=make_trace_callback(turn_spec["trace_failure_index"]),
            max_iterations=turn_spec["max_iterations"],
        )
        assert answer.strip() and conversation.history[-1]["content"] == [make_text_block(answer)]
    except KeyboardInterrupt:
        recorder.interrupted_serials.update(range(first_serial, next(recorder.serial_counter)))
    except agent.AgentStopped, anthropic.APIError, json.JSONDecodeError:
        pass
    return script


def get_last_turn(history):
    indexes = [
        index for index, message in enumerate(history) if isinstance(message["content"], str)
    ]
    return history[indexes[-1] :] if indexes else []


def assert_turn_was_resent_unless_oversized(turn, sent_messages):
    if estimate_truncated_size(turn) <= 2 * agent.MAX_CHARS:
        assert turn[0]["content"] in [block.get("text") for block in get_blocks(*sent_messages)]


def assert_calls_ran_only_on_tool_use(script, recorder):
    for response in script:
        if isinstance(response, dict) and response["stop_reason"] != "tool_use":
            calls = [
                block for block in response["content"] if block and block["type"] == "tool_use"
            ]
            assert not any(call["input"]["serial"] in recorder.executions for call in calls)


def assert_executions_are_unique_stored_and_approved(serials, history, recorder):
    stored_serials = [
        call["input"]["serial"] for call in get_blocks(*history, block_type="tool_use")
    ]
    for serial in filter(recorder.executions.__contains__, serials):
        (name,) = recorder.executions[serial]
        is_interrupted_read = name == "read" and serial in recorder.interrupted_serials
        assert serial in stored_serials or is_interrupted_read
        assert serial in recorder.approved_serials or name != "pay"


def test_run_agent_invariants_hold_in_random_conversations(
    api, conversation, add_tool, monkeypatch
):
    monkeypatch.setattr(agent, "MAX_CHARS", 2000)
    monkeypatch.setattr(agent, "MAX_RESULT_CHARS", 1000)
    conversation.client = conversation.client.with_options(max_retries=0)
    recorder = Recorder()
    for name in ("read", "write", "pay"):
        add_tool(
            name, recorder.make_tool(name), parallel=name != "write", needs_approval=name == "pay"
        )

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
        conversation.history, first_serial = [], next(recorder.serial_counter)
        for turn_spec in turn_specs:
            previous_turn, request_count = get_last_turn(conversation.history), len(api.requests)
            script = run_scripted_turn(conversation, recorder, turn_spec)
            if previous_turn and len(api.requests) > request_count:
                assert_turn_was_resent_unless_oversized(previous_turn, conversation.sent_messages)
            assert_calls_ran_only_on_tool_use(script, recorder)
        answer = conversation.run_turn(make_answer("Still here."), question="And now?")
        assert (answer, api.rejections) == ("Still here.", [])
        serials = range(first_serial, next(recorder.serial_counter))
        assert_executions_are_unique_stored_and_approved(serials, conversation.history, recorder)

    check_conversation()
