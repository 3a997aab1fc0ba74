"""Fixtures that several test modules use."""

import copy
import json
import os
import signal
import ssl
import sys
from types import SimpleNamespace

import anthropic
import httpx2
import pytest
from fake_api import FakeAPI, isolate_environment, make_answer, make_tool_response, make_tool_use
from helpers import API_KEY, FEDERATION_IDS, SECRET, Conversation, Program, save_profile

import agent
import tools


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    isolate_environment(str(tmp_path_factory.mktemp("home")))


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """Restore SIGINT, which a shell ignores in background jobs and importing Polars replaces."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated_tools(monkeypatch):
    for name in ("ORDERS", "SCHEMAS", "FUNCTIONS", "NEEDS_APPROVAL", "PARALLEL_SAFE"):
        monkeypatch.setattr(tools, name, copy.deepcopy(getattr(tools, name)))


@pytest.fixture
def api():
    """Yield the fake API, and fail the test if it rejected a request as invalid."""
    with FakeAPI() as server:
        yield server
    assert server.rejections == []


@pytest.fixture(scope="session")
def ssl_context():
    """Share one context, because loading certificates per test would add several seconds."""
    return ssl.create_default_context()


@pytest.fixture
def client(api, ssl_context):
    http_client = anthropic.DefaultHttpxClient(verify=ssl_context)
    with anthropic.Anthropic(api_key=API_KEY, base_url=api.url, http_client=http_client) as client:
        yield client


@pytest.fixture
def conversation(api, client):
    return Conversation(api, client)


@pytest.fixture
def add_tool():
    def register_tool(name, function, *, parallel=False, needs_approval=False, **schema):
        schema = {"type": "object"} | (schema or {"additionalProperties": True})
        tools.SCHEMAS.append({"name": name, "description": name, "input_schema": schema})
        tools.FUNCTIONS[name] = function
        tools.PARALLEL_SAFE.update([name] * parallel)
        tools.NEEDS_APPROVAL.update([name] * needs_approval)

    return register_tool


@pytest.fixture
def get_tool_result(conversation, add_tool):
    """Return a function that runs its argument as a tool and returns (content, is_error)."""

    def run_as_tool(function):
        add_tool("mine", function)
        conversation.history.clear()
        conversation.run_turn(make_tool_response(make_tool_use("mine")), make_answer("Done"))
        (result,) = conversation.sent_messages[-1]["content"]
        conversation.assert_resumable(expected_results=[result["content"]])
        return result["content"], result["is_error"]

    return run_as_tool


@pytest.fixture
def run_cli(api, monkeypatch, capfd, tmp_path):
    """Return a function that runs main() in this process. A variable set to None is unset."""

    def run_main(*arguments, stdin_data=b"", stdin=None, env_file=None, **variables):
        environment = os.environ | {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": api.url}
        environment = {
            name: value for name, value in (environment | variables).items() if value is not None
        }
        (tmp_path / "stdin").write_bytes(stdin_data)
        saved_stdin_fd = os.dup(0)
        with monkeypatch.context() as patch, stdin or (tmp_path / "stdin").open() as source:
            patch.setattr(os, "environ", environment)
            patch.setattr(sys, "argv", ["agent.py", *arguments])
            os.dup2(source.fileno(), 0)
            with pytest.raises(SystemExit) as exc_info:
                agent.main(env_file)
        os.dup2(saved_stdin_fd, 0)
        os.close(saved_stdin_fd)
        stdout, stderr = capfd.readouterr()
        assert API_KEY not in stdout + stderr
        return SimpleNamespace(returncode=exc_info.value.code, stdout=stdout, stderr=stderr)

    return run_main


@pytest.fixture
def program(tmp_path, api):
    return Program(tmp_path / "project", api)


@pytest.fixture
def assert_omitted(get_tool_result, caplog):
    """Return a function that asserts that its argument, and no sibling, becomes a placeholder."""

    def assert_placeholder(value):
        type_name = type(value).__name__
        caplog.clear()
        output, is_error = get_tool_result(lambda: {"paid": 50, "rest": [value]})
        result = json.loads(output)
        (placeholder,), (warning,) = result["rest"], caplog.messages
        assert result["paid"] == 50 and not is_error
        assert placeholder == (
            f"[Omitted: the tool returned a value of type {type_name} that cannot be serialized. "
            "Its content, and so the outcome of the call, is unknown.]"
        )
        assert type_name in warning and SECRET not in warning
        assert get_tool_result(lambda: value) == (json.dumps(placeholder), False)

    return assert_placeholder


def echo_identity_token(http_client, url, content, headers):
    """Respond to a token exchange with the identity token as the access token."""
    token = json.loads(content)["assertion"]
    return httpx2.Response(200, json={"access_token": token, "expires_in": 3600})


@pytest.fixture
def profile_directory(tmp_path):
    """Return the SDK's profile directory for a home of `tmp_path`."""
    directory = tmp_path / ("Anthropic" if os.name == "nt" else ".config/anthropic")
    directory.mkdir(parents=True)
    return directory


@pytest.fixture
def resolve_credentials(monkeypatch, tmp_path, ssl_context, profile_directory):
    """Return a function that maps settings to the client's (base URL, credential), offline."""
    http_client = agent.anthropic.DefaultHttpxClient(verify=ssl_context)
    monkeypatch.setattr(agent.anthropic, "DefaultHttpxClient", lambda: http_client)
    base_environment = dict(os.environ, HOME=str(tmp_path), APPDATA=str(tmp_path), **FEDERATION_IDS)
    for name in ("shell-PROFILE", "file-PROFILE"):
        save_profile(profile_directory, name, name)
    monkeypatch.chdir(tmp_path)
    for name in ("shell-IDENTITY_TOKEN_FILE", "file-IDENTITY_TOKEN_FILE"):
        (tmp_path / name).write_text(name)
    monkeypatch.setattr(httpx2.Client, "post", echo_identity_token)

    def resolve_settings(shell, file):
        monkeypatch.setattr(
            os,
            "environ",
            base_environment | {f"ANTHROPIC_{name}": value for name, value in shell.items()},
        )
        (tmp_path / ".env").write_text(
            "".join(f"ANTHROPIC_{name}='{value}'\n" for name, value in file.items())
        )
        try:
            client = agent.create_client(tmp_path / ".env")
        except ValueError as error:
            return str(error).partition(".")[0]
        credential = client.api_key or client.auth_token or client.credentials().token
        return str(client.base_url).rstrip("/"), credential

    return resolve_settings
