"""A scripted fake of the Messages API, on loopback. No model is involved.

It responds from a script, and rejects with a 400 the requests that the API is documented to reject.
It uses only the standard library, so that the demo needs no test packages.
"""

import hashlib
import itertools
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

THINKING_TYPES = ("thinking", "redacted_thinking")
REUSED_ID = "call_0"  # Some other servers use this id for every call, and accept it in requests.
id_counter = itertools.count(1)


def make_text_block(text):
    return {"type": "text", "text": text}


def make_thinking_block():
    """Return a thinking block, which FakeAPI signs when it responds."""
    return {"type": "thinking", "thinking": "Let me see."}


def make_tool_use(name, /, **arguments):
    return {
        "type": "tool_use",
        "id": f"toolu_{next(id_counter):02}",
        "name": name,
        "input": arguments,
    }


def make_search_blocks():
    """Return a server tool's call and result blocks."""
    server_call = make_tool_use("web_search", query="news") | {"type": "server_tool_use"}
    return server_call, {
        "type": "web_search_tool_result",
        "tool_use_id": server_call["id"],
        "content": [],
    }


def make_code_caller_blocks(block):
    """Return a code execution block, and `block` as a client tool call made by that code."""
    code_block = make_tool_use("code_execution", code_block="...") | {"type": "server_tool_use"}
    return code_block, block | {
        "caller": {"type": "code_execution_20260120", "tool_id": code_block["id"]}
    }


def make_response(stop_reason, *blocks, **fields):
    usage = {"input_tokens": 10, "output_tokens": 5}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted"}
    return message | {"content": list(blocks), "stop_reason": stop_reason, "usage": usage} | fields


def make_answer(text):
    return make_response("end_turn", make_text_block(text))


def make_tool_response(*blocks, **fields):
    return make_response("tool_use", *blocks, **fields)


def echo_tool_result(request):
    """Return an answer that repeats the first tool result in the last message of `request`."""
    return make_answer(request["messages"][-1]["content"][0]["content"])


class RawResponse(NamedTuple):
    """An HTTP response that is sent unchanged."""

    body: str
    status: int = 200
    content_type: str = "application/json"
    retry_ms: int = 1


def make_api_error(status, message="scripted failure"):
    body = {"type": "error", "error": {"type": "api_error", "message": message}}
    return RawResponse(json.dumps(body), status)


def get_blocks(*messages, block_type=None):
    blocks = []
    for message in messages:
        content = message["content"]
        blocks += [make_text_block(content)] if isinstance(content, str) else content
    return [block for block in blocks if block_type in (None, block["type"])]


def get_prefix_blocks(request):
    """Return the tools and system blocks of `request`, in the order in which they are cached."""
    return [*request.get("tools", []), *get_blocks({"content": request.get("system") or []})]


def drop_breakpoint(block):
    return {key: value for key, value in block.items() if key != "cache_control"}


def normalize_messages(messages):
    """Return `messages` as (role, block) pairs without cache breakpoints."""
    return [
        (message["role"], drop_breakpoint(block))
        for message in messages
        for block in get_blocks(message)
    ]


def compute_signature(request, message_count):
    prefix = [
        *map(drop_breakpoint, get_prefix_blocks(request)),
        *normalize_messages(request["messages"][:message_count]),
    ]
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


def get_breakpoints(request):
    """Return the cache_control values of `request` in prefix order, with the top-level one last."""
    parts = [*get_prefix_blocks(request), *get_blocks(*request["messages"]), request]
    return [part["cache_control"] for part in parts if part.get("cache_control")]


def find_request_errors(request, is_paused):
    """Yield the API's error message for each rule that `request` violates."""
    messages = request["messages"]
    for field in {"thinking", "tool_choice", "temperature"} & set(request):
        yield f"{field}: not accepted by every model"
    for tool in request.get("tools", []):
        properties = tool.get("input_schema", {}).get("properties", {})
        if not all(re.fullmatch(r"[A-Za-z0-9_-]+", name) for name in [tool["name"], *properties]):
            yield "tools: names must be ASCII"
    if not messages or messages[0]["role"] != "user":
        yield "the first message must be the user's"
    if messages[-1]["role"] == "assistant" and not is_paused:
        yield "this model does not support assistant message prefill"
    if len(get_breakpoints(request)) > 4:
        yield "a maximum of 4 blocks with cache_control may be provided"
    ttls = [cache_control.get("ttl", "5m") for cache_control in get_breakpoints(request)]
    if ("5m", "1h") in itertools.pairwise(ttls):
        yield "a longer ttl must precede a shorter one"
    system = request.get("system")
    if isinstance(system, list) and not all(block["text"].strip() for block in system):
        yield "system: text content blocks must contain non-whitespace text"
    has_pending_code_call = any(
        "tool_id" in block.get("caller", {}) for block in get_blocks(*messages[-2:-1])
    )
    if has_pending_code_call and not request.get("container"):
        yield "container_id is required when there are pending tool uses"
    caller_ids = {block.get("caller", {}).get("tool_id") for block in get_blocks(*messages)} - {
        None
    }
    if caller_ids - {block["id"] for block in get_blocks(*messages, block_type="server_tool_use")}:
        yield "caller.tool_id names no block"
    ids = [block.get("id") for block in get_blocks(*messages, block_type="tool_use")]
    ids = [call_id for call_id in ids if call_id != REUSED_ID]
    if not all(isinstance(call_id, str) and call_id for call_id in ids):
        yield "tool_use.id: must be a string"
    elif len(set(ids)) < len(ids):
        yield "tool_use ids must be unique"
    for index in range(len(messages)):
        yield from find_message_errors(request, index)
    yield from find_server_tool_errors(messages)


