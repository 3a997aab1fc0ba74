"""Simulate the billed input tokens of a series of requests, from the documented cache rules.

No cache entry expires. Prices are multiples of the default model's price for uncached input.
"""

import json
from typing import NamedTuple

from fake_api import (
    drop_breakpoint,
    get_blocks,
    get_prefix_blocks,
    make_response,
    make_text_block,
    make_thinking_block,
    make_tool_response,
    make_tool_use,
)

CHARS_PER_TOKEN = 4
CACHE_WRITE_PRICE = 1.25
CACHE_READ_PRICE = 0.05
MIN_CACHED_TOKENS = 512
LOOKBACK_POSITIONS = 20


def make_turn_script(iteration_count):
    """Return one turn's responses: thinking and a tool call per iteration, then the answer."""
    thinking_block = make_thinking_block() | {"thinking": "x" * 400}
    tool_responses = [
        make_tool_response(thinking_block, make_tool_use("get_refund_policy"))
        for _ in range(iteration_count - 1)
    ]
    return [*tool_responses, make_response("end_turn", thinking_block, make_text_block("Done."))]


class CachePosition(NamedTuple):
    prefix_hash: int
    token_count: float
    is_breakpoint: bool


def get_cache_positions(request):
    """Return the positions at which `request` can be cached: tools, system, then messages."""
    parts = [(None, block) for block in get_prefix_blocks(request)]
    for message in request["messages"]:
        parts += [(message["role"], block) for block in get_blocks(message)]
    positions, prefix_hash, char_count, previous_type = [], 0, 0, None
    for role, block in parts:
        serialized = json.dumps([role, drop_breakpoint(block)], sort_keys=True)
        prefix_hash, char_count = hash((prefix_hash, serialized)), char_count + len(serialized)
        if block.get("type") == previous_type and previous_type in ("tool_use", "tool_result"):
            positions.pop()  # Consecutive calls, or results, are one position.
        is_breakpoint = "cache_control" in block
        positions.append(CachePosition(prefix_hash, char_count / CHARS_PER_TOKEN, is_breakpoint))
        previous_type = block.get("type")
    if request.get("cache_control"):
        positions[-1] = positions[-1]._replace(is_breakpoint=True)
    return positions


def compute_billed_tokens(
    requests, min_cached_tokens=MIN_CACHED_TOKENS, read_price=CACHE_READ_PRICE
):
    """Return the bill for `requests`, as an equivalent count of uncached input tokens."""
    total, cache = 0, set()
    for positions in map(get_cache_positions, requests):
        breakpoints, read_tokens = [], 0
        for index, position in enumerate(positions):
            if position.is_breakpoint and position.token_count >= min_cached_tokens:
                breakpoints.append(position)
                for candidate in positions[max(0, index + 1 - LOOKBACK_POSITIONS) : index + 1]:
                    if candidate.prefix_hash in cache:
                        read_tokens = max(read_tokens, candidate.token_count)
        cached_tokens = breakpoints[-1].token_count if breakpoints else 0
        total += read_price * read_tokens + CACHE_WRITE_PRICE * (cached_tokens - read_tokens)
        total += positions[-1].token_count - cached_tokens
        cache.update(position.prefix_hash for position in breakpoints)
    return total


def compute_ideal_billed_tokens(requests, min_cached_tokens=MIN_CACHED_TOKENS):
    """Return the bill if each request read as many tokens as the previous one had cached."""
    total = cached_tokens = 0
    for request in requests:
        token_count = get_cache_positions(request)[-1].token_count
        if token_count < min_cached_tokens:
            total, cached_tokens = total + token_count, 0
            continue
        read_tokens, cached_tokens = min(cached_tokens, token_count), token_count
        total += CACHE_READ_PRICE * read_tokens + CACHE_WRITE_PRICE * (token_count - read_tokens)
    return total
