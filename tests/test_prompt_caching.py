"""Cache breakpoints, and the simulated input tokens that they save."""

import anthropic
import pytest
from billing import CHARS_PER_TOKEN, compute_billed_tokens, make_turn_script
from fake_api import get_blocks, get_breakpoints, make_answer, make_text_block

import agent
import tools

EPHEMERAL = {"type": "ephemeral"}
LONG_SYSTEM = "x" * 5000 * CHARS_PER_TOKEN


def test_every_breakpoint_uses_caller_ttl(api, conversation):
    one_hour = EPHEMERAL | {"ttl": "1h"}  # The API rejects a shorter ttl before a longer one.
    conversation.run_turn(make_answer("Hi"))
    conversation.run_turn(make_answer("Hi"), cache_control=one_hour)
    assert get_breakpoints(api.requests[1]) == [one_hour] * 3
    assert get_blocks(*conversation.sent_messages)[0]["cache_control"] == one_hour


def test_system_string_gets_breakpoint_in_every_request(api, conversation):
    conversation.run_turn(*make_turn_script(2), system=" Rhyme.\n")
    expected = [make_text_block(" Rhyme.\n") | {"cache_control": EPHEMERAL}]
    assert [request["system"] for request in api.requests] == [expected] * 2


@pytest.mark.parametrize("system", ["", " \n", [], [make_text_block("Rhyme.")], anthropic.omit])
def test_blank_omitted_or_block_system_is_sent_unchanged(api, conversation, system):
    conversation.run_turn(make_answer("Hi"), system=system)
    assert api.requests[0].get("system", anthropic.omit) == system
    assert get_breakpoints(api.requests[0]) == [EPHEMERAL]


@pytest.mark.parametrize("cache_control", [anthropic.omit, None])
def test_disabled_caching_sends_no_breakpoint(api, conversation, cache_control):
    for _ in range(2):
        conversation.run_turn(make_answer("Hi"), cache_control=cache_control)
    assert (api.requests[1]["system"], get_breakpoints(api.requests[1])) == (agent.SYSTEM, [])


def test_one_breakpoint_is_left_for_caller(api, conversation):
    tools.SCHEMAS[-1]["cache_control"] = EPHEMERAL
    for _ in range(3):
        conversation.run_turn(*make_turn_script(2))
    assert len(get_breakpoints(api.requests[-1])) == 4


@pytest.mark.parametrize("iteration_count", [1, 2])
def test_independent_questions_share_cached_system_prompt(api, client, iteration_count):
    def compute_bill(**options):
        api.requests.clear()
        for index in range(50):
            api.script += make_turn_script(iteration_count)
            agent.run_agent(f"Question {index}", client=client, **options)
        return compute_billed_tokens(api.requests)

    uncached = compute_bill(system=LONG_SYSTEM, cache_control=anthropic.omit)
    top_level_only = compute_bill(system=[make_text_block(LONG_SYSTEM)])
    assert compute_bill(system=LONG_SYSTEM) <= 0.3 * min(uncached, top_level_only)


def test_changing_system_prompt_is_shared_only_up_to_caller_breakpoint(api, client):
    def compute_bill(constant_block):
        api.requests.clear()
        for index in range(20):
            api.script.append(make_answer("Hi"))
            system = [constant_block, make_text_block(f"User {index}")]
            agent.run_agent("Hello?", client=client, system=system)
        return compute_billed_tokens(api.requests)

    block = make_text_block(LONG_SYSTEM)
    assert compute_bill(block | {"cache_control": EPHEMERAL}) < 0.1 * compute_bill(block)


@pytest.mark.parametrize("field", ["tools", "system"])
def test_compute_billed_tokens_reads_prefix_at_breakpoint(field):
    def make_request(question):
        block = make_text_block(LONG_SYSTEM) | {"cache_control": EPHEMERAL}
        return {field: [block], "messages": [{"role": "user", "content": question}]}

    requests = [make_request("One"), make_request("Two")]
    assert compute_billed_tokens(requests) == pytest.approx(5000 * (1.25 + 0.05), rel=0.01)
    below_minimum = compute_billed_tokens(requests, min_cached_tokens=6000)
    assert below_minimum == pytest.approx(5000 * 2, rel=0.01)


def generate_append_only_requests(request, iteration_count, result):
    """Yield the requests of a loop that keeps every block, and so never misses the cache."""
    messages = []
    for index in range(10):
        messages.append({"role": "user", "content": f"Question {index}"})
        for response in make_turn_script(iteration_count):
            yield request | {"messages": list(messages)}
            messages.append({"role": "assistant", "content": response["content"]})
            for call in get_blocks(response, block_type="tool_use"):
                block = {"type": "tool_result", "tool_use_id": call["id"], "content": result}
                messages.append({"role": "user", "content": [block | {"is_error": False}]})


@pytest.mark.parametrize("iteration_count", [1, 2, 3, 8, 12])
def test_chat_bill_is_close_to_append_only_bill(api, conversation, iteration_count):
    api.strict = False  # Checking every signature of 120 requests takes seconds.
    tools.FUNCTIONS["get_refund_policy"] = lambda: "x" * 2048
    for index in range(10):
        conversation.run_turn(
            *make_turn_script(iteration_count), question=f"Question {index}", max_iterations=12
        )
    assert compute_billed_tokens(api.requests) <= 1.35 * compute_billed_tokens(
        generate_append_only_requests(api.requests[0], iteration_count, "x" * 2048)
    )
    assert "cache_control" not in str(conversation.history)