def find_message_errors(request, index):
    messages = request["messages"]
    message, content = messages[index], get_blocks(messages[index])
    if not message["content"]:
        yield "all messages must have non-empty content"
    elif message["role"] == "assistant" and content[-1]["type"] in THINKING_TYPES:
        yield "the final block in an assistant message cannot be thinking"
    call_ids = [block.get("id") for block in get_blocks(message, block_type="tool_use")]
    leading_blocks = get_blocks(*messages[index + 1 : index + 2])[: len(call_ids)]
    if any(
        call_id not in [block.get("tool_use_id") for block in leading_blocks]
        for call_id in call_ids
    ):
        yield "tool_use ids were found without tool_result blocks immediately after"
    pending_ids = [
        block.get("id")
        for block in get_blocks(*messages[max(index - 1, 0) : index], block_type="tool_use")
    ]
    for block in content:
        if block["type"] == "text" and not (block.get("text") or "").strip():
            yield "text content blocks must contain non-whitespace text"
        if block["type"] == "tool_use" and not isinstance(block.get("input"), dict):
            yield "tool_use.input: must be an object"
        if block["type"] == "tool_use" and not block.get("name"):
            yield "tool_use.name: required"
        if block["type"] == "tool_result" and block["tool_use_id"] not in pending_ids:
            yield "unexpected tool_use_id in a tool_result block"
        if block["type"] == "tool_result" and block.get("is_error") and not block.get("content"):
            yield "content cannot be empty if is_error is true"
        if block["type"] in THINKING_TYPES and block.get("signature") != compute_signature(
            request, index
        ):
            yield "a thinking block is bound to a different conversation"


def find_server_tool_errors(messages):
    """Yield an error for a server tool result without a call, or a call pending at user text."""
    pending_ids = set()
    for message in messages:
        for block in get_blocks(message):
            if block["type"] == "server_tool_use":
                pending_ids.add(block["id"])
            elif block["type"] == "web_search_tool_result":
                if block["tool_use_id"] not in pending_ids:
                    yield "unexpected tool_use_id in a web_search_tool_result block"
                pending_ids.discard(block["tool_use_id"])
            elif message["role"] == "user" and block["type"] == "text" and pending_ids:
                yield "server_tool_use was found without a corresponding result block"


class FakeAPI(ThreadingHTTPServer):
    """Responds with the next item of `script`: a dict, a RawResponse, or a request handler."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reset(self):
        self.script, self.requests, self.request_headers, self.rejections = [], [], [], []
        self.context_window_bytes = 4_000_000  # About a million tokens.
        self.strict = True
        self.is_paused = False

    @property
    def authorization_headers(self):
        return [headers["authorization"] for headers in self.request_headers]

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Ignore the error, because some tests disconnect the client on purpose."""

    def build_response(self, body):
        request = json.loads(body)
        self.requests.append(request)
        if self.strict and (rejection := next(find_request_errors(request, self.is_paused), None)):
            self.rejections.append(rejection)
            return make_api_error(400, rejection)
        if len(body) > self.context_window_bytes:
            return make_api_error(400, "prompt is too long")
        item = (
            self.script.pop(0)
            if self.script
            else make_api_error(418, "the script has no more responses")
        )
        item = item(request) if callable(item) else item
        if isinstance(item, RawResponse):
            return item
        self.is_paused = item.get("stop_reason") == "pause_turn"
        if isinstance(item.get("content"), list):
            item = item | {
                "content": [self.sign_block(block, request) for block in item["content"]]
            }
        return RawResponse(json.dumps(item))

    @staticmethod
    def sign_block(block, request):
        if isinstance(block, dict) and block.get("type") in THINKING_TYPES:
            return block | {"signature": compute_signature(request, len(request["messages"]))}
        return block


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.server.request_headers.append(self.headers)
        raw = self.server.build_response(self.rfile.read(int(self.headers["content-length"])))
        body = raw.body.encode()
        self.send_response(raw.status)
        self.send_header("content-type", raw.content_type)
        self.send_header("content-length", str(len(body)))
        self.send_header("retry-after-ms", str(raw.retry_ms))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def isolate_environment(home):
    """Hide the user's credentials, profile and proxy from this process and its children."""
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        del os.environ[name]
    os.environ.update(dict.fromkeys(["HOME", "USERPROFILE", "APPDATA", "XDG_CONFIG_HOME"], home))
    os.environ.update(NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
