"""The loop against a real model. Skipped unless LIVE_API_KEY is set.

LIVE_BASE_URL and LIVE_MODEL choose another server or model.
"""

import os
import re

import anthropic
import pytest
from fake_api import get_blocks

import agent
import tools

pytestmark = pytest.mark.skipif(not os.environ.get("LIVE_API_KEY"), reason="needs LIVE_API_KEY")


@pytest.fixture
def history():
    return []


@pytest.fixture
def get_answer_numbers(history):
    """Yield a function that asks a question and returns the numbers in the answer."""
    url, model = os.environ.get("LIVE_BASE_URL"), os.environ.get("LIVE_MODEL") or agent.MODEL
    with anthropic.Anthropic(api_key=os.environ["LIVE_API_KEY"], base_url=url or None) as client:

        def get_answer_numbers(question, **options):
            answer = agent.run_agent(
                question, history, client=client, model=model, trace=print, **options
            )
            print(answer)
            return re.findall(r"\d+", re.sub(r"(?<=\d)[.,\s](?=\d{3})", "", answer))

        yield get_answer_numbers


def get_called_tools(history):
    return [block["name"] for block in get_blocks(*history, block_type="tool_use")]


def get_tool_results(history):
    return [block["content"] for block in get_blocks(*history, block_type="tool_result")]


def test_arithmetic_question_calls_calculate(get_answer_numbers, history):
    assert "30883" in get_answer_numbers("¿Cuánto es 347 multiplicado por 89?")
    assert "calculate" in get_called_tools(history) and "30883" in get_tool_results(history)


def test_two_city_question_calls_get_weather_twice(get_answer_numbers, history):
    numbers = get_answer_numbers(
        "What is the temperature in Madrid and in Bogotá, and the difference?"
    )
    assert {"18", "14", "4"} <= set(numbers)
    assert get_called_tools(history).count("get_weather") >= 2


def test_refund_amount_question_reads_policy_without_refunding(get_answer_numbers, history):
    assert "50000" in get_answer_numbers("¿Cuánto debo reembolsar al cliente del pedido 1024?")
    assert "issue_refund" not in get_called_tools(history)
    assert {"get_order", "get_refund_policy"} <= set(get_called_tools(history))


def test_follow_up_question_uses_history(get_answer_numbers, history):
    get_answer_numbers("¿Cuánto es 347 multiplicado por 89?")
    assert "30900" in get_answer_numbers("and that plus 17?")
    assert "calculate" in get_called_tools(history)


@pytest.mark.parametrize("approved", [True, False])
def test_refund_is_issued_only_if_approved(get_answer_numbers, history, approved):
    get_answer_numbers("Refund order 1024 in full", approve=lambda name, arguments: approved)
    assert "issue_refund" in get_called_tools(history)
    assert tools.ORDERS[1024].get("refunded", 0) == (50000 if approved else 0)
