"""The fake API's request validation, on which the other tests rely."""

import anthropic
import pytest
from fake_api import (
    make_code_caller_blocks,
    make_search_blocks,
    make_text_block,
    make_thinking_block,
    make_tool_use,
)

CALL = make_tool_use("calculate", expression="1")
RESULT = {"type": "tool_result", "tool_use_id": CALL["id"], "content": "1"}
FORGED_THINKING = make_thinking_block() | {"signature": "from another conversation"}


@pytest.mark.parametrize(
    "contents, expected_error",
    [
        (["q", [CALL], "q"], "ids were found without"),
        (["q", [CALL], [make_text_block("first"), RESULT]], "ids were found without"),
        (["q", "a", [RESULT]], "unexpected"),
        (["q", [CALL], [RESULT], [CALL], [RESULT]], "ids must be unique"),
        (["q", [], "q"], "must have non-empty content"),
        (["q", [make_text_block(" \n")], "q"], "text content blocks must"),
        (["q", [CALL], [RESULT | {"content": "", "is_error": True}]], "content cannot be empty"),
        (["q", "a"], "does not support assistant message prefill"),
        (
            ["q", [make_text_block("a"), FORGED_THINKING], "q"],
            "final block in an assistant message",
        ),
        (["q", [FORGED_THINKING, make_text_block("a")], "q"], "bound to a different conversation"),
        (["q", [make_search_blocks()[0]], "q"], "without a corresponding result"),
        (["q", [*make_code_caller_blocks(CALL)], [RESULT]], "container_id is required"),
        (["q", [make_code_caller_blocks(CALL)[1]], [RESULT], "a", "q"], "caller.tool_id"),
        ([[make_text_block("q") | {"cache_control": {"type": "ephemeral"}}] * 5], "maximum of 4"),
        (["q" * 4_000_000], "prompt is too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fake_api_rejects_invalid_request(api, client, contents, expected_error):
    roles = ("user", "assistant")
    messages = [{"role": roles[i % 2], "content": content} for i, content in enumerate(contents)]
    with pytest.raises(anthropic.BadRequestError, match=expected_error):
        client.messages.create(model="m", max_tokens=1, messages=messages)
    api.rejections.clear()


def test_fake_api_validates_breakpoints_in_tools_and_system(api, client):
    ephemeral = {"cache_control": {"type": "ephemeral"}}
    schemas = [{"name": name, "input_schema": {"type": "object"}} | ephemeral for name in "ab"]
    system = [make_text_block("Rhyme.") | ephemeral] * 2
    request = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "q"}]}
    with pytest.raises(anthropic.BadRequestError, match="maximum of 4"):
        client.messages.create(**request, tools=schemas, system=system, **ephemeral)
    one_hour = {"type": "ephemeral", "ttl": "1h"}
    with pytest.raises(anthropic.BadRequestError, match="longer ttl"):
        client.messages.create(**request, system=system, cache_control=one_hour)
    api.rejections.clear()
