"""A Claude agent, written by hand.

A model cannot run a tool; it can only request a call. An agent is the loop around it: send the
messages, run the requested calls, append their results, and send again until the response is an
answer. One request is an "iteration". A question and every message up to its answer are a "turn":

    user       text         What is 347 times 89?
    assistant  tool_use     id="a1", name="calculate", input={"expression": "347*89"}
    user       tool_result  tool_use_id="a1", content="30883"
    assistant  text         It is 30883.

The lesson is four functions: run_agent, run_tool_calls, run_tool_call and make_tool_result.
"""

import contextlib
import json
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import groupby
from typing import Any

lazy import anthropic  # A SyntaxError here means that your Python is older than 3.15.
lazy from anthropic.tools import ToolError

MODEL = "claude-opus-5-6"
SYSTEM = """Be concise. Answer in the user's language. Use the tools for facts and arithmetic.
The user sees only your final reply, so give the answer and its figures there."""
MAX_ITERATIONS = 10  # Per turn.
MAX_TOKENS = 16_000  # Per response, including the model's thinking.
MAX_CHARS = 400_000  # Applies to the question, and separately to the history sent with it.
MAX_RESULT_CHARS = 50_000  # Per tool result.
FINAL_STOP_REASONS = ("end_turn", "stop_sequence")  # These come with an answer.
UNKNOWN_OUTCOME_TEXT = "The outcome is unknown: the call may have taken effect."

type Message = dict[str, Any]  # A "role", and "content": a string or a list of content blocks.
type ContentBlock = dict[str, Any]  # Its "type" is text, thinking, tool_use, tool_result...


def run_agent(
    question: str,
    history: list[Message] | None = None,
    *,
    client: anthropic.Anthropic | None = None,
    model: str = MODEL,
    system: str | list[Any] | anthropic.Omit = SYSTEM,
    tools: Any = None,
    max_iterations: int = MAX_ITERATIONS,
    approve: Callable[[str, dict[str, Any]], bool] = lambda name, arguments: False,
    trace: Callable[[str], object] = lambda line: None,
    on_response: Callable[[anthropic.types.Message], object] = lambda response: None,
    **options: Any,
) -> str:
    """Return the answer to `question`, or raise AgentStopped. The turn is appended to `history`.

    `tools` is a toolset, such as tools.py: it has SCHEMAS, NEEDS_APPROVAL, PARALLEL_SAFE and
    run_tool. `options` are passed to messages.create.
    """
    tools = import_default_tools() if tools is None else tools
    validate_question(question)
    validate_toolset(tools)
    client = client or anthropic.Anthropic()
    history = [] if history is None else history
    # With cache_control the API caches each request, so the next pays less for what it repeats.
    options = {"max_tokens": MAX_TOKENS, "cache_control": {"type": "ephemeral"}, **options}
    system = add_system_breakpoint(system, options["cache_control"])
    history_messages = prepare_history(history, options["cache_control"], trace)
    turn: list[Message] = [{"role": "user", "content": copy_as_json(question)}]
    answer = ""
    try:
        for iteration in range(1, max_iterations + 1):
            # 1. Send the request. The API is stateless, so each one carries the conversation.
            messages: Any = history_messages + drop_blocks(is_blank_text_block, turn)
            response: anthropic.types.Message = client.messages.create(
                model=model, system=system, tools=tools.SCHEMAS, messages=messages, **options
            )

            # 2. Check the response and append it. A truncated one or a refusal raises AgentStopped.
            report_response(response, iteration, trace, on_response)
            turn.append({"role": "assistant", "content": parse_response(response)})

            # 3. Return the answer if the model has finished.
            if response.stop_reason in FINAL_STOP_REASONS:
                answer = extract_assistant_text(turn)
                return answer

            # 4. Run the tool calls and append their results. The last iteration skips this,
            # because the model would never receive the results.
            if response.stop_reason == "tool_use" and iteration < max_iterations:
                run_tool_calls(turn, tools, approve, trace)

            update_container_option(options, response)  # Only for code that the API runs.
        raise AgentStopped("max_iterations")
    finally:
        # 5. Append what happened to the history, even after an exception or Ctrl-C.
        history.extend(build_history_messages(turn, answer))


def run_tool_calls(
    turn: list[Message],
    tools: Any,
    approve: Callable[[str, dict[str, Any]], bool],
    trace: Callable[[str], object],
) -> None:
    """Run or deny each call in the last message of `turn`, and append the results to `turn`."""
    if preamble := extract_assistant_text(turn):
        trace(f"  {format_single_line(preamble)}")
    calls = filter_blocks("tool_use", turn[-1]["content"])
    # Results are sent as a user message. It is appended first, so Ctrl-C loses no earlier result.
    results: list[ContentBlock] = []
    turn.append({"role": "user", "content": results})
    # Two or more calls, all read-only, start here on threads. Otherwise `futures` is empty.
    with start_parallel_calls(calls, tools) as futures:
        for index, call in enumerate(calls):
            name, arguments = call["name"], call["input"]
            trace("  call " + format_single_line(f"{name} {arguments}"))
            # Only True approves: a callback may return the user's input, and "no" is truthy.
            if name in tools.NEEDS_APPROVAL and approve(name, copy_as_json(arguments)) is not True:
                denial = make_tool_result(call, "Not run: approval was not granted.", is_error=True)
                results.append(denial)
            else:
                # This provisional result remains only if Ctrl-C interrupts the tool.
                results.append(make_tool_result(call, INTERRUPTED_RESULT_TEXT, is_error=True))
                results[-1] = futures[index].result() if futures else run_tool_call(call, tools)
            trace("  result " + format_single_line(results[-1]["content"]))


