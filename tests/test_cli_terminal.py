"""run_chat and confirm, on a pseudo-terminal."""

import os
import select
import shlex
import subprocess
import sys
import threading
import time

import pytest
from fake_api import (
    get_blocks,
    make_answer,
    make_api_error,
    make_response,
    make_tool_response,
    make_tool_use,
)
from helpers import make_raiser

import agent

pty = pytest.importorskip("pty", reason="needs a POSIX terminal")
CTRL_C, CTRL_D, CTRL_B = "\x03", "\x04", "\x02"
ASK_AGAIN_TEXT = "Ask it again in full."
# Ctrl-C becomes a signal only on a process's controlling terminal.
SET_TTY_SOURCE = "import fcntl, os, sys, termios; fcntl.ioctl(1, termios.TIOCSCTTY); "
SET_TTY_SOURCE += "os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, program, arguments, **streams):
        self.controller_fd, terminal_fd = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-c", SET_TTY_SOURCE, *program.argv, *arguments],
            env=program.env,
            start_new_session=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], terminal_fd) | streams,
        )
        os.close(terminal_fd)
        self.buffer = b""

    def read_until(self, expected):
        """Wait for `expected`, and return all output up to and including it."""
        deadline = time.monotonic() + 20
        while expected.encode() not in self.buffer:
            assert time.monotonic() < deadline, self.buffer
            if select.select([self.controller_fd], [], [], 0.1)[0]:
                self.buffer += os.read(self.controller_fd, 65536)
        displayed, _, self.buffer = self.buffer.partition(expected.encode())
        assert b"Traceback" not in displayed
        return displayed.decode(errors="replace") + expected

    def send_keys(self, keys):
        os.write(self.controller_fd, keys.encode(errors="surrogateescape"))

    def send_keys_in_background(self, keys):
        """Write `keys` on a thread, because a long write blocks until its echo is read."""
        threading.Thread(target=self.send_keys, args=[keys], daemon=True).start()


@pytest.fixture
def start_terminal(program):
    terminals = []

    def start_terminal(*arguments, **streams):
        terminals.append(Terminal(program, arguments, **streams))
        return terminals[-1]

    yield start_terminal
    for terminal in terminals:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.controller_fd)


def get_sent_texts(api):
    return [block["text"] for block in get_blocks(*api.requests[-1]["messages"], block_type="text")]


def test_chat_keeps_history_after_error_and_interrupt(api, start_terminal):
    request_received, release = threading.Event(), threading.Event()

    def block_request(request):
        request_received.set()
        release.wait(20)
        return make_answer("Too late")

    api.script += [make_tool_response(make_tool_use("get_refund_policy")), make_answer("30883")]
    api.script += [make_api_error(400, "bad luck"), block_request, make_answer("30900")]
    terminal = start_terminal()
    for keys, expected_output in [
        (f"347*9{CTRL_B}8\n", "30883"),
        ("fails\n", "bad luck"),
        (" \n", "\n"),
    ]:
        terminal.read_until("> ")
        terminal.send_keys(keys)
        assert "Tools were called" not in terminal.read_until(expected_output)
    assert "blank" not in terminal.read_until("> ")
    terminal.send_keys("hangs\n")
    assert request_received.wait(20)
    terminal.send_keys(CTRL_C)
    terminal.read_until("Interrupted.")
    release.set()
    assert ASK_AGAIN_TEXT in terminal.read_until("> ")
    terminal.send_keys("plus 17?\n")
    terminal.read_until("30900")
    terminal.read_until("> ")
    terminal.send_keys(CTRL_D)
    assert terminal.process.wait(10) == 0
    assert get_sent_texts(api) == ["347*89", "30883", "plus 17?"]


def test_chat_reports_unstored_question_only_after_earlier_turns(api, start_terminal):
    overloaded = [make_api_error(529)] * 3  # The SDK retries twice.
    turns = [
        ("no earlier turn", overloaded, 0),
        ("answered", [make_answer("Hi")], 0),
        ("overloaded", overloaded, 1),
        ("refused", [make_response("refusal")], 1),
        ("stored", [make_tool_response(make_tool_use("get_refund_policy")), *overloaded], 0),
    ]
    terminal = start_terminal("-q")
    terminal.read_until("> ")
    for question, responses, expected_count in turns:
        api.script += responses
        terminal.send_keys(f"{question}\n")
        assert terminal.read_until("> ").count(ASK_AGAIN_TEXT) == expected_count, question
    assert get_sent_texts(api) == ["answered", "Hi", "stored"]


