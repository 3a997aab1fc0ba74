"""The command line without a terminal: arguments, stdin, output and exit codes."""

import contextlib
import io
import json
import os
import subprocess
import sys

import pytest
from fake_api import (
    RawResponse,
    make_answer,
    make_api_error,
    make_response,
    make_text_block,
    make_tool_response,
    make_tool_use,
)
from helpers import API_KEY, requires_posix

import agent


@pytest.mark.parametrize(
    "arguments, stdin_data, expected_question",
    [
        (["--", "-5+3"], "", "-5+3"),
        (["--model", "flag", "what", "is", "-5", "×", "3", "-q"], "", "what is -5 × 3"),
        (["-q", "what", "is", "6", "×", "7", "--model", "flag"], "", "what is 6 × 7"),
        (["explain", "--", "grep", "--quiet"], "", "explain grep --quiet"),
        ([], "\ufeff¿Uno?\r\n¿Dos?", "¿Uno?\n¿Dos?"),
        (["review this"], " a\n+b\n", "review this\n\n a\n+b\n"),
    ],
)
def test_question_joins_arguments_and_stdin(api, run_cli, arguments, stdin_data, expected_question):
    api.script.append(make_answer("Done"))
    process = run_cli(*arguments, stdin_data=stdin_data.encode(), ANTHROPIC_MODEL="variable")
    (request,) = api.requests
    assert (process.returncode, process.stdout, request["messages"][0]["content"]) == (
        0,
        "Done\n",
        expected_question,
    )
    assert request["model"] == ("flag" if "--model" in arguments else "variable")
    assert ("stdin" in process.stderr, process.stderr == "") == (
        bool(stdin_data),
        "-q" in arguments,
    )


@requires_posix
def test_stdin_timeout_skips_only_idle_pipe_with_question(api, program):
    """The three processes run concurrently, because each waits for the whole timeout."""
    api.script += [make_answer("Done")] * 3
    with program.start("-q", "slow") as slow_process, program.start() as late_process:
        print("begun", file=slow_process.stdin, flush=True)
        with program.start("-q", "silent") as idle_process:
            assert idle_process.wait(20) == 0
            assert "No input on stdin" in idle_process.stderr.read()
        assert "still waiting" in late_process.stderr.readline()
        assert (
            slow_process.communicate("ended")[0] == late_process.communicate("late")[0] == "Done\n"
        )
    questions = [request["messages"][0]["content"] for request in api.requests]
    assert questions == ["silent", "slow\n\nbegun\nended", "late"]


@requires_posix
@pytest.mark.parametrize("late_data, exit_code", [(b"3 FAILED\n", 1), (b"1025" * 64, 1), (b"", 0)])
def test_stdin_data_after_timeout_exits_1(api, run_cli, monkeypatch, late_data, exit_code):
    wait_for_stdin = agent.wait_for_stdin
    monkeypatch.setattr(agent, "wait_for_stdin", lambda timeout: wait_for_stdin(0))
    read_fd, write_fd = os.pipe()

    def write_stdin_and_answer(request):
        os.write(write_fd, late_data)
        os.close(write_fd)
        return make_answer("They passed")

    api.script.append(write_stdin_and_answer)
    with open(read_fd) as pipe:
        process = run_cli("-q", "Did the tests pass?", stdin=os.fdopen(os.dup(read_fd)))
        assert pipe.buffer.read() == late_data  # The next reader gets all of it.
    assert (process.returncode, "too late" in process.stderr) == (exit_code, bool(late_data))


@requires_posix
def test_unreadable_stdin_is_ignored(api, run_cli):
    api.script.append(make_answer("Hi"))
    with open(os.devnull, "w") as unreadable:
        process = run_cli("-q", "hi", stdin=unreadable)
    assert (process.stdout, process.stderr) == ("Hi\n", "")


@requires_posix
def test_unbounded_stdin_exits_2(run_cli):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as producer:
        process = run_cli("sum up", stdin=producer.stdout)
        producer.kill()
    assert process.returncode == 2 and "over 400,000 characters" in process.stderr