def run_tool_call(call: ContentBlock, tools: Any) -> ContentBlock:
    """Run `call` and return its result. An exception is a result too, so the model can recover."""
    name = call["name"]
    try:
        if name not in get_tool_names(tools):
            raise ToolError(f"Unknown tool {name!r}. The tools are {get_tool_names(tools)}.")
        output = tools.run_tool(name, copy_as_json(call["input"]))
        if not isinstance(output, str):  # str() of another type may expose private fields.
            raise TypeError(f"run_tool must return str, not {type(output).__name__}.")
        return make_tool_result(call, str(output))  # A str subclass may redact in __str__.
    except ToolError as error:  # Its message was written for the model.
        text = f"{name} failed: {error}"  # The text says "failed", as some servers ignore is_error.
    except Exception as error:  # Its message may quote a secret, so it is only logged.
        logging.getLogger("agent").exception(UNEXPECTED_EXCEPTION_MESSAGE, name)
        # Avoid "failed", or the model would retry a payment that timed out but succeeded.
        text = f"{name} raised {type(error).__name__}. {UNKNOWN_OUTCOME_TEXT}"
    return make_tool_result(call, text, is_error=True)


def make_tool_result(call: ContentBlock, text: str, is_error: bool = False) -> ContentBlock:
    """Return a tool_result block for `call`. The id tells the model which call it belongs to."""
    text = copy_as_json(truncate_text(text, MAX_RESULT_CHARS)) if text.strip() else "(no output)"
    return {"type": "tool_result", "tool_use_id": call["id"], "content": text, "is_error": is_error}


# That is the agent. The rest supports it, and can be skipped on a first reading.

# ---- Tool calls

MAX_PARALLEL_CALLS = 8
INTERRUPTED_RESULT_TEXT = f"Execution was interrupted. {UNKNOWN_OUTCOME_TEXT}"
UNEXPECTED_EXCEPTION_MESSAGE = (
    "Error in %s. Raise ToolError if the model should see a message and the call had no effect. "
    "The message must be a string."
)


def import_default_tools() -> Any:
    """Import and return tools.py.

    The import is deferred so that a program can set up its environment first, or have no tools.py.
    """
    import tools

    return tools