BRACKETED_PASTE_ON, PASTE_START, PASTE_END = "\x1b[?2004h", "\x1b[200~", "\x1b[201~"


def paste_text(terminal, text):
    """Paste `text` at the next prompt, as a bracketed paste if the program enabled that."""
    keys = text.replace("\n", "\r")
    keys = (
        f"{PASTE_START}{keys}{PASTE_END}"
        if BRACKETED_PASTE_ON in terminal.read_until("> ")
        else keys
    )
    terminal.send_keys_in_background(keys)


@pytest.mark.parametrize(
    "text",
    ["one\ntwo\nthe end", "exit\n\n\tcafé 2 €\nexit\n  the end", "a line\n" * 3000 + "the end"],
    ids=["three lines", "exit, a blank line and indents", "long"],
)
def test_multiline_paste_is_one_question(api, start_terminal, text):
    api.script.append(make_answer("Finished"))
    terminal = start_terminal()
    terminal.read_until("exit")  # The banner names the exit command.
    paste_text(terminal, text)
    terminal.read_until("the end")
    terminal.send_keys("?\n")
    terminal.read_until("Finished")
    terminal.read_until("> ")
    terminal.send_keys(" Exit \n")
    assert terminal.process.wait(10) == 0
    assert (len(api.requests), get_sent_texts(api)) == (1, [f"{text}?"])


def test_chat_enables_bracketed_paste(program, start_terminal):
    """The call is recorded too, because libedit ignores it and so changes no output."""
    is_gnu = pytest.importorskip("readline").backend == "readline"
    program.extend_tools(
        "import readline; parse_and_bind = readline.parse_and_bind\n"
        "readline.parse_and_bind = lambda line: print(line) or parse_and_bind(line)"
    )
    output = start_terminal().read_until("> ")
    assert "set enable-bracketed-paste on" in output
    assert (BRACKETED_PASTE_ON in output) == is_gnu


def test_typeahead_lines_are_separate_questions(api, start_terminal):
    terminal = start_terminal()
    api.script.append(lambda request: terminal.send_keys("two\nthree\nexit\n") or make_answer("1"))
    api.script += [make_answer("2"), make_answer("Finished")]
    terminal.read_until("> ")
    terminal.send_keys("one\n")
    terminal.read_until("Finished")
    assert terminal.process.wait(10) == 0
    assert get_sent_texts(api) == ["one", "1", "two", "2", "three"]


def test_read_question_returns_single_lines_without_select(monkeypatch):
    """Simulate Windows, where select accepts only sockets."""
    typed_lines = iter(["one", "two"])
    monkeypatch.setattr(select, "select", make_raiser(OSError))
    monkeypatch.setattr("builtins.input", lambda prompt="": next(typed_lines))
    assert [agent.read_question_and_eof_flag(), agent.read_question_and_eof_flag()] == [
        ("one", False),
        ("two", False),
    ]


def test_confirm_accepts_only_y_or_yes(api, start_terminal):
    approval_by_input = {"y\n": True, " YES \n": True, "\n": False, "yes but no\n": False}
    approval_by_input |= {"\udcff\n": False, CTRL_D: False, "y" + CTRL_D * 2: False}
    api.script += [
        make_tool_response(
            *(make_tool_use("issue_refund", order_id=1024) for _ in approval_by_input)
        ),
        make_answer("Done"),
    ]
    terminal = start_terminal("-q", "Refund 1024")
    for keys in approval_by_input:
        assert "| 1024" in terminal.read_until("[y/N] ")
        terminal.send_keys(keys)
    terminal.read_until("Done")
    assert terminal.process.wait(10) == 0
    results = get_blocks(*api.requests[-1]["messages"], block_type="tool_result")
    assert ["approval was not granted" not in result["content"] for result in results] == list(
        approval_by_input.values()
    )


def get_last_result(api):
    return api.requests[-1]["messages"][-1]["content"][0]["content"]


def test_confirm_discards_typeahead(api, start_terminal):
    terminal, refund_response = (
        start_terminal(),
        make_tool_response(make_tool_use("issue_refund", order_id=1024)),
    )
    api.script += [
        lambda request: terminal.send_keys("y\n") or refund_response,
        make_answer("Finished"),
    ]
    terminal.read_until("> ")
    terminal.send_keys("Refund 1024\n")
    terminal.read_until("[y/N] ")
    terminal.send_keys("n\n")
    terminal.read_until("Finished")
    assert "approval was not granted" in get_last_result(api)


