"""validate_question and validate_toolset, which run before any request."""

import pytest
from fake_api import echo_tool_result, make_tool_response, make_tool_use
from helpers import make_toolset

import agent
import tools


@pytest.mark.parametrize("question", ["", " \n\u00a0", "x" * (agent.MAX_CHARS + 1)], ids=len)
def test_validate_question_rejects_blank_or_oversized_question(api, conversation, question):
    expected = "exceeds MAX_CHARS.*400,000" if question.strip() else "must not be blank"
    with pytest.raises(ValueError, match=f"^question {expected}"):
        conversation.run_turn(question=question)
    assert api.requests == conversation.history == []


@pytest.mark.parametrize("tool_name", ["pya", "issue_refund"])
def test_validate_toolset_rejects_unknown_name_in_needs_approval(api, conversation, tool_name):
    with pytest.raises(ValueError, match=f"{tool_name}.*'pay'"):
        conversation.run_turn(tools=make_toolset("pay", needs_approval={tool_name}))
    assert api.requests == []


@pytest.mark.parametrize("attribute", ["NEEDS_APPROVAL", "PARALLEL_SAFE", "SCHEMAS"])
@pytest.mark.parametrize(
    "make_iterator", [lambda items: (i for i in items), lambda i: filter(None, i)]
)
def test_validate_toolset_rejects_iterator_attribute(
    api, conversation, monkeypatch, attribute, make_iterator
):
    monkeypatch.setattr(tools, attribute, make_iterator(getattr(tools, attribute)))
    with pytest.raises(ValueError, match=f"{attribute} is an iterator"):
        conversation.run_turn(
            make_tool_response(make_tool_use("issue_refund", order_id=1024)), echo_tool_result
        )
    assert api.requests == [] and "refunded" not in tools.ORDERS[1024]


@pytest.mark.parametrize("attribute", ["SCHEMAS", "NEEDS_APPROVAL", "PARALLEL_SAFE", "run_tool"])
def test_validate_toolset_names_missing_attribute(api, conversation, attribute):
    toolset = make_toolset("pay")
    delattr(toolset, attribute)
    with pytest.raises(ValueError, match=f"tools has no {attribute}"):
        conversation.run_turn(tools=toolset)
    assert api.requests == []


@pytest.mark.parametrize("schemas", [tools.SCHEMAS, []], ids=len)
def test_validate_toolset_rejects_list_of_schemas(api, conversation, schemas):
    with pytest.raises(ValueError, match="tools has no SCHEMAS. Pass a toolset"):
        conversation.run_turn(tools=schemas)
    assert api.requests == []