USAGE_ERRORS = {
    "blank question": ([" "], {}, "blank"),
    "empty pipe": ([], {}, "blank"),
    "pipe in cp1252": ([], {"stdin_data": "¿Año?".encode("cp1252")}, "'utf-8' codec"),
    "abbreviated flag": (["--qui", "hi"], {}, "unrecognized"),
    "flag between words": (["what", "does", "grep", "-q", "do"], {}, "unrecognized arguments: do"),
    "option between words": (["is", "--model", "flag", "valid"], {}, "unrecognized arguments"),
    "argument in cp1252": (["is", "\udca340", "enough"], {}, "not valid UTF-8"),
    "argument in cp1252, with stdin": (["\udca340"], {"stdin_data": b"text"}, "not valid UTF-8"),
    "no iterations": (["--max-iterations", "0", "hi"], {}, "1 or more"),
    "no key": (["hi"], {"ANTHROPIC_API_KEY": None}, "python tests/demo.py"),
    "blank key": (["hi"], {"ANTHROPIC_API_KEY": " "}, "No API key"),
    "bad URL": (["hi"], {"ANTHROPIC_BASE_URL": "http://127.0.0.1:port"}, "InvalidURL"),
    "bad proxy": (["hi"], {"ALL_PROXY": "ftp://127.0.0.1"}, "proxy URL"),
    "no such profile": (["hi"], {"ANTHROPIC_API_KEY": None, "ANTHROPIC_PROFILE": "x"}, "profile"),
}


@pytest.mark.filterwarnings(
    "error::pytest.PytestUnraisableExceptionWarning"
)  # It prints a traceback.
@pytest.mark.parametrize("arguments, options, message", USAGE_ERRORS.values(), ids=USAGE_ERRORS)
def test_usage_or_configuration_error_exits_2(api, run_cli, arguments, options, message):
    process = run_cli(*arguments, **options)
    assert (process.returncode, process.stdout, api.requests) == (2, "", [])
    assert message in process.stderr


FAILURES = {
    "401": ([make_api_error(401, f"bad key {API_KEY}")], "bad key"),
    "404": ([make_api_error(404, "model: nope")], "model: nope"),
    "400": ([make_api_error(400, "low credit\x1b[2J")], "low credit\\x1b[2J"),
    "529": ([make_api_error(529, "Overloaded")] * 3, "Overloaded"),
    "a long error page": ([RawResponse("<p>" * 9999, 403, "text/html")], "<p><p>"),
    "an error with status 200": (
        [RawResponse(json.dumps({"error": f"no quota for {API_KEY}"}))],
        "no quota",
    ),
    "truncated JSON": ([RawResponse('{"content')], "JSONDecodeError"),
    "truncated answer": (
        [make_response("max_tokens", make_text_block("Refund 50"))],
        "No answer (max_tokens)",
    ),
    "iteration limit": (
        [make_tool_response(make_tool_use("get_refund_policy")) for _ in range(3)],
        "max_iterations",
    ),
    "unexpected exception": ([make_response("end_turn", content=7)], "TypeError"),
}


@pytest.mark.parametrize("script, message", FAILURES.values(), ids=FAILURES)
def test_failed_turn_exits_1(api, run_cli, script, message):
    api.script += script
    process = run_cli("-q", "--max-iterations", "2", "hi")
    assert (process.returncode, process.stdout) == (1, "")
    assert message in process.stderr and len(process.stderr) < 600
    assert ("Tools were called" in process.stderr) == (message == "max_iterations")


API_KEY_HINT_PARTS = ["ANTHROPIC_API_KEY", "the shell", ".env beside agent.py"]
ERROR_HINTS = {
    "iteration limit": (
        [make_tool_response(make_tool_use("get_refund_policy"))],
        {},
        ["--max-iterations"],
    ),
    "a truncated answer": (
        [make_response("max_tokens")],
        {},
        ["MAX_TOKENS", "max_tokens=", "21,000", "again in full"],
    ),
    "a refusal": ([make_response("refusal")], {}, ["rewording", "new chat"]),
    "no key": ([], {"ANTHROPIC_API_KEY": None}, API_KEY_HINT_PARTS),
    "a wrong key": ([make_api_error(401)], {}, API_KEY_HINT_PARTS),
    "an unknown model": ([make_api_error(404)], {}, ["--model", "claude-opus-5-6"]),
    "base URL without scheme": (
        [],
        {"ANTHROPIC_BASE_URL": "localhost:1"},
        ["ANTHROPIC_BASE_URL", "http://"],
    ),
    "a bad port": ([], {"ANTHROPIC_BASE_URL": "http://127.0.0.1:port"}, ["ANTHROPIC_BASE_URL"]),
    "a pipe in cp1252": ([], {"stdin_data": "¿Año?".encode("cp1252")}, ["stdin", "UTF-8"]),
}