@contextlib.contextmanager
def start_parallel_calls(
    calls: list[ContentBlock], tools: Any
) -> Iterator[list[Future[ContentBlock]]]:
    """Yield a future for each of `calls` if there are several and all are read-only, else []."""
    parallel_names = set(tools.PARALLEL_SAFE) - set(tools.NEEDS_APPROVAL)
    is_parallel = len(calls) > 1 and all(call["name"] in parallel_names for call in calls)
    parallel_calls = calls if is_parallel else []
    pool = ThreadPoolExecutor(MAX_PARALLEL_CALLS)
    try:
        # Each call gets a copy of the caller's ContextVars, which may identify the user.
        yield [
            pool.submit(copy_context().run, run_tool_call, call, tools) for call in parallel_calls
        ]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # After Ctrl-C, no queued call starts.


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, or its head and tail if it is longer than `max_length` characters.

    A leading notice tells the model that the text is incomplete. The tail is kept because a log
    reports its outcome at the end.
    """
    if len(text) <= max_length:
        return text
    notice = f"[This result is truncated from {len(text):,} characters.]"
    return f"{notice}\n{text[: max_length // 2]}\n[...]\n{text[-max_length // 2 :]}"


# ---- Requests and responses

# Far more than the command prints, because a key that truncation splits cannot be redacted.
MAX_MALFORMED_CHARS = 8_000


class AgentStopped(Exception):
    """Raised when a turn ends without a complete answer.

    `reason` is the response's stop_reason, or "max_iterations", "empty" or "malformed".
    """

    HINTS_BY_REASON = {
        "max_iterations": " Split the question, or increase max_iterations (--max-iterations).",
        "max_tokens": " Increase MAX_TOKENS (or run_agent's max_tokens=), up to 21,000, and ask the"
        " question again in full, because the history may not contain it.",
        "refusal": " Try rewording the question, or start a new chat.",
    }

    def __init__(self, reason: str, response: object = None) -> None:
        super().__init__(reason)  # Otherwise repr() would show the whole response.
        self.reason, self.details = reason, ""
        if reason == "malformed":
            body = response.to_dict() if isinstance(response, anthropic.BaseModel) else response
            self.details = f" Response: {format_single_line(str(body), MAX_MALFORMED_CHARS)}"

    def __str__(self) -> str:
        hint = self.HINTS_BY_REASON.get(self.reason, "")
        return f"No answer ({self.reason}).{self.details}{hint}"


def validate_question(question: str) -> None:
    """Raise ValueError if `question` is longer than MAX_CHARS or blank."""
    if len(question) > MAX_CHARS:
        raise ValueError(f"question exceeds MAX_CHARS: it is over {MAX_CHARS:,} characters.")
    if not question.strip():
        raise ValueError("question must not be blank.")


def validate_toolset(tools: Any) -> None:
    """Raise ValueError if an attribute of `tools` is missing or invalid."""
    for name in ("SCHEMAS", "NEEDS_APPROVAL", "PARALLEL_SAFE", "run_tool"):
        if getattr(tools, name, None) is None:
            raise ValueError(f"tools has no {name}. Pass a toolset, such as the tools module.")
        # An iterator is empty after one pass, and then no tool would need approval.
        if isinstance(getattr(tools, name), Iterator):
            raise ValueError(f"{name} is an iterator, which can be read only once. Use a list.")
    # A typo in NEEDS_APPROVAL would let the intended tool run without approval.
    tool_names = get_tool_names(tools)
    if unknown_names := set(tools.NEEDS_APPROVAL) - set(tool_names):
        raise ValueError(f"NEEDS_APPROVAL has {unknown_names}, but SCHEMAS has only {tool_names}.")


def add_system_breakpoint(system: Any, cache_control: Any) -> Any:
    """Return a non-blank string `system` as a block with a cache breakpoint, else unchanged."""
    # The API caches only at a breakpoint. With this one, other questions share the prompt.
    if cache_control and isinstance(system, str) and system.strip():
        return [{"type": "text", "text": system, "cache_control": cache_control}]
    return system


def update_container_option(options: dict[str, Any], response: anthropic.types.Message) -> None:
    """Put the id of any container in `response` into `options`, keeping fields such as skills."""
    # A container is the API's sandbox for code, and sending its id reuses it.
    if response.container and isinstance(options.get("container"), Mapping):
        options["container"] = {**options["container"], "id": response.container.id}
    elif response.container:
        options["container"] = response.container.id


def get_stop_reason(response: object) -> str:
    """Return the stop_reason of `response`, or "malformed" if missing, as in an error page."""
    return getattr(response, "stop_reason", None) or "malformed"


def report_response(
    response: anthropic.types.Message,
    iteration: int,
    trace: Callable[[str], object],
    on_response: Callable[[anthropic.types.Message], object],
) -> None:
    """Trace `response`, and pass it to `on_response` if it has a stop_reason."""
    trace(f"round {iteration}: {get_stop_reason(response)} ({format_usage(response)})")
    if get_stop_reason(response) != "malformed":  # A refusal is passed too: it may be billed.
        callback_result = on_response(response)
        if isinstance(callback_result, Awaitable):
            raise TypeError("on_response returned an awaitable. It must not be async.")


def parse_response(response: anthropic.types.Message) -> list[ContentBlock]:
    """Return the content of `response` as dicts, or raise AgentStopped if it cannot be acted on."""
    # pause_turn means that a server tool, which the API runs, is unfinished. The loop just resends.
    if get_stop_reason(response) not in (*FINAL_STOP_REASONS, "tool_use", "pause_turn"):
        raise AgentStopped(get_stop_reason(response), response)
    content: list[ContentBlock] = copy_as_json(response.content or [])
    if not all(map(is_valid_block, content)):
        raise AgentStopped("malformed", response)
    calls = filter_blocks("tool_use", content)
    for call in calls:
        call["input"] = call.get("input") or {}  # Ollama omits it if there are no arguments.
    # A call that a proxy duplicated would run twice, and could repeat a payment.
    has_duplicates = len(set(map(str, calls))) < len(calls)
    if has_duplicates or bool(calls) != (response.stop_reason == "tool_use"):
        raise AgentStopped("malformed", response)
    # An answer needs text. Any other response needs at least one block that can be sent back.
    is_final = response.stop_reason in FINAL_STOP_REASONS
    if all(map(is_blank_text_block, filter_blocks("text", content) if is_final else content)):
        raise AgentStopped("empty")
    return content


def is_valid_block(block: Any) -> bool:
    """Return whether `block` has the fields that the loop reads from a block of its type."""
    match block:
        case {"type": "tool_use", "name": str(name), "id": call_id}:
            return bool(call_id and name.strip()) and isinstance(block.get("input") or {}, dict)
        case {"type": "text", "text": str()}:
            return True
        case {"type": str(block_type)}:
            return block_type not in ("tool_use", "text")
    return False


def extract_assistant_text(messages: list[Message]) -> str:
    """Return the text after the last user message, which spans responses after a pause_turn."""
    user_indexes = [index for index, message in enumerate(messages) if message["role"] == "user"]
    blocks = get_content_blocks(messages[user_indexes[-1] + 1 :])
    # Adjacent text blocks are one paragraph, split by citations. A server tool starts a new one.
    paragraphs = [
        "".join(block["text"] for block in group)
        for block_type, group in groupby(blocks, key=lambda block: block["type"])
        if block_type == "text"
    ]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph.strip())


# ---- Message history

TRUNCATED_RESULT_CHARS = 500  # Per tool result, in an earlier turn that exceeds MAX_CHARS.
NO_ANSWER_TEXT = "This turn ended without an answer. The tool results above remain valid."


def build_history_messages(turn: list[Message], answer: str) -> list[Message]:
    """Return the messages of `turn` to append to the history.

    Thinking and server tool blocks are dropped, so that the history stays valid under any system
    prompt and toolset.
    """
    messages = turn[:1]
    for index, message in enumerate(turn):
        if results := filter_blocks("tool_result", get_content_blocks([message])):
            # After Ctrl-C the last calls have no result, and the API rejects a call without one.
            calls = filter_blocks("tool_use", turn[index - 1]["content"])[: len(results)]
            calls = [{key: call[key] for key in ("type", "id", "name", "input")} for call in calls]
            preamble = {"type": "text", "text": extract_assistant_text(turn[:index])}
            messages += [{"role": "assistant", "content": [preamble, *calls]}, message]
    if not answer and len(messages) == 1:
        return []  # No tool ran. Omit the question, or the model would act on it in the next turn.
    final_block = {"type": "text", "text": answer or NO_ANSWER_TEXT}
    messages.append({"role": "assistant", "content": [final_block]})
    return drop_blocks(is_blank_text_block, messages)


def prepare_history(
    history: list[Message], cache_control: Any, trace: Callable[[str], object]
) -> list[Message]:
    """Return a trimmed copy of `history` to send, with a cache breakpoint on its last question."""
    turns: list[list[Message]] = []
    for message in history:
        blocks = get_content_blocks([message])
        if not turns or (message["role"] == "user" and not filter_blocks("tool_result", blocks)):
            turns.append([])  # A question starts a turn.
        turns[-1].append(message)
    recent_turns = copy_as_json(trim_history([truncate_oversized_turn(turn) for turn in turns]))
    if dropped_count := len(turns) - len(recent_turns):
        trace(f"long conversation: the oldest {dropped_count} questions are left out")
    if recent_turns and cache_control:
        # The last turn was cached with its thinking but is stored without it, so the cache matches
        # only up to its question. The API searches only 20 blocks back from each breakpoint.
        last_question = recent_turns[-1][0]
        last_question["content"] = get_content_blocks([last_question])
        last_question["content"][-1]["cache_control"] = cache_control
    messages = [*turn for turn in recent_turns]
    # Another loop may have stored thinking, which is valid only under the prompt that produced it.
    return drop_blocks(lambda block: "thinking" in block["type"], messages)


def truncate_oversized_turn(turn: list[Message]) -> list[Message]:
    """Return `turn`, or a copy with truncated tool results if it exceeds MAX_CHARS.

    Arguments are never truncated, because the model would copy the notice into later calls.
    """
    if len(str(turn)) > MAX_CHARS:
        turn = copy_as_json(turn)
        for result in filter_blocks("tool_result", get_content_blocks(turn)):
            result["content"] = truncate_text(str(result.get("content")), TRUNCATED_RESULT_CHARS)
    return turn


def trim_history(turns: list[list[Message]]) -> list[list[Message]]:
    """Return the latest of `turns` that fit in MAX_CHARS.

    Whenever the total exceeds MAX_CHARS, the oldest turns are dropped until half of it is left.
    Dropping one turn per question would change the prefix of every request, and miss the cache.
    No state is kept between questions, so this replays the trimming from the first turn.
    """
    recent_turns, char_count = [], 0
    for turn in turns:
        recent_turns.append(turn)
        char_count += len(str(turn))
        if char_count > MAX_CHARS:
            while char_count > MAX_CHARS // 2 and len(recent_turns) > 1:
                char_count -= len(str(recent_turns.pop(0)))
    # A follow-up needs the latest turn, unless that would overflow the context window every time.
    return recent_turns if char_count <= 2 * MAX_CHARS else []


# ---- Helpers

MAX_TRACE_CHARS = 200


def copy_as_json(value: Any) -> Any:
    """Return a deep copy of `value` as JSON data.

    Lone surrogates become "?" and NaN becomes a string, because neither can be sent.
    """
    text = json.dumps(value, ensure_ascii=False, default=lambda sdk_block: sdk_block.to_dict())
    return json.loads(text.encode(errors="replace"), parse_constant=str)


def get_content_blocks(messages: list[Message]) -> list[ContentBlock]:
    """Return all content blocks of `messages`. String content counts as one text block."""
    blocks: list[ContentBlock] = []
    for content in (message["content"] for message in messages):
        blocks += [{"type": "text", "text": content}] if isinstance(content, str) else content
    return blocks


def drop_blocks(
    should_drop: Callable[[ContentBlock], bool], messages: list[Message]
) -> list[Message]:
    """Return `messages` without the blocks that match `should_drop`, or any message left empty."""
    copies = [dict(message) for message in messages]
    for message in copies:
        if isinstance(message["content"], list):
            message["content"] = [block for block in message["content"] if not should_drop(block)]
    return [message for message in copies if message["content"]]


def is_blank_text_block(block: ContentBlock) -> bool:
    """Return whether `block` is blank text, which the API may return but rejects in a request."""
    return block["type"] == "text" and not block["text"].strip()


def filter_blocks(block_type: str, blocks: list[ContentBlock]) -> list[ContentBlock]:
    return [block for block in blocks if block["type"] == block_type]


def get_tool_names(tools: Any) -> list[str]:
    return [schema.get("name") for schema in tools.SCHEMAS]


def format_usage(response: object) -> str:
    """Return the token counts of `response` for the trace."""
    usage = getattr(response, "usage", None)  # Some servers omit counts, or all of usage.
    prefixes = ("input", "cache_creation_input", "cache_read_input", "output")
    counts = (getattr(usage, f"{prefix}_tokens", 0) or 0 for prefix in prefixes)
    uncached, cache_write, cache_read, output = counts
    return f"tokens: {uncached + cache_write + cache_read} in, {cache_read} cached, {output} out"


def format_single_line(text: str, max_length: int = MAX_TRACE_CHARS) -> str:
    """Return `text` on one line, truncated, so that untrusted text cannot forge a trace line."""
    line = " ".join(text.split())
    return line if len(line) <= max_length else f"{line[:max_length]}..."


# ---- Command line ------------------------------------------------------------------------------
# Everything above, with any tools.py, is a working agent. Nothing above prints or reads input.

import argparse
import gc
import importlib
import os
import re
import select
import sys
from io import StringIO
from pathlib import Path

lazy import dotenv.parser

EXIT_SUCCESS, EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED = 0, 1, 2, 130
STDIN_TIMEOUT_SECONDS = 3
PASTE_TIMEOUT_SECONDS = 0.05  # The lines of a paste arrive faster than anyone types.
TERMINAL_LINE_BYTES = 4095  # Linux truncates a longer line unless readline is reading it.
MAX_PARTIAL_CHAR_BYTES = 3  # Of an incomplete UTF-8 character.
MAX_ERROR_CHARS = 500
MIN_CREDENTIAL_CHARS = 7  # A placeholder key, such as "ollama", would match ordinary text.
CREDENTIAL_TYPES = ("API_KEY", "AUTH_TOKEN", "PROFILE", "IDENTITY_TOKEN", "IDENTITY_TOKEN_FILE")
CREDENTIAL_VARIABLES = {f"ANTHROPIC_{credential_type}" for credential_type in CREDENTIAL_TYPES}
SERVER_VARIABLES = {"ANTHROPIC_BASE_URL", *CREDENTIAL_VARIABLES, "ANTHROPIC_CUSTOM_HEADERS"}
API_KEY_HINT = "ANTHROPIC_API_KEY in the shell or, if you run the script, in .env beside agent.py"
BASE_URL_MISMATCH_MESSAGE = (
    "No API key. The base URL in {0} differs from the one in {1}, so any key in {0} is withheld. "
    "Set ANTHROPIC_API_KEY in {1}, or unset ANTHROPIC_BASE_URL there."
)
HINTS_BY_ERROR_TYPE = {  # For errors whose message does not suggest a fix.
    "AuthenticationError": f"Check {API_KEY_HINT}.",
    "NotFoundError": f"Pass a valid --model, such as {MODEL}, and check any ANTHROPIC_BASE_URL.",
    "APIConnectionError": "Check the network, and that any ANTHROPIC_BASE_URL starts with "
    "http:// or https://.",
    "InvalidURL": "Check ANTHROPIC_BASE_URL, and any proxy variable.",
    "SystemExit": "A tool called sys.exit(). It must return a value or raise an exception.",
}
# Escape codes and bidirectional overrides, with which text can redraw or spoof terminal output.
CONTROL_CHAR_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
sent_headers: list[Any] = []  # For redaction: a profile's token is known only once it is sent.

type Settings = dict[str, str]  # The values of environment variables, by name.


def main(env_file: Path | None = None) -> None:
    """Run the command with the settings of the shell and `env_file`, and exit."""
    args = parse_arguments()
    import_sdk_lazily()  # Outside exit_on_error, which itself needs the SDK.
    with exit_on_error():
        # Escape characters that stdout cannot encode, to avoid UnicodeEncodeError.
        if hasattr(sys.stdout, "reconfigure"):  # A notebook's or IDLE's stdout lacks it.
            sys.stdout.reconfigure(errors="backslashreplace")
        client = create_client(env_file)
    # tools.py now sees the settings. Outside exit_on_error, an error in it prints its traceback.
    import_default_tools()
    logging.getLogger("agent").addFilter(escape_traceback)  # A nested agent logs here too.
    model = args.model or os.environ.get("ANTHROPIC_MODEL", MODEL)
    options = {"client": client, "model": model, "max_iterations": args.max_iterations}
    options["trace"] = (lambda line: None) if args.quiet else print_escaped
    question = " ".join(args.question)
    with exit_on_error():
        if os.isatty(0):
            sys.exit(answer_question(question, [], options) if args.question else run_chat(options))
        sys.exit(answer_with_stdin(question, options))


def parse_arguments() -> argparse.Namespace:
    """Return the command's arguments, or exit with a usage error."""
    parser = argparse.ArgumentParser(description="Ask Claude, with tools.", allow_abbrev=False)
    parser.add_argument("question", nargs="*", help="stdin is appended; with neither, start a chat")
    parser.add_argument("--model", help=f"default: ANTHROPIC_MODEL, or else {MODEL}")
    iterations_help = "requests per question (default: %(default)s)"
    parser.add_argument("--max-iterations", type=int, default=MAX_ITERATIONS, help=iterations_help)
    parser.add_argument("-q", "--quiet", action="store_true", help="print no trace")
    args = parser.parse_args()  # It rejects a flag between words, as in "what does grep -q do".
    if args.max_iterations < 1:
        parser.error(f"--max-iterations must be 1 or more, not {args.max_iterations}")
    return args


