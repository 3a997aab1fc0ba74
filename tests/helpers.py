"""Constants, functions and classes that several test modules use."""

import copy
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pydantic
import pytest
from fake_api import get_blocks, make_answer, normalize_messages

import agent
import tools

ROOT = Path(__file__).parent.parent
API_KEY = "sk-test-0123456789"
SECRET = "hunter2"
REFUND_RESULT = "Refunded 50000 for order 1024."
UNKNOWN_OUTCOME_TEXT = "The outcome is unknown: the call may have taken effect."
URL_A, URL_B = "http://127.0.0.1:1", "http://127.0.0.1:2"
FEDERATION_IDS = {"ANTHROPIC_FEDERATION_RULE_ID": "fdrl_1", "ANTHROPIC_ORGANIZATION_ID": "org"}
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and pipes")


class Account(pydantic.BaseModel):
    password: str = pydantic.Field(SECRET, exclude=True)


def approve_all(name, arguments):
    return True


async def return_async(*arguments):
    return 1


async def yield_async(*arguments):
    yield 1


def yield_forever(*arguments):
    while True:
        yield 1


# Calling one of these does not run its body.
DEFERRED_FUNCTIONS = [return_async, yield_async, yield_forever]


def make_raiser(error):
    def raise_error(*arguments, **keyword_arguments):
        raise error

    return raise_error


class Conversation:
    """Runs turns on one history, and asserts after each that it is JSON and append-only."""

    def __init__(self, api, client):
        self.api, self.client, self.history = api, client, []

    def run_turn(self, *script, question="Hello?", **options):
        self.api.script[:] = script
        previous_history = copy.deepcopy(self.history)
        try:
            return agent.run_agent(question, self.history, client=self.client, **options)
        finally:
            assert self.history[: len(previous_history)] == previous_history
            serialized = json.dumps(self.history, ensure_ascii=False, allow_nan=False).encode()
            assert json.loads(serialized) == self.history

    def assert_resumable(self, *, expected_results):
        """Assert that the history has `expected_results`, and that the API accepts all of it."""
        assert self.tool_results == expected_results
        previous_history = list(self.history)
        assert self.run_turn(make_answer("Still here."), question="And now?") == "Still here."
        assert [block["text"] for block in get_blocks(*self.history[-2:])] == [
            "And now?",
            "Still here.",
        ]
        assert normalize_messages(self.sent_messages[:-1]) == normalize_messages(previous_history)

    @property
    def tool_results(self):
        return [result["content"] for result in get_blocks(*self.history, block_type="tool_result")]

    @property
    def sent_messages(self):
        return self.api.requests[-1]["messages"]


class Program:
    """A copy of the two source files in a temporary directory, without the checkout's .env."""

    def __init__(self, directory, api):
        self.directory = directory
        directory.mkdir()
        for name in ("agent.py", "tools.py"):
            shutil.copy(ROOT / name, directory)
        self.argv = [sys.executable, str(directory / "agent.py")]
        self.env = os.environ | {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": api.url}
        self.env |= {"TERM": "dumb"}

    def run_script(self, *arguments, **options):
        return self.run_python(*self.argv[1:], *arguments, **options)

    def run_python(self, *arguments, cwd=None, **variables):
        """Run Python with `arguments` and `variables`. A variable set to None is unset."""
        env = {name: value for name, value in (self.env | variables).items() if value is not None}
        options = {"env": env, "cwd": cwd or self.directory, "text": True, "timeout": 60}
        process = subprocess.run(
            [sys.executable, *arguments], input="", capture_output=True, **options
        )
        assert "Traceback" not in process.stderr
        assert API_KEY not in process.stdout + process.stderr
        return process

    def start(self, *arguments, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(
            [*self.argv, *arguments], env=self.env, text=True, **(pipes | options)
        )

    def extend_tools(self, code):
        with (self.directory / "tools.py").open("a") as file:
            file.write(f"\n{code}\n")


def make_toolset(*names, run_tool=tools.run_tool, needs_approval=()):
    schemas = [{"name": name, "input_schema": {"type": "object"}} for name in names]
    return SimpleNamespace(
        SCHEMAS=schemas, NEEDS_APPROVAL=needs_approval, PARALLEL_SAFE=(), run_tool=run_tool
    )


def save_profile(directory, name, token, **config):
    files = {
        "configs": {"authentication": {"type": "user_oauth"}, **config},
        "credentials": {"type": "oauth_token", "access_token": token},
    }
    for subdirectory, content in files.items():
        (directory / subdirectory).mkdir(exist_ok=True)
        (directory / subdirectory / f"{name}.json").write_text(json.dumps(content))
        (directory / subdirectory / f"{name}.json").chmod(0o600)


def make_settings(source, url, credential_types):
    return {
        credential_type: f"{source}-{credential_type}" for credential_type in credential_types
    } | ({"BASE_URL": url} if url else {})
