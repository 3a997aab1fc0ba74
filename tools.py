"""The agent's toolset: plain functions, their JSON schemas, and a dispatcher by name.

To add a tool, write a function, describe it in SCHEMAS and register it in FUNCTIONS. Add its name
to NEEDS_APPROVAL if it is irreversible, or to PARALLEL_SAFE if it is read-only. Helper names start
with an underscore, so that they do not collide with yours.

Raise anthropic.tools.ToolError only if a call had no effect, so let a timeout propagate. Its
message must be a string, and is sent to the model and stored as it is. Write your own, because an
HTTP error quotes its URL. Any other exception's message is only logged.
"""

import contextlib
import dataclasses
import json
import logging
import sqlite3
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, MappingView
from enum import Enum
from inspect import isgenerator, isgeneratorfunction
from inspect import unwrap as _unwrap
from typing import Any

lazy from anthropic.tools import ToolError as ToolError

# The model sees only SCHEMAS, so each description is a prompt: when to call, and with what.
SCHEMAS: list[Any] = []
FUNCTIONS: dict[str, Callable[..., object]] = {}
NEEDS_APPROVAL: set[str] = set()  # Irreversible, so each call must be approved.
PARALLEL_SAFE: set[str] = set()  # Read-only, so calls may run concurrently.

# ---- BEGIN SAMPLES: five tools. The orders and temperatures are sample data.

import ast
import decimal
import operator
import re
import threading
import unicodedata
from fractions import Fraction

ORDERS: dict[int, dict[str, Any]] = {
    1024: {"amount": 50000, "status": "delivered damaged"},
    1025: {"amount": 30000, "status": "in transit"},
}
_REFUND_LOCK = threading.Lock()
_TEMPERATURES = {"Madrid": 18, "Buenos Aires": 24, "Bogotá": 14}


def get_order(order_id: int) -> dict[str, Any]:
    """Return the sample order `order_id`."""
    if order_id not in ORDERS:
        raise ToolError(f"Order {order_id} not found. Ask the user to check the number.")
    return {"order_id": order_id, **ORDERS[order_id]}


def get_refund_policy() -> str:
    return "Orders delivered damaged are refunded 100%. No other order is refunded."


def issue_refund(order_id: int) -> str:
    """Simulate a refund of `order_id`. The code, not the model, sets the amount and policy."""
    with _REFUND_LOCK:  # Two conversations may request the same refund concurrently.
        order = get_order(order_id)
        if "refunded" in order:
            raise ToolError(f"Order {order_id} was already refunded. Nothing more was paid.")
        if order["status"] != "delivered damaged":
            raise ToolError(f"Order {order_id} is {order['status']}: the policy allows no refund.")
        ORDERS[order_id]["refunded"] = order["amount"]
    return f"Refunded {order['amount']} for order {order_id}."


def get_weather(city: str) -> dict[str, Any]:
    """Return the sample temperature of `city`."""
    for known_city, celsius in _TEMPERATURES.items():
        if _normalize_city_name(known_city) == _normalize_city_name(city):
            return {"city": known_city, "celsius": celsius, "note": "sample data, not live weather"}
    raise ToolError(f"No weather for {city!r}. Known cities: {', '.join(_TEMPERATURES)}.")


def _normalize_city_name(city: str) -> str:
    """Return `city` in a comparable form: " BOGOTÁ, Colombia" becomes "bogota"."""
    name = unicodedata.normalize("NFKD", city).partition(",")[0]  # NFKD separates the accents.
    return "".join(filter(str.isalnum, name)).casefold()


