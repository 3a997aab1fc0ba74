"""Print the loop's requests and scripted responses, with no API key: python tests/demo.py"""

import json
import re
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import anthropic
from fake_api import (
    FakeAPI,
    get_blocks,
    isolate_environment,
    make_answer,
    make_tool_response,
    make_tool_use,
)

from agent import run_agent

QUESTION = "How much should I refund for order 1024?"


def make_scripted_response(request):
    """Return the next response. Every figure in it comes from a tool result in `request`."""
    match [
        result["content"] for result in get_blocks(*request["messages"], block_type="tool_result")
    ]:
        case []:
            return make_tool_response(
                make_tool_use("get_order", order_id=1024), make_tool_use("get_refund_policy")
            )
        case [order, policy]:
            amount, percent = json.loads(order)["amount"], re.search(r"(\d+)%", policy)[1]
            return make_tool_response(
                make_tool_use("calculate", expression=f"{amount} * {percent} / 100")
            )
        case [order, _, refund]:
            return make_answer(f"Refund {refund}: the order was {json.loads(order)['status']}.")


def respond_and_print(request):
    messages, response = request["messages"], make_scripted_response(request)
    print(f"\nRequest {len(messages) // 2 + 1} carries the conversation so far, ending in:")
    content = messages[-1]["content"]
    for part in content if isinstance(content, list) else [content]:
        print(f"  -> {json.dumps(part)}")
    print(f"The response has stop_reason {response['stop_reason']}:")
    for block in response["content"]:
        print(f"  <- {json.dumps(block)}")
    return response


def main():
    print("The model's side is scripted. The loop, the SDK and the tools are the real ones.")
    with tempfile.TemporaryDirectory() as home, FakeAPI() as api:
        isolate_environment(home)
        api.script += [respond_and_print] * 3
        client = anthropic.Anthropic(api_key="no-key", base_url=api.url)
        print(f"\nAnswer: {run_agent(QUESTION, client=client)}")


if __name__ == "__main__":
    main()
