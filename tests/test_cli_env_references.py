"""Where secrets are sent when a .env line is empty, or refers to the shell with ${NAME}."""

import itertools
import os

import pytest
from fake_api import FakeAPI, make_answer
from helpers import ROOT, URL_A, URL_B, make_settings, save_profile

CREDENTIAL_TYPES = ["API_KEY", "AUTH_TOKEN", "PROFILE"]


def make_reference(name, default=None):
    return f"${{ANTHROPIC_{name}:-{default}}}" if default else f"${{ANTHROPIC_{name}}}"


@pytest.fixture
def gateway():
    """Yield the file's server. The `api` fixture is the shell's."""
    with FakeAPI() as server:
        server.script.append(make_answer("Hi"))
        yield server


@pytest.fixture
def run_with_settings(api, gateway, program, tmp_path, profile_directory):
    """Return a function that runs `python agent.py` with shell settings and .env lines."""
    save_profile(profile_directory, "gateway", "gateway-token", base_url=gateway.url)
    program.env |= dict.fromkeys(["HOME", "APPDATA"], str(tmp_path))
    api.script.append(make_answer("Hi"))

    def run_script(shell, *file_settings):
        lines = [f"ANTHROPIC_{name}={value}\n" for name, value in file_settings]
        (program.directory / ".env").write_text("".join(lines))
        shell = {"BASE_URL": None, "API_KEY": None} | shell
        return program.run_script("hi", **{f"ANTHROPIC_{name}": shell[name] for name in shell})

    return run_script


@pytest.mark.parametrize(
    "own_credential",
    [
        ("AUTH_TOKEN", "gateway-token"),
        ("PROFILE", "gateway"),
        ("API_KEY", "gateway-token"),
        ("AUTH_TOKEN", make_reference("AUTH_TOKEN", "gateway-token")),
    ],
    ids=str,
)
def test_own_credential_overrides_self_reference(gateway, run_with_settings, own_credential):
    reference = ("API_KEY", make_reference("API_KEY"))
    run_with_settings({"API_KEY": "real"}, ("BASE_URL", gateway.url), own_credential, reference)
    assert gateway.authorization_headers == ["Bearer gateway-token"]


def test_default_base_url_withholds_file_key(api, gateway, run_with_settings):
    file_url = ("BASE_URL", make_reference("BASE_URL", gateway.url))
    process = run_with_settings({"BASE_URL": api.url}, file_url, ("API_KEY", "gateway"))
    assert (process.returncode, api.requests, gateway.requests) == (2, [], [])
    assert "The base URL in .env differs from the one in the shell" in process.stderr


def test_default_base_url_withholds_file_headers(api, gateway, run_with_settings):
    run_with_settings(
        {"BASE_URL": api.url, "API_KEY": "other"},
        ("BASE_URL", make_reference("BASE_URL", gateway.url)),
        ("CUSTOM_HEADERS", "Authorization: Bearer gateway"),
    )
    assert (api.authorization_headers, gateway.requests) == (["Bearer other"], [])
    assert "gateway" not in str(api.request_headers[0])


def test_base_url_reference_does_not_override_profile_base_url(api, gateway, run_with_settings):
    file_url = ("BASE_URL", make_reference("BASE_URL"))
    process = run_with_settings({"BASE_URL": api.url}, file_url, ("PROFILE", "gateway"))
    assert (process.returncode, api.requests, gateway.requests) == (2, [], [])
    assert "The base URL in the profile differs from the one in the shell" in process.stderr


KEY_REFERENCE, KEY_WITH_DEFAULT = make_reference("API_KEY"), make_reference("API_KEY", "default")
LINES_WITHOUT_OWN_VALUE = {
    "unset variable": [("API_KEY", "${TEAM_KEY}")],
    "empty": [("API_KEY", "")],
    "empty, then a reference": [("API_KEY", ""), ("API_KEY", KEY_REFERENCE)],
    "reference": [("API_KEY", KEY_REFERENCE)],
    "two names": [("API_KEY", "' '"), ("AUTH_TOKEN", make_reference("AUTH_TOKEN"))],
}


@pytest.mark.parametrize("lines", LINES_WITHOUT_OWN_VALUE.values(), ids=LINES_WITHOUT_OWN_VALUE)
@pytest.mark.parametrize("shell", [{"API_KEY": "real"}, {"AUTH_TOKEN": "real"}, {}], ids=str)
def test_credential_line_without_own_value_exits_2(
    gateway, run_with_settings, profile_directory, shell, lines
):
    save_profile(profile_directory, "default", "real")
    process = run_with_settings(shell, ("BASE_URL", gateway.url), *lines)
    assert (process.returncode, gateway.requests) == (2, [])
    names = " or ".join(f"ANTHROPIC_{name}" for name in dict(lines))
    assert process.stderr == (
        f"ValueError: No API key. .env sets a base URL, so {names} needs a value of its own there, "
        "not a ${ANTHROPIC_...} reference to the shell.\n"
    )


@pytest.mark.parametrize("shell_key", ["real", None])
def test_env_example_with_empty_key_exits_2(
    gateway, program, tmp_path, profile_directory, shell_key
):
    save_profile(profile_directory, "default", "real")
    example = (ROOT / ".env.example").read_text()
    (program.directory / ".env").write_text(f"{example}ANTHROPIC_BASE_URL={gateway.url}")
    variables = {"HOME": str(tmp_path), "APPDATA": str(tmp_path), "ANTHROPIC_BASE_URL": None}
    process = program.run_script("hi", ANTHROPIC_API_KEY=shell_key, **variables)
    assert (process.returncode, gateway.requests) == (2, [])
    assert "ANTHROPIC_API_KEY needs a value of its own" in process.stderr


