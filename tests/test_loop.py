"""run_agent: its requests, iteration limit and trace."""

import copy
import json
from collections import UserDict

import anthropic
import pytest
from fake_api import (
    echo_tool_result,
    get_blocks,
    make_answer,
    make_code_caller_blocks,
    make_response,
    make_search_blocks,
    make_text_block,
    make_thinking_block,
    make_tool_response,
    make_tool_use,
    normalize_messages,
)

import agent
import tools
from agent import AgentStopped


def test_run_agent_sends_tool_results_until_end_turn(api, conversation):
    order, policy = make_tool_use("get_order", order_id=1024), make_tool_use("get_refund_policy")
    script = [
        make_tool_response(make_thinking_block(), make_text_block("Looking."), order, policy),
        make_answer("50000"),
    ]
    assert conversation.run_turn(*script) == "50000"
    question, assistant_message, results = api.requests[1]["messages"]
    assert question == {"role": "user", "content": "Hello?"}
    assert assistant_message["content"][0]["type"] == "thinking"
    assert assistant_message["content"][1:] == [make_text_block("Looking."), order, policy]
    assert [result["tool_use_id"] for result in results["content"]] == [order["id"], policy["id"]]
    assert json.loads(results["content"][0]["content"])["amount"] == 50000
    assert not any(result["is_error"] for result in results["content"])
    assert [message["role"] for message in conversation.history] == ["user", "assistant"] * 2


def test_run_agent_request_has_expected_fields(api, conversation):
    conversation.run_turn(make_answer("Hi"))
    conversation.run_turn(make_answer("Hi"), model="claude-opus-4-8", system="Rhyme.")
    first, second = api.requests
    assert first == {
        "model": "claude-opus-5-6",
        "max_tokens": 16000,
        "system": [make_text_block(agent.SYSTEM) | {"cache_control": {"type": "ephemeral"}}],
        "tools": tools.SCHEMAS,
        "cache_control": {"type": "ephemeral"},
        "messages": conversation.history[:1],
    }
    assert (second["model"], second["system"][0]["text"]) == ("claude-opus-4-8", "Rhyme.")
    assert normalize_messages(second["messages"]) == normalize_messages(conversation.history[:3])


def test_run_agent_options_override_defaults_in_every_request(api, conversation):
    conversation.run_turn(make_answer("Hi"))
    options = {"max_tokens": 900, "output_config": {"effort": "low"}}
    conversation.run_turn(
        make_tool_response(make_tool_use("get_refund_policy")),
        echo_tool_result,
        cache_control=anthropic.omit,
        **options,
    )
    assert len(api.requests) == 3
    for request in api.requests[1:]:
        assert request.items() >= options.items()
        assert "cache_control" not in str(request)


def test_container_id_is_sent_until_turn_ends(api, conversation):
    container = {"id": "container_1", "expires_at": "2027-01-02T00:00:00Z"}
    pending_response = make_tool_response(
        *make_code_caller_blocks(make_tool_use("calculate", expression="1+1")), container=container
    )
    conversation.run_turn(
        pending_response,
        make_tool_response(make_tool_use("calculate", expression="2+2")),
        make_answer("Done"),
    )
    conversation.assert_resumable(expected_results=["2", "4"])
    container_ids = [request.get("container") for request in api.requests]
    assert container_ids == [None, "container_1", "container_1", None]


SKILLS = [{"type": "anthropic", "skill_id": "xlsx", "version": "latest"}]