def import_sdk_lazily() -> None:
    """Import the SDK with lazy submodules, and exclude it from garbage collection.

    Most of a short run's CPU time goes to importing the SDK, and to collecting it at exit.
    """
    # These hold thousands of declarations, of which a run uses few. The rest of the SDK must load
    # eagerly, because it depends on the order of its imports.
    lazy_packages = ("anthropic.types", "anthropic.resources")
    previous_mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: (importer or "").startswith(lazy_packages))
    sys.set_lazy_imports("all")
    try:
        importlib.import_module("anthropic")
        importlib.import_module("dotenv")  # If it is missing, it needs the install hint too.
    except ModuleNotFoundError as error:
        print_escaped(f"ModuleNotFoundError: {error}. Run: pip install -r requirements.txt")
        sys.exit(EXIT_USAGE)
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)
    # Frozen objects are never collected. So freeze before importing tools.py, or a file that it
    # leaves open would not be flushed at exit.
    gc.freeze()


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn an exception into an error message and an exit code, without a traceback."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(report_error(error, EXIT_USAGE))


def create_client(env_file: Path | None) -> anthropic.Anthropic:
    """Return a client for the settings of the shell and `env_file`."""
    env_text = read_env_file(env_file) if env_file else ""
    shell_url, file_url, profile_source_url = load_settings(env_text)
    # If the SDK creates the HTTP client, an invalid proxy also prints a traceback.
    http_client = anthropic.DefaultHttpxClient()
    http_client.event_hooks["request"].append(lambda request: sent_headers.append(request.headers))
    client = anthropic.Anthropic(http_client=http_client)
    # A profile's own base URL may be overridden only by the source that sets ANTHROPIC_PROFILE.
    profile_url = getattr(client.credentials, "resolved_base_url", None)
    if are_different_urls(profile_source_url or profile_url, shell_url or file_url):
        url_source = "the shell" if shell_url else ".env"
        raise ValueError(BASE_URL_MISMATCH_MESSAGE.format("the profile", url_source))
    if are_different_urls(file_url, shell_url) and not os.environ.keys() & CREDENTIAL_VARIABLES:
        raise ValueError(BASE_URL_MISMATCH_MESSAGE.format(".env", "the shell"))
    if client.api_key or client.auth_token or client.credentials:
        return client
    raise ValueError(f"No API key. Set {API_KEY_HINT}; or try without one: python tests/demo.py")


