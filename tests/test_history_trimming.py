"""trim_history and truncate_oversized_turn, which keep requests inside the context window."""

import itertools
import json

import anthropic
import pytest
from billing import make_turn_script
from fake_api import (
    get_blocks,
    make_answer,
    make_text_block,
    make_tool_response,
    make_tool_use,
    normalize_messages,
)
from helpers import REFUND_RESULT, approve_all

import agent


def test_trim_history_drops_whole_turns_in_batches(api, conversation, monkeypatch):
    monkeypatch.setattr(agent, "MAX_CHARS", 100_000)
    lines = []
    for index in range(30):
        conversation.run_turn(
            *make_turn_script(2), question=f"{index} {'x' * 10_000}", trace=lines.append
        )
    first_indexes = [
        int(get_blocks(*request["messages"])[0]["text"].split()[0]) for request in api.requests
    ]
    assert [first for first, _ in itertools.groupby(first_indexes)] == [0, 6, 12, 18, 24]
    sizes = [len(json.dumps(request["messages"])) for request in api.requests]
    assert 90_000 < max(sizes) < 111_000 and min(sizes[10:]) > 40_000
    assert len(conversation.history) == 120
    notices = [line for line in lines if "left out" in line]
    assert len(notices) == 20 and "oldest 24 questions" in notices[-1]


def test_trim_history_recognizes_questions_in_block_form(conversation):
    for role in ["user", "assistant"] * 5:
        conversation.history.append({"role": role, "content": [make_text_block("x" * 45_000)]})
    conversation.run_turn(make_answer("Done"))
    assert normalize_messages(conversation.sent_messages[:-1]) == normalize_messages(
        conversation.history[6:10]
    )


@pytest.mark.parametrize("previous_turn_count", [0, 4, 7])
@pytest.mark.parametrize("length", [350_000, agent.MAX_CHARS])
def test_trim_history_keeps_large_latest_turn(conversation, previous_turn_count, length):
    for _ in range(previous_turn_count):
        conversation.run_turn(make_answer("Noted"), question="x" * 50_000)
    conversation.run_turn(make_answer("a" * 10_000), question="d" * length)
    conversation.run_turn(make_answer("Done"), question="Yes, do step 2")
    assert normalize_messages(conversation.sent_messages[-3:]) == normalize_messages(
        conversation.history[-4:-1]
    )


OVERSIZED_TURNS = {
    "nine long results": ("Plan it", [make_tool_use("dump", n=49_000) for _ in range(9)]),
    "a hundred results": ("Plan it", [make_tool_use("dump", n=9_000) for _ in range(100)]),
    "long question and results": (
        "p" * 395_000,
        [make_tool_use("dump", n=49_000) for _ in range(3)],
    ),
}


@pytest.mark.parametrize("question, tool_calls", OVERSIZED_TURNS.values(), ids=OVERSIZED_TURNS)
def test_truncate_oversized_turn_leaves_stored_history_unchanged(
    conversation, add_tool, question, tool_calls
):
    add_tool("dump", lambda n: "x" * n)
    script = (
        make_tool_response(make_tool_use("issue_refund", order_id=1024), *tool_calls),
        make_answer("Step 2 is next."),
    )
    conversation.run_turn(*script, question=question, approve=approve_all)
    for follow_up in ("Yes, do step 2", "And step 3"):
        conversation.run_turn(make_answer("Done"), question=follow_up)
        sent = json.dumps(conversation.sent_messages)
        assert question in sent and REFUND_RESULT in sent and "Step 2 is next." in sent
        assert len(sent) < agent.MAX_CHARS
    assert conversation.tool_results == [
        REFUND_RESULT,
        *("x" * call["input"]["n"] for call in tool_calls),
    ]


@pytest.mark.parametrize("length, expected_lengths", [(500, [500]), (501, [250, 250])])
def test_truncate_oversized_turn_keeps_500_characters(
    conversation, add_tool, length, expected_lengths
):
    add_tool("dump", lambda n: "§" * n)
    tool_calls = (
        make_tool_use("dump", n=length),
        *(make_tool_use("dump", n=49_000) for _ in range(9)),
    )
    conversation.run_turn(make_tool_response(*tool_calls), make_answer("Done"))
    conversation.run_turn(make_answer("Done"))
    sent = get_blocks(*conversation.sent_messages, block_type="tool_result")[0]["content"]
    assert [len(line) for line in sent.splitlines() if "§" in line] == expected_lengths


def test_conversation_resumes_after_context_window_overflow(api, conversation, add_tool):
    api.context_window_bytes = 500_000
    add_tool("dump", lambda: "x" * 50_000)
    response = make_tool_response(
        make_tool_use("issue_refund", order_id=1024), *(make_tool_use("dump") for _ in range(20))
    )
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        conversation.run_turn(response, question="Refund and report", approve=approve_all)
    assert len(conversation.tool_results) == 21
    assert conversation.run_turn(make_answer("Yes"), question="Was it paid?") == "Yes"
    assert all(
        substring in str(conversation.sent_messages)
        for substring in ("Refund and report", REFUND_RESULT, "ended without an answer")
    )


@pytest.mark.parametrize("length, is_sent", [(19_000, True), (21_000, False)])
def test_oversized_arguments_are_sent_whole_or_turn_is_dropped(
    conversation, monkeypatch, length, is_sent
):
    monkeypatch.setattr(agent, "MAX_CHARS", 10_000)
    conversation.run_turn(make_answer("An older answer"))
    write_call, lines = make_tool_use("write", file="x" * length), []
    conversation.run_turn(make_tool_response(write_call), make_answer("Written"))
    conversation.run_turn(make_answer("Done"), trace=lines.append)
    assert get_blocks(*conversation.sent_messages, block_type="tool_use") == [write_call] * is_sent
    assert len(conversation.sent_messages) == (5 if is_sent else 1) and "left out" in lines[0]