@pytest.mark.parametrize(
    "container, expected",
    [
        ({"skills": SKILLS}, {"id": "container_2", "skills": SKILLS}),
        ({"id": "container_1", "skills": SKILLS}, {"id": "container_2", "skills": SKILLS}),
        (frozendict(skills=SKILLS), {"id": "container_2", "skills": SKILLS}),
        (UserDict(skills=SKILLS), {"id": "container_2", "skills": SKILLS}),
        ("container_1", "container_2"),
        (None, "container_2"),
    ],
)
def test_container_option_keeps_its_other_fields(api, conversation, container, expected):
    original_container = copy.deepcopy(container)
    fields = {"container": {"id": "container_2", "expires_at": "2027-01-02T00:00:00Z"}}
    conversation.run_turn(
        make_response("pause_turn", *make_search_blocks(), **fields),
        make_tool_response(make_tool_use("get_refund_policy"), **fields),
        make_tool_response(make_tool_use("get_refund_policy")),
        make_answer("Done"),
        container=container,
    )
    sent_containers = [request["container"] for request in api.requests]
    assert sent_containers == [original_container, expected, expected, expected]
    assert container == original_container


def test_run_agent_defaults_print_nothing_and_keep_no_state(api, monkeypatch, capfd):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "from-the-environment")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
    api.script += [make_answer("One"), make_answer("Two")]
    assert [agent.run_agent("1"), agent.run_agent("2")] == ["One", "Two"]
    assert api.requests[1]["messages"] == [{"role": "user", "content": "2"}]
    assert capfd.readouterr() == ("", "")


def test_pause_turn_content_is_resent_and_included_in_answer(api, conversation):
    tools.SCHEMAS.append({"type": "web_search_20250305", "name": "web_search"})
    server_call, result = make_search_blocks()
    paused = make_response(
        "pause_turn",
        make_thinking_block(),
        make_text_block("First"),
        make_text_block(" "),
        make_text_block("half."),
        server_call,
    )
    answer = conversation.run_turn(
        paused, make_response("end_turn", result, make_text_block("Second half."))
    )
    assert answer == "First half.\n\nSecond half."
    assert conversation.sent_messages[-1]["content"][1:] == [
        make_text_block("First"),
        make_text_block("half."),
        server_call,
    ]
    assert get_blocks(*conversation.history[1:]) == [make_text_block(answer)]
    conversation.assert_resumable(expected_results=[])


@pytest.mark.parametrize("max_iterations", [1, 3, 10])
def test_max_iterations_counts_requests_and_skips_last_tool_calls(
    api, conversation, add_tool, max_iterations
):
    executions = []
    add_tool("again", lambda: executions.append(1))
    options = {} if max_iterations == 10 else {"max_iterations": max_iterations}
    with pytest.raises(AgentStopped, match="max_iterations") as exc_info:
        conversation.run_turn(
            *(make_tool_response(make_tool_use("again")) for _ in range(20)), **options
        )
    assert (exc_info.value.reason, len(api.requests), len(executions)) == (
        "max_iterations",
        max_iterations,
        max_iterations - 1,
    )
    conversation.assert_resumable(expected_results=["null"] * (max_iterations - 1))


def test_pause_turn_counts_toward_max_iterations(api, conversation):
    with pytest.raises(AgentStopped, match="max_iterations"):
        conversation.run_turn(
            *(make_response("pause_turn", make_search_blocks()[0]) for _ in range(5)),
            max_iterations=2,
        )
    assert len(api.requests) == 2
    conversation.assert_resumable(expected_results=[])


def test_trace_lines_report_usage_and_are_truncated(conversation, add_tool):
    add_tool("long", lambda n: "word\n" * n)
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 100}
    preamble, lines = make_text_block("Reading.\nRun it? [y/N]"), []
    tool_calls = (
        make_tool_use("long", n=1000),
        make_tool_use("long", n=20_000),
        make_tool_use("a\nb"),
    )
    final_response = make_response("end_turn", make_text_block("Done"), usage=None)
    conversation.run_turn(
        make_tool_response(preamble, *tool_calls, usage=usage), final_response, trace=lines.append
    )
    assert "123 in, 100 cached" in lines[0] and lines[1] == "  Reading. Run it? [y/N]"
    assert ["truncated" in line for line in lines if line.startswith("  result")] == [
        False,
        True,
        False,
    ]
    assert len(lines) == 9 and all(len(line) < 250 and "\n" not in line for line in lines)