def load_settings(env_text: str) -> tuple[str | None, str | None, str | None]:
    """Apply `env_text` to os.environ, withholding credentials that are meant for another base URL.

    Return the base URLs set by the shell, by the file, and by the source of ANTHROPIC_PROFILE.
    """
    file_values = dotenv.dotenv_values(stream=StringIO(env_text))  # Expanded with os.environ.
    names = {name for name in os.environ if name.startswith("ANTHROPIC_")} | file_values.keys()
    shell_settings = load_and_pop_environ(names, {}, "")
    # The shell's server settings would shadow the file's, so the first load is without them.
    non_server_settings = omit_keys(shell_settings, SERVER_VARIABLES)
    file_settings = load_and_pop_environ(names, non_server_settings, env_text)
    shell_url = shell_settings.get("ANTHROPIC_BASE_URL")
    file_url = file_settings.get("ANTHROPIC_BASE_URL")
    credential_names = file_values.keys() & CREDENTIAL_VARIABLES
    if file_url and not shell_url and credential_names:  # Only the file's own credential is sent.
        non_empty_names = credential_names & file_settings.keys()
        own_values = {file_settings[name] for name in non_empty_names}
        # Reject a ${NAME:-default} that the shell overrides, or the default would silently be sent.
        expanded_values = {str(file_values[name]).strip() for name in non_empty_names}
        if not own_values or (expanded_values - own_values) & set(shell_settings.values()):
            raise ValueError(
                f"No API key. .env sets a base URL, so {' or '.join(sorted(credential_names))} "
                "needs a value of its own there, not a ${ANTHROPIC_...} reference to the shell."
            )
        shell_settings = non_server_settings  # Before loading, or ${NAME} could copy a shell key.
    withheld_names = CREDENTIAL_VARIABLES if shell_settings.keys() & CREDENTIAL_VARIABLES else set()
    if are_different_urls(shell_url, file_url):  # Even a custom header may contain a secret.
        withheld_names = {name for name in names if name.startswith("ANTHROPIC_")}
        withheld_names.discard("ANTHROPIC_MODEL")
    settings = load_and_pop_environ(names, shell_settings, env_text)
    os.environ.update(omit_keys(settings, withheld_names) | shell_settings)
    profile_source_url = shell_url if "ANTHROPIC_PROFILE" in shell_settings else file_url
    return shell_url, file_url, profile_source_url if "ANTHROPIC_PROFILE" in os.environ else None


