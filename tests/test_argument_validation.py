"""run_tool's validation of tool names and arguments."""

import json
import re

import pytest

import tools
from tools import ToolError, run_tool


@pytest.mark.parametrize(
    "schema, valid_values, invalid_values",
    [
        ({"type": "number"}, [1, 1.5], [True, "1"]),
        ({"type": "boolean"}, [False], [0]),
        ({"type": "array", "items": {"type": "string"}}, [[], ["a"], [1]], ["a"]),
        ({"type": "object"}, [{}], [[]]),
        ({"type": ["string", "null"]}, ["a", None], [1]),
        ({"type": "string", "enum": ["kg", "lb"]}, ["kg"], ["kilograms", "KG"]),
        ({"enum": ["a", 1, None]}, ["a", 1, None], [0, "1"]),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, [5, None], ["5", 5.5, True]),
        ({"anyOf": [{"enum": ["kg"]}, {"type": "null"}]}, ["kg", None], ["lb"]),
        ({"$ref": "#/$defs/Address"}, [{"city": "Lima"}], []),
    ],
)
def test_validate_arguments_enforces_type_enum_and_any_of(
    add_tool, schema, valid_values, invalid_values
):
    add_tool("mine", lambda x="optional": [x], properties={"x": schema})
    assert run_tool("mine", {}) == '["optional"]'
    for value in valid_values:
        assert json.loads(run_tool("mine", {"x": value})) == [value]
    for value in invalid_values:
        with pytest.raises(ToolError, match=re.escape(f"must be {schema}")):
            run_tool("mine", {"x": value})


@pytest.mark.parametrize("schema", [{"type": "integer"}, {"type": "number"}, {"enum": [5]}])
def test_integral_float_is_converted_to_int(add_tool, schema):
    add_tool("mine", lambda x: repr(x), properties={"x": schema})
    assert run_tool("mine", {"x": 5.0}) == "5"


@pytest.mark.parametrize("large_float", [918273645546372819.0, 2.0**53, -(2.0**53), 1e23])
def test_inexact_float_is_rejected_as_integer(add_tool, large_float):
    add_tool("integer_tool", lambda x: repr(x), properties={"x": {"type": "integer"}})
    add_tool("number_tool", lambda x: repr(x), properties={"x": {"type": "number"}})
    with pytest.raises(ToolError, match="must be.*integer"):
        run_tool("integer_tool", {"x": large_float})
    assert run_tool("number_tool", {"x": large_float}) == repr(large_float)
    assert run_tool("integer_tool", {"x": int(large_float) + 1}) == str(int(large_float) + 1)
    assert run_tool("integer_tool", {"x": 2.0**53 - 1}) == str(2**53 - 1)


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "text_editor_20250728"},
        {"input_schema": {"$ref": "#/$defs/Arguments"}},
        {"input_schema": {"properties": {}, "additionalProperties": True}},
    ],
)
def test_schema_allowing_additional_properties_accepts_any_argument(entry):
    tools.SCHEMAS.append({"name": "mine"} | entry)
    tools.FUNCTIONS["mine"] = lambda **arguments: arguments
    assert run_tool("mine", {"path": "a.txt"}) == '{"path": "a.txt"}'


def test_run_tool_requires_schema_and_function():
    tools.FUNCTIONS["hidden"] = lambda: "ran"
    tools.SCHEMAS.append({"type": "web_search_20250305", "name": "web_search"})
    for name in ("hidden", "web_search", "no_such"):
        with pytest.raises(ToolError, match="Unknown tool"):
            run_tool(name, {})