@pytest.mark.parametrize("script, options, expected_parts", ERROR_HINTS.values(), ids=ERROR_HINTS)
def test_error_message_includes_hint(api, run_cli, script, options, expected_parts):
    api.script += script
    process = run_cli("-q", "--max-iterations", "1", "hi", **options)
    assert process.returncode != 0 and all(
        substring in process.stderr for substring in expected_parts
    )


def test_max_tokens_hint_value_is_accepted(api, run_cli, monkeypatch):
    monkeypatch.setattr(agent, "MAX_TOKENS", 21_000)
    api.script.append(make_answer("Long"))
    assert run_cli("hi").stdout == "Long\n" and api.requests[0]["max_tokens"] == 21_000


@pytest.mark.parametrize("call_count", [1, 2], ids=["sequential", "parallel"])
def test_sys_exit_in_tool_exits_1(api, run_cli, conversation, add_tool, call_count):
    add_tool("exit", lambda: sys.exit(0), parallel=True)
    response = make_tool_response(*(make_tool_use("exit") for _ in range(call_count)))
    api.script.append(response)
    process = run_cli("-q", "hi")
    assert (process.returncode, process.stdout) == (1, "") and "sys.exit" in process.stderr
    with pytest.raises(SystemExit):
        conversation.run_turn(response)


@requires_posix
def test_closed_stdout_exits_nonzero(api, program):
    api.script.append(make_answer("Hi"))
    with program.start("hi", stdin=subprocess.DEVNULL) as process:
        process.stdout.close()
        stderr = process.stderr.read()
    assert process.returncode != 0
    assert (
        "Broken pipe" in stderr and "Tools were called" not in stderr and "Traceback" not in stderr
    )


def test_print_escaped_escapes_control_characters(api, run_cli):
    unescaped = "a\x1b]0;title\x07\x9b2J\r\x08\u202e\u2066b\r\n\tñ 👩‍💻 שלום"
    escaped = "a\\x1b]0;title\\x07\\x9b2J\\r\\x08\\u202e\\u2066b\n\tñ 👩‍💻 שלום"
    api.script += [
        make_tool_response(make_text_block(unescaped), make_tool_use(unescaped)),
        make_answer(unescaped),
    ]
    process = run_cli("hi")
    assert process.stdout == escaped + "\n"
    assert "a\\x1b]0;title" in process.stderr and "\x1b" not in process.stderr


def test_confirm_prints_arguments_untruncated(api, run_cli):
    lines = ["", *(f"\tprint('{n}')" for n in range(200)), "x" * 100_000 + " and the end", ""]
    rows = list(range(5000))
    api.script += [
        make_tool_response(make_tool_use("issue_refund", file="\n".join(lines), rows=rows)),
        make_answer("No"),
    ]
    displayed = run_cli("-q", "Write it").stderr
    assert (
        "".join(f"  | {line!r}\n" for line in lines) in displayed and f"  | {rows}\n" in displayed
    )


def test_unencodable_answer_characters_are_escaped(api, run_cli):
    api.script.append(make_answer("18 °C 🌞 a\udcc3o"))
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii", newline="")) as console:
        run_cli("hi")
    assert console.buffer.getvalue() == b"18 \\xb0C \\U0001f31e a?o\n"


def test_stdout_without_reconfigure_receives_answer(api, run_cli):
    api.script.append(make_answer("Hi"))
    with contextlib.redirect_stdout(io.StringIO()) as stdout_buffer:
        assert run_cli("hi").returncode == 0
    assert stdout_buffer.getvalue() == "Hi\n"