def omit_keys(settings: Settings, names: set[str]) -> Settings:
    return {name: value for name, value in settings.items() if name not in names}


def load_and_pop_environ(names: set[str], overrides: Settings, env_text: str) -> Settings:
    """Add `overrides` and `env_text` to os.environ. Pop `names`, and return the non-empty ones."""
    os.environ.update(overrides)
    dotenv.load_dotenv(stream=StringIO(env_text))
    values = {name: os.environ.pop(name, "") for name in names}
    values |= {name: values[name].strip() for name in names if name.startswith("ANTHROPIC_")}
    return {name: value for name, value in values.items() if value}


def read_env_file(env_file: Path) -> str:
    """Return the text of `env_file`, or raise ValueError for a line that is not NAME=value."""
    if not env_file.exists() or env_file.is_dir():  # .env may be a virtual environment.
        return ""
    try:
        env_text = env_file.read_text(encoding="utf-8")  # Only once, because it may be a FIFO.
    except UnicodeError:
        raise ValueError(f"Cannot read {env_file} as UTF-8. Save it again as UTF-8.") from None
    for name, _, (text, line_number), has_error in dotenv.parser.parse_stream(StringIO(env_text)):
        # load_dotenv skips an invalid line, and accepts "$env:NAME" and "NAME:value" as names.
        if has_error or (name and not re.fullmatch(r"[\w.-]+", name)):
            line_number += text.removesuffix(text.lstrip()).count("\n")  # Leading blank lines.
            # The line is not quoted, because it may contain a secret.
            raise ValueError(f"Cannot parse line {line_number} of {env_file}: expected NAME=value.")
    return env_text