def test_confirm_denies_if_stderr_is_redirected(api, start_terminal):
    api.script += [
        make_tool_response(make_tool_use("issue_refund", order_id=1024)),
        make_answer("Finished"),
    ]
    start_terminal("Refund 1024", stderr=subprocess.DEVNULL).read_until("Finished")
    assert "approval was not granted" in get_last_result(api)


def test_slow_pipe_is_read_at_terminal_but_cannot_approve(api, start_terminal):
    api.script += [
        make_tool_response(make_tool_use("issue_refund", order_id=1024)),
        make_answer("Finished"),
    ]
    terminal = start_terminal("-q", "Refund 1024", stdin=subprocess.PIPE)
    terminal.read_until("Reading stdin")
    with terminal.process.stdin as pipe:
        pipe.write(b"y\n")
    assert "approval needs a terminal on stdin" in terminal.read_until("Finished")
    assert get_sent_texts(api) == [
        "Refund 1024\n\ny\n"
    ] and "approval was not granted" in get_last_result(api)


def test_confirm_escapes_control_characters_in_arguments(api, start_terminal):
    note = "ñ\x1b[2K\r\nRun get_order?\u202e\u200b\u200f\u2028" + "x" * 1000
    api.script.append(
        make_tool_response(make_tool_use("issue_refund", note=note, **{"a\nRun it?": [note]}))
    )
    terminal = start_terminal("-q", "Refund 1024")
    title, *details, prompt = terminal.read_until("[y/N] ").splitlines()
    assert (title, prompt) == ("Approval needed: issue_refund", "Run issue_refund? [y/N] ")
    assert [line[:4] for line in details] == ["  'n", "  | ", "  | ", "  'a", "  | "]
    assert all(line.isprintable() for line in details)
    assert "ñ" in details[1] and details[2].endswith("x" * 1000 + "'")
    terminal.send_keys(CTRL_C)
    terminal.read_until("Interrupted.")
    assert terminal.process.wait(10) == 130


@pytest.fixture(params=["readline", "stdout redirected"])
def chat_terminal(request, program, start_terminal):
    """Return a chat at its first prompt. readline is not used if stdout is a pipe."""
    if request.param == "stdout redirected":
        program.argv = ["/bin/sh", "-c", f"{shlex.join(program.argv)} | cat"]
    terminal = start_terminal()
    terminal.read_until("> ")
    return terminal


@pytest.mark.parametrize("text", ["one", "one\ntwo"])
def test_paste_followed_by_ctrl_d_is_answered_before_exit(api, chat_terminal, text):
    api.script.append(make_answer("Finished"))
    chat_terminal.send_keys(f"{text}\n{CTRL_D}")
    chat_terminal.read_until("Finished")
    assert (chat_terminal.process.wait(10), get_sent_texts(api)) == (0, [text])


@pytest.mark.parametrize("chat_terminal", ["stdout redirected"], indirect=True)
@pytest.mark.parametrize(
    "text, message",
    [
        ("x" * 5000, "Pipe long input"),
        ("é" * 2500, "Pipe long input"),
        (f"one\n{'x' * 5000}\nthree", "Pipe long input"),
        ("is \udca340 enough", "not valid UTF-8"),
    ],
    ids=["ASCII", "multibyte", "inside a paste", "cp1252"],
)
def test_truncated_or_undecodable_line_is_rejected_and_chat_continues(
    api, chat_terminal, text, message
):
    api.script.append(make_answer("Finished"))
    chat_terminal.send_keys_in_background(f"{text}\n")
    chat_terminal.read_until(message)
    chat_terminal.read_until("> ")
    chat_terminal.send_keys_in_background("y" * 4094 + "\n")
    chat_terminal.read_until("Finished")
    assert (len(api.requests), get_sent_texts(api)) == (1, ["y" * 4094])


@pytest.mark.parametrize("char", ["x", "é", "🔑"])
def test_typeahead_line_truncated_during_answer_is_rejected(api, chat_terminal, char):
    def type_ahead(request):
        chat_terminal.send_keys(char * (5000 // len(char.encode())) + "\n")
        time.sleep(0.2)  # The terminal processes input asynchronously.
        return make_answer("Finished")

    api.script.append(type_ahead)
    chat_terminal.send_keys("one\n")
    chat_terminal.read_until("Pipe long input")
    assert len(api.requests) == 1


@pytest.mark.parametrize("chat_terminal", ["readline"], indirect=True)
def test_long_line_read_by_readline_is_sent_whole(api, chat_terminal):
    api.script.append(make_answer("Finished"))
    chat_terminal.send_keys_in_background("x" * 4200 + "\n")
    chat_terminal.read_until("Finished")
    assert get_sent_texts(api) == ["x" * 4200]