def calculate(expression: str) -> str:
    """Evaluate the arithmetic in `expression`. Only an inexact result is rounded."""
    source = " ".join(expression.translate(_OPERATOR_TRANSLATIONS).split())
    if len(source) > _MAX_EXPRESSION_CHARS:
        raise ToolError(f"expression exceeds {_MAX_EXPRESSION_CHARS} characters.")
    if not re.fullmatch(r"([-+*/(). 0-9eE]|sqrt)+", source):
        raise ToolError(_SYNTAX_MESSAGE.format(source))
    try:
        with decimal.localcontext(_DECIMAL_CONTEXT) as context:
            value = _evaluate_ast(ast.parse(source, mode="eval").body, source)
            context.prec = _MAX_EXACT_DIGITS
            result = _convert_to_decimal(value)
            if context.flags[decimal.Inexact]:
                context.prec = max(0, result.adjusted() + 1) + _INEXACT_FRACTION_DIGITS
            return f"{result.normalize():f}"
    except SyntaxError:
        raise ToolError(_SYNTAX_MESSAGE.format(source)) from None
    except ZeroDivisionError:
        raise ToolError(f"Division by zero in {source!r}.") from None
    except decimal.Overflow:
        raise ToolError(f"A number in {source!r} is too large: the limit is 1e400.") from None
    except decimal.Subnormal:
        raise ToolError(f"A number in {source!r} is too small: the limit is 1e-399.") from None
    except decimal.InvalidOperation:
        raise ToolError(f"No real result exists for {source!r}.") from None


SCHEMAS += [
    {
        "name": "get_order",
        "description": "Look up an order: its amount, status and any refund made. "
        "Use it for every question about an order.",
        "input_schema": {
            "type": "object",
            "properties": {"order_id": {"type": "integer", "description": "The order number."}},
            "required": ["order_id"],
        },
    },
    {
        "name": "get_refund_policy",
        "description": "Get the refund policy. Read it before you say how much to refund. "
        "Takes no arguments.",
        "input_schema": {"type": "object", "properties": {}},
    },
    {
        "name": "issue_refund",
        "description": "Send the money for a refund. Irreversible. Only when the user orders a "
        "refund, never to find out how much it is.",
        "input_schema": {
            "type": "object",
            "properties": {"order_id": {"type": "integer", "description": "The order number."}},
            "required": ["order_id"],
        },
    },
    {
        "name": "get_weather",
        "description": "Get one city's temperature in °C (sample data).",
        "input_schema": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "Such as Madrid."}},
            "required": ["city"],
        },
    },
    {
        "name": "calculate",
        "description": "Use it for all arithmetic on numbers that the user or a tool result has "
        "already given. Write numbers and + - * / ** ( ) sqrt only.",
        "input_schema": {
            "type": "object",
            "properties": {"expression": {"type": "string", "description": "Such as 12.5*(3+4)."}},
            "required": ["expression"],
        },
    },
]
FUNCTIONS |= {
    "get_order": get_order,
    "get_refund_policy": get_refund_policy,
    "issue_refund": issue_refund,
    "get_weather": get_weather,
    "calculate": calculate,
}
NEEDS_APPROVAL |= {"issue_refund"}
PARALLEL_SAFE |= {"get_order", "get_refund_policy", "get_weather", "calculate"}

# ---- END SAMPLES


def run_tool(name: str, arguments: dict[str, Any]) -> str:
    """Run the tool `name` with `arguments`. Return a string result unchanged, any other as JSON."""
    schema = next((tool for tool in SCHEMAS if tool.get("name") == name), None)
    if schema is None or name not in FUNCTIONS:
        raise ToolError(f"Unknown tool {name!r}: it must be in both SCHEMAS and FUNCTIONS.")
    result = FUNCTIONS[name](**_validate_arguments(arguments, schema.get("input_schema", {})))
    # Calling an async or generator function, even a decorated one, does not run its body.
    is_generator = isgenerator(result) and isgeneratorfunction(_unwrap(FUNCTIONS[name]))
    if is_generator or isinstance(result, Awaitable | AsyncGenerator):
        raise TypeError(f"{name} did not run: a tool must not return {type(result).__name__}.")
    return result if isinstance(result, str) else _serialize_result(name, result)


# ---- Argument validation

# Matched by exact type, because isinstance(True, int) is true.
_JSON_TYPE_NAMES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}
_EXACT_FLOAT_LIMIT = 2**53  # From here up, a float may have lost an integer's last digits.