def are_different_urls(first_url: str | None, second_url: str | None) -> bool:
    """Return whether both URLs are set and differ by more than a trailing slash."""
    return bool(first_url and second_url and first_url.rstrip("/") != second_url.rstrip("/"))


def answer_with_stdin(question: str, options: dict[str, Any]) -> int:
    """Answer `question` with any piped input appended, and return the exit code."""
    # A script may leave a pipe open and never write. A user at a terminal can press Ctrl-C.
    timed_out = not wait_for_stdin(STDIN_TIMEOUT_SECONDS)
    if timed_out and question and not os.isatty(2):
        import fcntl  # Windows has neither module, but wait_for_stdin never times out there.
        import termios

        print_escaped(f"No input on stdin after {STDIN_TIMEOUT_SECONDS} s: continuing without it.")
        exit_code = answer_question(question, [], options)
        # FIONREAD counts bytes without reading them, as a shell's `while read` loop may need them.
        if exit_code == EXIT_SUCCESS and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4))):
            print_escaped("Input arrived on stdin too late to be sent. Save it to a file first.")
            return EXIT_FAILURE
        return exit_code
    if timed_out:
        print_escaped("Reading stdin: still waiting for input.")
    if piped_text := read_stdin():
        options["trace"](f"read {len(piped_text):,} characters from stdin")
        question = f"{question}\n\n{piped_text}" if question else piped_text
    return answer_question(question, [], options)


def wait_for_stdin(timeout: float) -> bool:
    """Return whether stdin has data or reaches EOF within `timeout` seconds."""
    try:
        return bool(select.select([0], [], [], timeout)[0])
    except OSError:  # stdin is closed, or this is Windows, where select accepts only sockets.
        return True


def read_stdin() -> str:
    """Return the text on stdin, up to one character more than MAX_CHARS."""
    try:
        with open(0, encoding="utf-8-sig", closefd=False) as stdin:
            return stdin.read(MAX_CHARS + 1)  # The stream may be unbounded.
    except OSError:  # stdin is closed, or write-only as under nohup.
        return ""
    except UnicodeError as error:
        raise ValueError(f"Cannot read stdin ({error}). Convert it to UTF-8 first.") from None


def run_chat(options: dict[str, Any]) -> int:
    """Answer questions from the terminal with one shared history, and return the exit code."""
    with contextlib.suppress(ImportError):  # Windows has no readline; its console edits lines.
        import readline

        # With GNU readline, a paste can then be edited before it is sent. libedit ignores this.
        readline.parse_and_bind("set enable-bracketed-paste on")
    print_escaped("Ask anything. Ctrl-C cancels a question; exit, quit or Ctrl-D ends the chat.")
    history: list[Message] = []
    is_eof = False
    while not is_eof:
        try:
            question, is_eof = read_question_and_eof_flag()
            if question.lower() in ("exit", "quit"):
                break
            if question:
                previous_length = len(history)
                answer_question(question, history, options)
                if history and len(history) == previous_length:
                    # The model would apply "try again" to the previous question.
                    print_escaped("That question is not in the history. Ask it again in full.")
        except OSError:  # The terminal was closed.
            break
        except (KeyboardInterrupt, ValueError) as error:
            report_error(error, EXIT_USAGE)
    return EXIT_SUCCESS