LINES_WITH_DEFAULT = {
    "same name": [("API_KEY", KEY_WITH_DEFAULT)],
    "another name": [("AUTH_TOKEN", KEY_WITH_DEFAULT)],
    "indirect": [("COPY", KEY_WITH_DEFAULT), ("API_KEY", make_reference("COPY"))],
    "then a reference": [("API_KEY", KEY_WITH_DEFAULT), ("API_KEY", KEY_REFERENCE)],
    "beside a token": [("API_KEY", KEY_WITH_DEFAULT), ("AUTH_TOKEN", "gateway-token")],
}


@pytest.mark.parametrize("lines", LINES_WITH_DEFAULT.values(), ids=LINES_WITH_DEFAULT)
def test_default_applies_only_if_shell_lacks_name(gateway, run_with_settings, lines):
    process = run_with_settings({"API_KEY": " real "}, ("BASE_URL", gateway.url), *lines)
    assert (process.returncode, gateway.requests) == (2, [])
    assert "needs a value of its own" in process.stderr
    run_with_settings({"AUTH_TOKEN": "real"}, ("BASE_URL", gateway.url), *lines)
    assert gateway.authorization_headers == ["Bearer default"]


@pytest.mark.parametrize(
    "lines, expected",
    [
        ([("API_KEY", ""), ("AUTH_TOKEN", "gateway-token")], "gateway-token"),
        ([("API_KEY", "${GATEWAY_KEY}")], "gateway-key"),
        ([], "real"),
    ],
    ids=["empty line beside a token", "another variable", "no credential line"],
)
def test_file_base_url_receives_expected_credential(
    gateway, program, run_with_settings, lines, expected
):
    program.env["GATEWAY_KEY"] = "gateway-key"
    process = run_with_settings({"API_KEY": "real"}, ("BASE_URL", gateway.url), *lines)
    assert (process.returncode, gateway.authorization_headers) == (0, [f"Bearer {expected}"])


@pytest.mark.parametrize("lines", [[("API_KEY", "ollama")], []], ids=["key", "no credential"])
def test_base_url_mismatch_uses_only_profile_that_shell_selects(
    api, gateway, run_with_settings, profile_directory, lines
):
    save_profile(profile_directory, "default", "token")
    lines = [("BASE_URL", gateway.url), *lines]
    process = run_with_settings({"BASE_URL": api.url}, *lines)
    assert (process.returncode, api.requests) == (2, [])
    assert "The base URL in .env differs from the one in the shell" in process.stderr
    run_with_settings({"BASE_URL": api.url, "PROFILE": "default"}, *lines)
    assert (api.authorization_headers, gateway.requests) == (["Bearer token"], [])


@pytest.mark.parametrize(
    "value, expected",
    [(f"file-{make_reference('API_KEY')}", "file-"), (make_reference("API_KEY", "same"), "same")],
    ids=["prefix", "default equal to the shell's"],
)
def test_value_that_file_gives_alone_withholds_shell_headers(resolve_credentials, value, expected):
    shell = {"API_KEY": "same", "CUSTOM_HEADERS": "x-key: shell"}
    assert resolve_credentials(shell, {"BASE_URL": URL_A, "API_KEY": value}) == (URL_A, expected)
    assert "ANTHROPIC_CUSTOM_HEADERS" not in os.environ


def generate_files():
    """Yield a file for each combination of absent, literal, ${NAME} and ${NAME:-default} lines."""
    literals = make_settings("file", URL_A, CREDENTIAL_TYPES)
    forms = [
        [None, value, make_reference(name), make_reference(name, value)]
        for name, value in literals.items()
    ]
    for values in itertools.product(*forms):
        yield {name: value for name, value in zip(literals, values, strict=True) if value}


def generate_shells(url):
    """Yield a shell for each subset of the credentials."""
    for size in range(len(CREDENTIAL_TYPES) + 1):
        for credential_types in itertools.combinations(CREDENTIAL_TYPES, size):
            yield make_settings("shell", url, credential_types)


@pytest.mark.parametrize("shell_url", [None, URL_A, URL_B])
@pytest.mark.parametrize("header_source", ["shell", "file"])
def test_secrets_stay_with_their_base_url(resolve_credentials, shell_url, header_source):
    for shell, file in itertools.product(generate_shells(shell_url), generate_files()):
        headers = {"CUSTOM_HEADERS": f"x-key: {header_source}-header"}
        sources = {"shell": shell, "file": file}
        sources[header_source] = sources[header_source] | headers
        result = resolve_credentials(**sources)
        has_file_url = URL_A in file.get("BASE_URL", "")
        has_literal = any(file.get(name) == f"file-{name}" for name in CREDENTIAL_TYPES)
        has_shell_default = any(":-" in file.get(name, "") for name in shell.keys() - {"BASE_URL"})
        if result == "No API key":
            is_mismatch = has_file_url and shell_url == URL_B
            is_ambiguous = has_file_url and not shell_url and has_shell_default
            assert not has_literal or is_mismatch or is_ambiguous, sources
            continue
        url, credential = result
        sent_secrets = f"{credential} {os.environ.get('ANTHROPIC_CUSTOM_HEADERS')}"
        if has_file_url and url != URL_A:
            assert "file-" not in sent_secrets, sources
        if has_file_url and not shell_url and file.keys() & CREDENTIAL_TYPES:
            assert "shell-" not in sent_secrets and not has_shell_default, sources
            assert credential.partition("-")[2] in file, sources
