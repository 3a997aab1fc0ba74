"""The calculate sample tool."""

import operator
import re
from fractions import Fraction

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tools import ToolError, calculate

EXPECTED_RESULTS = {
    "0.1+0.2": "0.3",
    "500*100": "50000",
    "1.50*2": "3",
    "1e3": "1000",
    "347 × 89": "30883",
    " 10\u00a0÷ 4 −\n1": "1.5",
    "1+2*3^2": "19",
    "2^3^2": "512",
    "-2^2": "-4",
    "+2 - -2": "4",
    "0*-1": "0",
    "0^2": "0",
    "2**1000": str(2**1000),
    "2**-20": "0.00000095367431640625",
    "2/3": "0.666666666666667",
    "10**30/3": "3" * 30 + "." + "3" * 15,
    "1/3*3": "1",
    "1/3*3-1": "0",
    "sqrt(2)^2-2": "0",
    "sqrt(16)": "4",
    "sqrt(2)": "1.414213562373095",
    "27^(1/3)": "3",
    "(1+0.05/365)**(365*30)": "4.481228688524515",
    "0.12345678901234567890123+1": "1.12345678901234567890123",
    "(1-1/3*3)**(1/100)": "0",
    "(100/3*3-100)/7": "0",
    "(1/3*3-1)**2": "0",
    "sqrt((sqrt(2)^2-2)^2+9)": "3",
    "sqrt(2-sqrt(2)^2)": "0",
    "(-2)**(1/3*6)": "4",
    "sqrt(1e390+1/3)^2-1e390-1/3": "0",
    "(1e390+1e-390)-1e390": "0." + "0" * 389 + "1",
    "1.05**360": "42476396.408680020395604",
}


def test_calculate_returns_expected_results():
    results = {expression: calculate(expression) for expression in EXPECTED_RESULTS}
    assert results == EXPECTED_RESULTS


INVALID_EXPRESSIONS = {
    "Division by zero": [
        *("10/0", "0/0", "0**-1", "1/0**-1"),
        *("(100/3*3-100)/(10/3*3-10)", "0/(1/3*3-1)", "1/(sqrt(2)^2-2)"),
    ],
    "No real result": ["0**0", "sqrt(-1)", "(-8)**(1/3)"],
    "too large": ["9**9**9", "1e999999999", "1e" + "9" * 30, "1e300*1e300", "-1e300*1e100"],
    "too small": ["0.5**2000", "1e-99999", "1e-" + "9" * 30, "(1+1e-300)*(1-1e-300)-1"],
    "only numbers": ["1,000*3", "80*15%", "7//2", "2(3)", "5 #3", "", "1+", "x*2", "exit()"],
    "exceeds 500 characters": ["1+" * 100_000 + "1"],
}


@pytest.mark.parametrize("cause", INVALID_EXPRESSIONS)
def test_calculate_error_names_exactly_one_cause(cause):
    for expression in INVALID_EXPRESSIONS[cause]:
        with pytest.raises(ToolError) as exc_info:
            calculate(expression)
        message = str(exc_info.value)
        assert [phrase for phrase in INVALID_EXPRESSIONS if phrase in message] == [cause]
        assert repr(expression.replace("^", "**")) in message or len(expression) > 500


OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def combine_expressions(left, symbol, right):
    """Return a binary expression and its exact value, or None as the value if it is undefined."""
    is_defined = None not in (left[1], right[1]) and not (symbol == "/" and right[1] == 0)
    value = OPERATIONS[symbol](left[1], right[1]) if is_defined else None
    return f"({left[0]}{symbol}{right[0]})", value


numbers = st.decimals(-(10**9), 10**9, places=3) | st.integers(-9, 9)
leaves = numbers.map(lambda n: (f"({n})", Fraction(n))) | st.builds(
    lambda n, power: (f"({n})^{power}", Fraction(n) ** power),
    numbers.filter(bool),
    st.integers(-3, 3),
)
expressions = st.recursive(
    leaves,
    lambda inner: st.builds(combine_expressions, inner, st.sampled_from("+-*/"), inner),
    max_leaves=8,
)


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(expressions)
def test_calculate_digits_match_exact_fractions(case):
    expression, value = case
    if value is None:
        with pytest.raises(ToolError):
            calculate(expression)
        return
    result = calculate(expression)
    assert re.fullmatch(r"-?\d+(\.\d*[1-9])?", result)
    absolute_error = abs(Fraction(result) - value)
    assert absolute_error <= Fraction(1, 2 * 10 ** len(result.partition(".")[2]))
    assert absolute_error <= abs(value) / 10**14
    assert absolute_error == 0 or "/" in expression or "^-" in expression


# Each equals its {0}, through operations that round.
INEXACT_IDENTITIES = [
    "({0}/{1}*{1})",
    "({0}+1/{1}-1/{1})",
    "({0}*sqrt({1})^2/{1})",
    "({0}*{1}^-3*{1}^3)",
]
INEXACT_IDENTITIES += ["(({0}+1e90/{1})^1-1e90/{1})", "({0}*({1}^(1/3))^3/{1})"]


@st.composite
def draw_zero_expression(draw):
    """Return an expression whose exact value is 0, and a fraction to add to it."""
    number = equivalent = f"({draw(numbers)}/{draw(st.integers(1, 99))})"
    for identity in draw(st.lists(st.sampled_from(INEXACT_IDENTITIES), min_size=1, max_size=3)):
        equivalent = identity.format(equivalent, draw(st.integers(2, 99)))
    return f"({equivalent}-{number})", draw(st.fractions(1, 99, max_denominator=99))


@seed(1)
@settings(max_examples=60, deadline=None, database=None)
@given(draw_zero_expression())
def test_calculate_treats_rounding_error_as_zero(case):
    zero_expression, addend = case
    for template in ("{}", "{}/7", "{}^2", "{}^(1/100)", "sqrt(-{})", "{}*1e300"):
        assert calculate(template.format(zero_expression)) == "0"
    assert abs(Fraction(calculate(f"{zero_expression}*1e300+{addend}")) - addend) < Fraction(
        1, 10**15
    )
    for template in ("1/{0}", "{0}/{0}", "{0}^-1"):
        with pytest.raises(ToolError, match="Division by zero"):
            calculate(template.format(zero_expression))