def read_question_and_eof_flag() -> tuple[str, bool]:
    """Return one typed line or all the lines of a paste, and whether Ctrl-D ended the input."""
    # Lines typed before the prompt, during an answer, may be separate questions.
    # On Windows stdin always appears ready, so lines are never joined.
    is_typed_ahead = wait_for_stdin(timeout=0)
    lines, is_eof = [], False
    try:
        lines.append(input("> "))
        while not is_typed_ahead and wait_for_stdin(PASTE_TIMEOUT_SECONDS):
            lines.append(input())
    except EOFError:
        is_eof = True
    # A truncated line has exactly TERMINAL_LINE_BYTES. If it was typed ahead, readline also drops
    # any incomplete UTF-8 character from its end.
    min_bytes = TERMINAL_LINE_BYTES - (MAX_PARTIAL_CHAR_BYTES if is_typed_ahead else 0)
    if any(min_bytes <= len(os.fsencode(line)) <= TERMINAL_LINE_BYTES for line in lines):
        raise ValueError(
            f"Not sent: the terminal truncates a line at {TERMINAL_LINE_BYTES:,} bytes. "
            "Pipe long input instead: python agent.py < question.txt"
        )
    return "\n".join(lines).strip(), is_eof


def answer_question(question: str, history: list[Message], options: dict[str, Any]) -> int:
    """Print the answer to `question` or an error message, and return the exit code."""
    previous_length = len(history)
    try:
        if re.search(r"[\ud800-\udfff]", question):  # Undecodable bytes become lone surrogates.
            raise ValueError("question is not valid UTF-8. Convert it to UTF-8 first.")
        options["trace"](f"asking {options['model']}")
        print_escaped(run_agent(question, history, approve=confirm, **options), sys.stdout)
        return EXIT_SUCCESS
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if filter_blocks("tool_result", get_content_blocks(history[previous_length:])):
            print_escaped("Tools were called. Check their effects before you ask again.")
        is_usage_error = type(error) is ValueError or isinstance(error, anthropic.CredentialsError)
        return report_error(error, EXIT_USAGE if is_usage_error else EXIT_FAILURE)


def confirm(name: str, arguments: dict[str, Any]) -> bool:
    """Print a tool call in full, and return whether the user approves it at the terminal."""
    print_escaped(f"Approval needed: {name}")
    # repr escapes invisible characters, and the "|" prefix stops a value from forging a prompt.
    for key, value in arguments.items():
        print_escaped(f"  {key!r}:")
        for line in value.split("\n") if isinstance(value, str) else [value]:
            print_escaped(f"  | {line!r}")
    if not (os.isatty(0) and os.isatty(2)):
        print_escaped("Denied: approval needs a terminal on stdin and stderr.")
        return False
    # Discard keys pressed before the prompt appeared, because they are not an answer to it.
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(0, termios.TCIFLUSH)
    print(f"Run {name}? [y/N] ", end="", file=sys.stderr, flush=True)
    return bool(re.fullmatch(rb" *(y|yes)\s*\n", sys.stdin.buffer.readline(), re.IGNORECASE))


def report_error(error: BaseException, exit_code: int) -> int:
    """Print `error` and any hint for it. Return `exit_code`, or EXIT_INTERRUPTED for Ctrl-C."""
    if isinstance(error, KeyboardInterrupt):
        print_escaped("\nInterrupted.")
        return EXIT_INTERRUPTED
    text = f"{type(error).__name__}: {error}"
    # Some gateways echo the credential. Redact before truncating, which could split it.
    keys = {headers.get("authorization", "").removeprefix("Bearer ") for headers in sent_headers}
    keys |= {headers.get("x-api-key", "") for headers in sent_headers}
    keys.add(os.environ.get("ANTHROPIC_IDENTITY_TOKEN", ""))
    for key in sorted(keys, key=len, reverse=True):  # One key may contain another.
        if len(key) >= MIN_CREDENTIAL_CHARS:
            text = text.replace(key, "[redacted]")
    print_escaped(format_single_line(text, MAX_ERROR_CHARS))
    if hint := HINTS_BY_ERROR_TYPE.get(type(error).__name__):
        print_escaped(hint)
    return exit_code


def print_escaped(text: str, stream: Any = None) -> None:
    """Print `text` to `stream`, by default stderr, with control characters escaped."""
    print(escape_control_chars(text), file=stream or sys.stderr, flush=True)


def escape_traceback(record: logging.LogRecord) -> bool:
    """Log filter: escape the traceback of `record`, which may quote the model's arguments."""
    if record.exc_info:
        record.exc_text = escape_control_chars(logging.Formatter().formatException(record.exc_info))
    return True


def escape_control_chars(text: str) -> str:
    return CONTROL_CHAR_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


if __name__ == "__main__":
    main(Path(__file__).resolve().with_name(".env"))