def _validate_arguments(arguments: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `arguments`, or raise ToolError if they do not match `schema`.

    Without validation, a lookup by "7" instead of 7 would silently find nothing.
    """
    properties, arguments = schema.get("properties", {}), dict(arguments)
    # A schema without "properties" accepts any argument, unless additionalProperties is false.
    allows_additional = schema.get("additionalProperties", "properties" not in schema)
    if missing_names := [key for key in schema.get("required", []) if key not in arguments]:
        raise ToolError(f"Missing arguments: {missing_names}.")
    for key, value in arguments.items():
        if allows_additional is False and key not in properties:
            raise ToolError(f"Unexpected argument {key!r}. Call the tool again without it.")
        # In JSON Schema, 5.0 is an integer too.
        if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOAT_LIMIT:
            arguments[key] = int(value)
        if not _matches_schema(arguments[key], properties.get(key, {})):
            raise ToolError(f"Argument {key!r} must be {properties[key]}, not {value!r}.")
    return arguments


def _matches_schema(value: Any, schema: dict[str, Any]) -> bool:
    """Return whether `value` matches the type, enum and anyOf of `schema`. Items are ignored."""
    actual_type = _JSON_TYPE_NAMES[type(value)]
    expected = schema.get("type", actual_type)  # One type name, or a list of them.
    matches_type = actual_type in expected or (actual_type == "integer" and "number" in expected)
    matches_any_of = "anyOf" not in schema or any(
        _matches_schema(value, option) for option in schema["anyOf"]
    )
    return matches_type and matches_any_of and value in schema.get("enum", [value])


# ---- Result serialization

# JSON data and rows are sent, as is any scalar with its own __str__, even a returned exception. Any
# other object may print a password, or only ten of its rows, so it is omitted with a warning.
_PLACEHOLDER = (
    "[Omitted: the tool returned a value of type {} that cannot be serialized. "
    "Its content, and so the outcome of the call, is unknown.]"
)
_OMISSION_WARNING = (
    "%s returned values that cannot be serialized, so they were omitted: %s. Return a dict of the "
    "fields to show, or use .model_dump(include=...), .to_csv() or .tolist()."
)


def _serialize_result(tool_name: str, result: object) -> str:
    """Return `result` as JSON, and log a warning if any value in it was omitted.

    This never raises: told that a tool failed, the model might repeat a payment that it made.
    """
    omitted_types: list[str] = []
    try:
        text = json.dumps(_make_json_serializable(result, omitted_types), ensure_ascii=False)
    except Exception:
        omitted_types = [f"{type(result).__name__} (cyclic or nested too deeply)"]
        text = _PLACEHOLDER.format(omitted_types[0])
    if omitted_types:
        type_names = ", ".join(sorted(set(omitted_types)))
        logging.getLogger(__name__).warning(_OMISSION_WARNING, tool_name, type_names)
    return text


def _make_json_serializable(
    value: Any, omitted_types: list[str], ancestor_ids: tuple[int, ...] = ()
) -> object:
    """Return `value` as JSON data, with a placeholder for each unsupported or unreadable value.

    The type names of those values are appended to `omitted_types`.
    """
    if id(value) in ancestor_ids:  # Otherwise a cycle is converted again up to the recursion limit.
        raise RecursionError("value contains itself.")
    value_type: type[object] = type(value)
    try:
        if isinstance(value, int):
            repr(value)  # An int with too many digits must fail here, and not in json.dumps.
        if value is None or isinstance(value, (str, int, float)):
            return value
        ancestor_ids = (*ancestor_ids, id(value))

        def convert_all(items: Iterable[object]) -> list[object]:
            return [_make_json_serializable(item, omitted_types, ancestor_ids) for item in items]

        # A named tuple is unsupported, because an array would lose its field names.
        if value_type is tuple or isinstance(value, (list, set, frozenset, deque, MappingView)):
            return convert_all(value)
        if isinstance(value, Mapping):
            return _build_json_object(convert_all(value.keys()), convert_all(value.values()))
        if isinstance(value, sqlite3.Row):
            return _build_json_object(convert_all(value.keys()), convert_all(value))
        if hasattr(value_type, "_fields") and hasattr(value_type, "_mapping"):  # SQLAlchemy's Row.
            return _build_json_object(convert_all(value._fields), convert_all(value))
        # A scalar, such as a date or a path, has its own __str__. A table or a model may too.
        is_composite = isinstance(value, Iterable) or dataclasses.is_dataclass(value)
        has_custom_str = value_type.__str__ is not object.__str__
        if isinstance(value, Enum) or (has_custom_str and not is_composite):
            with contextlib.suppress(RecursionError):  # A recursive __str__ affects only its value.
                return str(value)
    except RecursionError:
        raise
    except Exception:
        pass  # Only this value is omitted, and its siblings are kept.
    omitted_types.append(value_type.__name__)
    return _PLACEHOLDER.format(value_type.__name__)


def _build_json_object(names: list[object], values: list[object]) -> object:
    """Return a dict of `names` and `values`, or a list if a dict would lose or misname a value."""
    if len(names) != len(values):  # SQLAlchemy has no name for an unlabelled column.
        return values
    keys = [key if isinstance(key, str) else json.dumps(key, ensure_ascii=False) for key in names]
    pairs = list(zip(keys, values, strict=True))
    return dict(pairs) if len(set(keys)) == len(keys) else pairs  # A join may repeat a name.


# ---- BEGIN SAMPLES: the calculator's parser.


def _convert_to_decimal(number: Fraction) -> decimal.Decimal:
    return decimal.Decimal(number.numerator) / number.denominator


def _compute_power(base: Fraction, exponent: Fraction) -> Fraction:
    if base == 0 and exponent < 0:  # Decimal would return Infinity.
        raise ZeroDivisionError
    return Fraction(_convert_to_decimal(base) ** _convert_to_decimal(exponent))


_OPERATOR_TRANSLATIONS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-"})
_BINARY_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: _compute_power,
}
_SYNTAX_MESSAGE = (
    "Invalid expression {!r}. Use only numbers, + - * / **, ( ) and sqrt(): no names, commas or %."
)
_MAX_EXPRESSION_CHARS = 500
_MAX_EXACT_DIGITS = 500
_INEXACT_FRACTION_DIGITS = 15  # Significant digits after the integer part.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = Fraction("1e-399"), Fraction("1e400")
# At 1,000 digits, the rounding error of even the largest number is far below _MIN_MAGNITUDE. So a
# sum below _ZERO_TOLERANCE consists only of rounding error.
_ZERO_TOLERANCE = Fraction("1e-500")
_DECIMAL_CONTEXT = decimal.Context(prec=1000, Emax=399, Emin=-399)
_DECIMAL_CONTEXT.traps[decimal.Subnormal] = True


def _evaluate_ast(node: ast.expr, source: str) -> Fraction:
    """Return the value of `node`, which was parsed from `source`.

    Fractions keep + - * / exact. Only roots and powers use Decimal, which rounds.
    """
    match node:
        case ast.Constant(value=int() | float()):
            literal = source[node.col_offset : node.end_col_offset]  # node.value is rounded.
            return Fraction(decimal.getcontext().create_decimal(literal))  # Applies the limits.
        case ast.UnaryOp(op=sign, operand=operand):
            return _evaluate_ast(operand, source) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.Call(func=ast.Name(id="sqrt"), args=[operand], keywords=[]):
            return Fraction(_convert_to_decimal(_evaluate_ast(operand, source)).sqrt())
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _BINARY_OPERATORS:
            operands = _evaluate_ast(left, source), _evaluate_ast(right, source)
            result: Fraction = _BINARY_OPERATORS[type(op)](*operands)
            is_inexact = decimal.getcontext().flags[decimal.Inexact]
            if is_inexact and isinstance(op, ast.Add | ast.Sub) and abs(result) < _ZERO_TOLERANCE:
                return Fraction(0)  # For example, sqrt(2)**2 - 2.
            if abs(result) >= _MAX_MAGNITUDE:
                raise decimal.Overflow
            if 0 < abs(result) < _MIN_MAGNITUDE:
                raise decimal.Subnormal
            return result
    raise SyntaxError


# ---- END SAMPLES
