"""The sample tools, other than the calculator."""

import inspect
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tools
from tools import ToolError, run_tool


def test_schemas_match_function_signatures():
    assert [schema["name"] for schema in tools.SCHEMAS] == list(tools.FUNCTIONS)
    assert tools.FUNCTIONS.keys() >= tools.NEEDS_APPROVAL | tools.PARALLEL_SAFE
    assert not tools.NEEDS_APPROVAL & tools.PARALLEL_SAFE
    assert "issue_refund" in tools.NEEDS_APPROVAL
    for tool in tools.SCHEMAS:
        schema = tool["input_schema"]
        parameters = inspect.signature(tools.FUNCTIONS[tool["name"]]).parameters
        assert set(schema["properties"]) == set(schema.get("required", [])) == set(parameters)


def test_issue_refund_pays_full_amount_once():
    order = {"order_id": 1024, "amount": 50000, "status": "delivered damaged"}
    assert json.loads(run_tool("get_order", {"order_id": 1024})) == order
    assert "100%" in run_tool("get_refund_policy", {})
    assert run_tool("issue_refund", {"order_id": 1024}) == "Refunded 50000 for order 1024."
    with pytest.raises(ToolError, match="already refunded"):
        run_tool("issue_refund", {"order_id": 1024})
    assert json.loads(run_tool("get_order", {"order_id": 1024})) == order | {"refunded": 50000}


def test_concurrent_refunds_pay_once(monkeypatch):
    def get_order_slowly(order_id, get_order=tools.get_order):
        order = get_order(order_id)
        time.sleep(0.01)
        return order

    monkeypatch.setattr(tools, "get_order", get_order_slowly)
    with ThreadPoolExecutor(8) as pool:
        attempts = [pool.submit(tools.issue_refund, 1024) for _ in range(8)]
    assert [attempt.exception() for attempt in attempts].count(None) == 1


def test_get_weather_normalizes_city_name():
    cities = {
        "  madrid ": 18,
        "BUENOS\u00a0 AIRES, Argentina": 24,
        "Bogota": 14,
        "Bogota\u0301": 14,
    }
    for city, celsius in cities.items():
        weather = json.loads(run_tool("get_weather", {"city": city}))
        assert weather["celsius"] == celsius and "sample data" in weather["note"]


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("get_order", {}, "Missing.*'order_id'"),
        ("get_order", {"order_id": "1024"}, "'order_id' must be.*integer.*, not '1024'"),
        ("get_refund_policy", {"": {}}, "Unexpected argument ''"),
        ("issue_refund", {"order_id": 1024, "amount": 50}, "Unexpected argument 'amount'"),
        ("issue_refund", {"order_id": 1025}, "in transit"),
        ("issue_refund", {"order_id": 7}, "not found"),
        ("get_weather", {"city": "Lima"}, "Madrid, Buenos Aires, Bogotá"),
    ],
)
def test_invalid_call_error_names_cause(name, arguments, message):
    with pytest.raises(ToolError, match=message):
        run_tool(name, arguments)
    assert not any("refunded" in order for order in tools.ORDERS.values())
