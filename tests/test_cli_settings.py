"""load_settings and create_client: the shell, .env, base URLs and credentials."""

import itertools
import json
import os
import threading

import pytest
from fake_api import (
    RawResponse,
    echo_tool_result,
    make_answer,
    make_api_error,
    make_tool_response,
    make_tool_use,
)
from helpers import (
    API_KEY,
    FEDERATION_IDS,
    ROOT,
    URL_A,
    URL_B,
    make_settings,
    requires_posix,
    save_profile,
)
from hypothesis import given, seed, settings
from hypothesis import strategies as st

ENV_FILES = {
    "the example, filled in": (ROOT / ".env.example").read_text().replace("KEY=", f"KEY={API_KEY}"),
    "from Notepad": f"\ufeffANTHROPIC_API_KEY={API_KEY}\r\n",
    "shell style": f"export ANTHROPIC_API_KEY=' {API_KEY} '  # A comment\nANTHROPIC_MODEL=\nBARE\n",
    "a token": f"ANTHROPIC_API_KEY=\nANTHROPIC_AUTH_TOKEN={API_KEY}\n",
}


@pytest.mark.parametrize("content", ENV_FILES.values(), ids=ENV_FILES)
def test_env_file_supplies_unset_or_empty_variables(api, run_cli, tmp_path, content):
    (tmp_path / ".env").write_bytes(content.encode())
    api.script.append(make_answer("Hi"))
    process = run_cli("hi", env_file=tmp_path / ".env", ANTHROPIC_API_KEY="", ANTHROPIC_MODEL="")
    assert (process.returncode, api.authorization_headers) == (0, [f"Bearer {API_KEY}"])
    assert api.requests[0]["model"] == "claude-opus-5-6"


def test_env_file_base_url_uses_env_file_key(api, run_cli, tmp_path):
    (tmp_path / ".env").write_text(f"ANTHROPIC_BASE_URL={api.url}\nANTHROPIC_API_KEY=file-key")
    api.script += [make_answer("Hi")] * 2
    run_cli("hi", env_file=tmp_path / ".env", ANTHROPIC_BASE_URL=None)
    run_cli("hi", env_file=tmp_path / ".env")  # With both set in the shell.
    assert api.authorization_headers == ["Bearer file-key", f"Bearer {API_KEY}"]


@pytest.mark.parametrize("is_same_server", [True, False])
def test_base_url_mismatch_drops_secret_env_file_settings(api, run_cli, tmp_path, is_same_server):
    secret_settings = {
        "ANTHROPIC_CUSTOM_HEADERS": "Authorization: Bearer file-key",
        "ANTHROPIC_WEBHOOK_SIGNING_KEY": "file-key",
        "ANTHROPIC_SOME_LATER_SETTING": "file-key",
    }
    url = f"{api.url}/" if is_same_server else "http://127.0.0.1:1"
    file_settings = secret_settings | {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_MODEL": "file-model",
        "SHOP_DB": "test.db",
    }
    (tmp_path / ".env").write_text(
        "".join(f"{name}={value}\n" for name, value in file_settings.items())
    )
    applied_settings = {}
    api.script.append(lambda request: applied_settings.update(os.environ) or make_answer("Hi"))
    run_cli("hi", env_file=tmp_path / ".env")
    assert api.authorization_headers == [
        "Bearer file-key" if is_same_server else f"Bearer {API_KEY}"
    ]
    assert (api.requests[0]["model"], applied_settings["SHOP_DB"]) == ("file-model", "test.db")
    assert applied_settings.keys() & secret_settings == (
        set(secret_settings) if is_same_server else set()
    )


DEFAULT_URL = "https://api.anthropic.com"


@pytest.mark.parametrize("key_source", [".env", "the profile"])
def test_base_url_mismatch_error_names_key_source(api, run_cli, tmp_path, key_source):
    if key_source == ".env":
        (tmp_path / ".env").write_text(f"ANTHROPIC_BASE_URL={URL_A}\nANTHROPIC_API_KEY={API_KEY}")
    else:
        save_profile(tmp_path, "default", API_KEY, base_url=URL_A)
    variables = {"ANTHROPIC_CONFIG_DIR": None if key_source == ".env" else str(tmp_path)}
    process = run_cli("hi", env_file=tmp_path / ".env", ANTHROPIC_API_KEY=None, **variables)
    assert (process.returncode, api.requests) == (2, [])
    assert f"key in {key_source} is withheld. Set ANTHROPIC_API_KEY in the shell" in process.stderr


# In the order that the SDK prefers them.
CREDENTIAL_TYPES = ["API_KEY", "AUTH_TOKEN", "PROFILE", "IDENTITY_TOKEN_FILE", "IDENTITY_TOKEN"]
# (shell's base URL, file's base URL): (base URL used, credential sources in order of precedence).
EXPECTED_PRECEDENCE = {
    (None, None): (DEFAULT_URL, ["shell", "file"]),
    (None, URL_A): (URL_A, ["file", "shell"]),
    (URL_A, None): (URL_A, ["shell", "file"]),
    (URL_A, URL_A): (URL_A, ["shell", "file"]),
    (URL_A, URL_B): (URL_A, ["shell"]),
}


@pytest.mark.parametrize("urls", EXPECTED_PRECEDENCE, ids=str)
def test_create_client_follows_precedence_for_every_combination(resolve_credentials, urls):
    expected_url, order = EXPECTED_PRECEDENCE[urls]
    subsets = [
        credential_types
        for size in range(len(CREDENTIAL_TYPES) + 1)
        for credential_types in itertools.combinations(CREDENTIAL_TYPES, size)
    ]
    for shell_types, file_types in itertools.product(subsets, repeat=2):
        types_by_source = {"shell": shell_types, "file": file_types}
        candidates = [
            (expected_url, f"{name}-{types_by_source[name][0]}")
            for name in order
            if types_by_source[name]
        ]
        actual = resolve_credentials(
            make_settings("shell", urls[0], shell_types), make_settings("file", urls[1], file_types)
        )
        assert actual == (candidates[0] if candidates else "No API key"), types_by_source


def test_credential_is_never_sent_to_another_base_url(resolve_credentials):
    urls = st.sampled_from([None, " ", URL_A, f" {URL_A}/ ", URL_B, f"{URL_B}/"])
    sources = st.tuples(
        urls,
        st.lists(st.sampled_from(CREDENTIAL_TYPES)),
        st.lists(st.sampled_from(CREDENTIAL_TYPES)),
    )

    @seed(1)
    @settings(max_examples=100, deadline=None, database=None)
    @given(st.fixed_dictionaries({"shell": sources, "file": sources}))
    def check_settings(source_specs):
        settings_by_source = {
            name: dict.fromkeys(blank_types, " ") | make_settings(name, url, credential_types)
            for name, (url, credential_types, blank_types) in source_specs.items()
        }
        url_by_source = {
            name: (url or "").strip(" /") for name, (url, _, _) in source_specs.items()
        }
        expected_url = url_by_source["shell"] or url_by_source["file"] or DEFAULT_URL
        allowed_sources = [
            name
            for name in source_specs
            if source_specs[name][1] and url_by_source[name] in ("", expected_url)
        ]
        has_credential_line = settings_by_source["file"].keys() & CREDENTIAL_TYPES
        if url_by_source["file"] and not url_by_source["shell"] and has_credential_line:
            allowed_sources = [name for name in allowed_sources if name == "file"]
        actual = resolve_credentials(**settings_by_source)
        if allowed_sources:
            assert actual[0] == expected_url and actual[1].partition("-")[0] in allowed_sources
        else:
            assert actual == "No API key"

    check_settings()


def test_profile_base_url_is_overridden_only_by_shell(resolve_credentials, profile_directory):
    save_profile(profile_directory, "default", "token", base_url=URL_A)
    assert (
        resolve_credentials({}, {})
        == resolve_credentials({}, {"BASE_URL": URL_A})
        == (URL_A, "token")
    )
    assert resolve_credentials({}, {"BASE_URL": URL_B}) == "No API key"
    assert resolve_credentials({"PROFILE": "default"}, {"BASE_URL": URL_B}) == "No API key"
    assert resolve_credentials({"PROFILE": "default", "BASE_URL": URL_B}, {}) == (URL_B, "token")


def test_env_file_is_read_only_from_script_directory(api, program, tmp_path):
    (tmp_path / ".env").write_text("ANTHROPIC_MODEL=elsewhere")
    api.script += [make_answer("Hi")] * 3
    program.run_script("hi", cwd=tmp_path)
    (program.directory / ".env").write_text("ANTHROPIC_MODEL=beside")
    program.run_script("hi", cwd=tmp_path)
    program.run_python("-c", "import agent; agent.main()", "hi")  # As the installed command does.
    assert [request["model"] for request in api.requests] == [
        "claude-opus-5-6",
        "beside",
        "claude-opus-5-6",
    ]


MODULE_LEVEL_SOURCE = """
import os
from agent import run_agent  # As a tool that is another agent would.
DB, KEY = os.getenv("SHOP_DB", "live.db"), os.environ["ANTHROPIC_API_KEY"]
LOG = open("log", "a")  # Never closed, so it is flushed only at interpreter shutdown.
LOG.write("ran")
FUNCTIONS["get_refund_policy"] = lambda: DB
"""


@pytest.mark.parametrize("shell, expected", [(None, "test.db"), ("shell.db", "shell.db")])
def test_tools_module_is_imported_once_after_settings(api, program, shell, expected):
    (program.directory / ".env").write_text(f"SHOP_DB=test.db\nANTHROPIC_API_KEY={API_KEY}")
    program.extend_tools(MODULE_LEVEL_SOURCE)
    api.script += [make_tool_response(make_tool_use("get_refund_policy")), echo_tool_result]
    assert program.run_script("hi", SHOP_DB=shell, ANTHROPIC_API_KEY=None).stdout == f"{expected}\n"
    assert (program.directory / "log").read_text() == "ran"


@pytest.mark.parametrize("broken_code", ["int('seven')", "def broken(:", "import not_installed"])
def test_tools_import_error_prints_traceback(api, program, broken_code):
    program.extend_tools(broken_code)
    with program.start("hi") as process:
        _, stderr = process.communicate("")
    assert (process.returncode, api.requests) == (1, [])
    assert "Traceback" in stderr and 'tools.py", line' in stderr and broken_code in stderr


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_non_utf8_env_file_exits_2(run_cli, tmp_path, encoding):
    (tmp_path / ".env").write_text(f"# año\nANTHROPIC_API_KEY={API_KEY}\n", encoding)
    process = run_cli("hi", env_file=tmp_path / ".env")
    assert process.returncode == 2 and ".env as UTF-8" in process.stderr


ECHOING_RESPONSES = {
    "403": lambda text: make_api_error(403, text),
    "error with status 200": lambda text: RawResponse(json.dumps({"error": text})),
    "HTML page": lambda text: RawResponse(text, 200, "text/html"),
}


@pytest.mark.parametrize("make_echo", ECHOING_RESPONSES.values(), ids=ECHOING_RESPONSES)
@pytest.mark.parametrize("variable", ["API_KEY", "AUTH_TOKEN", "CONFIG_DIR"])
def test_echoed_credential_is_redacted_before_truncation(
    api, run_cli, tmp_path, variable, make_echo
):
    save_profile(tmp_path, "default", API_KEY)
    value = str(tmp_path) if variable == "CONFIG_DIR" else API_KEY
    api.script.append(make_echo(f"bad key {API_KEY * 99}"))
    process = run_cli("-q", "hi", **{"ANTHROPIC_API_KEY": None, f"ANTHROPIC_{variable}": value})
    assert api.authorization_headers == [f"Bearer {API_KEY}"]
    assert "bad key [redacted]" in process.stderr and "..." in process.stderr
    assert API_KEY[:2] not in process.stderr


@pytest.mark.parametrize("make_echo", ECHOING_RESPONSES.values(), ids=ECHOING_RESPONSES)
@pytest.mark.parametrize("header_name", ["x-api-key", "X-Api-Key"])
@pytest.mark.parametrize("key", ["gateway-secret", f"{API_KEY}-gateway", API_KEY[:10]])
def test_echoed_x_api_key_header_is_redacted(api, run_cli, key, header_name, make_echo):
    api.script.append(make_echo(f"bad keys <{key}> <{API_KEY}>"))
    process = run_cli("-q", "hi", ANTHROPIC_CUSTOM_HEADERS=f"{header_name}: {key}")
    assert api.request_headers[0]["x-api-key"] == key
    assert "bad keys <[redacted]> <[redacted]>" in process.stderr


@pytest.mark.parametrize(
    "padding",
    ["", "x" * 440, "x" * 7_950, " " * 7_950],
    ids=["none", "to the printed length", "to the stored length", "whitespace"],
)
def test_truncated_malformed_response_prints_no_partial_key(api, run_cli, padding):
    key = "sk-" + "Z" * 105
    api.script.append(RawResponse(padding + key * 10_000, 200, "text/html"))
    stderr = run_cli("-q", "hi", ANTHROPIC_API_KEY=key).stderr
    assert "malformed" in stderr and "sk-" not in stderr and "Z" not in stderr


def test_placeholder_key_is_not_redacted(api, run_cli):
    api.script.append(make_api_error(404, "try ollama pull"))
    assert "try ollama pull" in run_cli("hi", ANTHROPIC_API_KEY="ollama").stderr


def test_echoed_identity_token_is_redacted(api, run_cli):
    api.strict = False  # The token exchange is not a Messages request.
    api.script.append(RawResponse(json.dumps({"error_description": f"bad {API_KEY}"}), 400))
    variables = {"ANTHROPIC_API_KEY": None, "ANTHROPIC_IDENTITY_TOKEN": API_KEY, **FEDERATION_IDS}
    assert "bad [redacted]" in run_cli("hi", **variables).stderr


@pytest.mark.parametrize("variable", ["ANTHROPIC_IDENTITY_TOKEN", "ANTHROPIC_IDENTITY_TOKEN_FILE"])
def test_env_file_federation_withholds_shell_key(api, run_cli, tmp_path, variable):
    (token_file := tmp_path / "token").write_text("identity")
    token = token_file.as_posix() if variable.endswith("FILE") else "identity"
    lines = {"ANTHROPIC_BASE_URL": api.url, variable: token, **FEDERATION_IDS}
    (tmp_path / ".env").write_text("\n".join(map("=".join, lines.items())))
    api.strict = False  # The token exchange is not a Messages request.
    api.script += [RawResponse('{"access_token": "access", "expires_in": 3600}'), make_answer("Hi")]
    assert run_cli("hi", env_file=tmp_path / ".env", ANTHROPIC_BASE_URL=None).stdout == "Hi\n"
    assert api.requests[0]["assertion"] == "identity"
    assert api.authorization_headers == [None, "Bearer access"]


@pytest.mark.parametrize(
    "file_content, has_shell_url, expected",
    [
        ("ANTHROPIC_API_KEY=file-key", False, None),
        ("GATEWAY_KEY=\nANTHROPIC_API_KEY=${GATEWAY_KEY}", False, None),
        ("ANTHROPIC_API_KEY=file-key\nANTHROPIC_CUSTOM_HEADERS=x-key: file", False, "file"),
        (
            "ANTHROPIC_API_KEY=file-key\nANTHROPIC_CUSTOM_HEADERS=${ANTHROPIC_CUSTOM_HEADERS}",
            False,
            None,
        ),
        ("", False, "shell"),
        ("ANTHROPIC_API_KEY=file-key\nANTHROPIC_CUSTOM_HEADERS=x-key: file", True, "shell"),
    ],
)
def test_shell_headers_are_withheld_with_shell_credential(
    api, load_environment, file_content, has_shell_url, expected
):
    load_environment(
        f"GATEWAY_URL=\nANTHROPIC_BASE_URL=${{GATEWAY_URL}}\n{file_content}",
        ANTHROPIC_BASE_URL=api.url if has_shell_url else None,
        ANTHROPIC_CUSTOM_HEADERS="x-key: shell",
        GATEWAY_URL=api.url,
        GATEWAY_KEY="file-key",
    )
    (headers,) = api.request_headers
    assert headers["x-key"] == expected
    assert headers["authorization"] == f"Bearer {API_KEY if expected == 'shell' else 'file-key'}"


@pytest.fixture
def load_environment(api, run_cli, tmp_path):
    """Return a function that runs the command with a .env and returns the tools' environment."""

    def run_with_env_file(content, **variables):
        environment = {}
        (tmp_path / ".env").write_bytes(content.encode())
        api.script.append(lambda request: environment.update(os.environ) or make_answer("Hi"))
        process = run_cli("-q", "hi", env_file=tmp_path / ".env", **variables)
        assert (process.returncode, process.stderr) == (0, "")
        return environment

    return run_with_env_file


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "line",
    [
        'ANTHROPIC_MODEL="hunter2',
        "ANTHROPIC_MODEL='hunter2' trailing",
        "ANTHROPIC_MODEL: hunter2",
        "ANTHROPIC_MODEL:hunter2",
        "ANTHROPIC_BASE_URL:http://127.0.0.1:1/?a=hunter2",
        "set ANTHROPIC_MODEL=hunter2",
        '$env:ANTHROPIC_MODEL="hunter2"',
        '$Env:ANTHROPIC_MODEL = "hunter2"',
        '"ANTHROPIC_MODEL"=hunter2',
        "=hunter2",
    ],
)
def test_invalid_env_file_line_exits_2_with_line_number(api, run_cli, tmp_path, line, newline):
    env_file = tmp_path / ".env"
    env_file.write_text(f"# A comment\nA='one\ntwo'\n\n \n  {line}\nB=1\n", newline=newline)
    process = run_cli("hi", env_file=env_file)
    assert (process.returncode, api.requests) == (2, [])
    assert f"line 6 of {env_file}" in process.stderr
    assert "hunter2" not in process.stderr.replace(str(env_file), "")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_valid_env_file_syntax_loads(load_environment, newline):
    lines = ["\ufeff# A comment", "", "export ONE=1  # A note", "TWO = 'a # b'", 'THREE="a', 'b"']
    lines += ["BARE", "app.log-level=$5", r'FOUR="a\nb"', "  # Indented"]
    expected = {"ONE": "1", "TWO": "a # b", "THREE": "a\nb", "app.log-level": "$5", "FOUR": "a\nb"}
    assert load_environment(newline.join(lines)).items() >= expected.items()


def test_env_directory_is_ignored(api, run_cli, tmp_path):
    (tmp_path / ".env").mkdir()
    api.script.append(make_answer("Hi"))
    assert run_cli("hi", env_file=tmp_path / ".env").stdout == "Hi\n"


@pytest.mark.parametrize(
    "file_stage, shell_stage, expected",
    [
        ("STAGE=prod", "test", "db-test"),
        ("STAGE=prod", None, "db-prod"),
        ("STAGE=prod", "", "db-prod"),
        ("STAGE=prod", " ", "db- "),
        ("STAGE=", "test", "db-test"),
        ("STAGE=", None, "db-"),
        ("", "test", "db-test"),
        ("", "", "db-"),
        ("", None, "db-dev"),
    ],
)
def test_expansion_prefers_non_empty_shell_value(
    load_environment, file_stage, shell_stage, expected
):
    content = file_stage + "\nSHOP_DB=db-${STAGE:-dev}\nSHOP_PATH=/${SHOP_DB}"
    environment = load_environment(content, STAGE=shell_stage)
    assert (environment["SHOP_DB"], environment["SHOP_PATH"]) == (expected, f"/{expected}")


def test_expansion_uses_file_key_for_file_base_url(api, load_environment):
    content = "ANTHROPIC_API_KEY=file-key\nANTHROPIC_CUSTOM_HEADERS=x-key: ${ANTHROPIC_API_KEY}\n"
    environment = load_environment(
        f"{content}ANTHROPIC_BASE_URL={api.url}", ANTHROPIC_BASE_URL=None
    )
    assert environment["ANTHROPIC_CUSTOM_HEADERS"] == "x-key: file-key"


def test_expansion_prefers_shell_anthropic_settings(load_environment):
    content = "ANTHROPIC_API_KEY=file-key\nANTHROPIC_MODEL=file\n"
    content += "COPY=${ANTHROPIC_API_KEY} ${ANTHROPIC_MODEL}"
    assert load_environment(content, ANTHROPIC_MODEL="shell")["COPY"] == f"{API_KEY} shell"


@pytest.mark.parametrize("has_default", [False, True])
@pytest.mark.parametrize("shell_key", [None, API_KEY])
@pytest.mark.parametrize("suffix", ["", " "])
def test_base_url_reference_without_different_default_keeps_env_file_settings(
    api, load_environment, has_default, shell_key, suffix
):
    default = f":-{api.url}" if has_default else ""
    load_environment(
        f"ANTHROPIC_BASE_URL=${{ANTHROPIC_BASE_URL{default}}}\n"
        "ANTHROPIC_API_KEY=file-key\nANTHROPIC_CUSTOM_HEADERS=x-key: file",
        ANTHROPIC_BASE_URL=api.url + suffix,
        ANTHROPIC_API_KEY=shell_key,
    )
    (headers,) = api.request_headers
    expected_authorization = f"Bearer {shell_key or 'file-key'}"
    assert (headers["authorization"], headers["x-key"]) == (expected_authorization, "file")


@pytest.mark.parametrize("shell_value", [None, ""])
def test_reference_uses_default_without_shell_value(api, load_environment, shell_value):
    load_environment(
        f"ANTHROPIC_BASE_URL=${{ANTHROPIC_BASE_URL:-{api.url}}}\n"
        "ANTHROPIC_API_KEY=${ANTHROPIC_API_KEY:-fallback}",
        ANTHROPIC_BASE_URL=shell_value,
        ANTHROPIC_API_KEY=shell_value,
    )
    assert api.authorization_headers == ["Bearer fallback"]


@pytest.mark.parametrize("default", ["", ":-fallback"])
@pytest.mark.parametrize("credential_type", CREDENTIAL_TYPES)
def test_reference_to_shell_credential_is_rejected(resolve_credentials, credential_type, default):
    shell = make_settings("shell", None, CREDENTIAL_TYPES)
    file = {"BASE_URL": URL_A, credential_type: f"${{ANTHROPIC_{credential_type}{default}}}"}
    assert resolve_credentials(shell, file) == "No API key"


@pytest.mark.parametrize(
    "file_content, expected_key",
    [
        (f"ANTHROPIC_API_KEY={API_KEY}", API_KEY),
        ("ANTHROPIC_AUTH_TOKEN=shell-token", "shell-token"),
        ("ANTHROPIC_API_KEY=file-key\nANTHROPIC_AUTH_TOKEN=${ANTHROPIC_AUTH_TOKEN}", "file-key"),
    ],
)
def test_own_credential_withholds_shell_headers(api, load_environment, file_content, expected_key):
    load_environment(
        f"ANTHROPIC_BASE_URL={api.url}\n{file_content}",
        ANTHROPIC_BASE_URL=None,
        ANTHROPIC_AUTH_TOKEN="shell-token",
        ANTHROPIC_CUSTOM_HEADERS="x-key: shell",
    )
    assert api.authorization_headers == [f"Bearer {expected_key}"]
    assert api.request_headers[0]["x-key"] is None


def test_profile_base_url_is_overridden_only_with_literal_profile_name(
    resolve_credentials, profile_directory
):
    save_profile(profile_directory, "work", "token", base_url=URL_A)
    shell, file = {"PROFILE": "work"}, {"BASE_URL": URL_B}
    assert resolve_credentials(shell, file | {"PROFILE": "${ANTHROPIC_PROFILE}"}) == "No API key"
    assert resolve_credentials(shell, file | {"PROFILE": "work"}) == (URL_B, "token")


@pytest.mark.parametrize(
    "name, content, expected",
    [
        ("STAGE", "SHOP_DB=db-${STAGE:-dev}", "db-"),
        ("STAGE", "STAGE=${STAGE:-dev}\nSHOP_DB=db-${STAGE}", "db-dev"),
        ("ANTHROPIC_STAGE", "SHOP_DB=db-${ANTHROPIC_STAGE:-dev}", "db-dev"),
    ],
)
def test_empty_shell_variable_selects_default_only_if_assigned_or_prefixed(
    load_environment, name, content, expected
):
    assert load_environment(content, **{name: ""})["SHOP_DB"] == expected


@pytest.mark.parametrize("value", [" | ", "\t", "-----BEGIN KEY-----\nAb\n-----END KEY-----\n"])
def test_whitespace_is_stripped_only_from_anthropic_settings(load_environment, value):
    content = f'FROM_FILE="{value}"\nFROM_SHELL=file\nANTHROPIC_MODEL=" file-model\t"'
    environment = load_environment(content, FROM_SHELL=value)
    assert environment["FROM_FILE"] == environment["FROM_SHELL"] == value
    assert environment["ANTHROPIC_MODEL"] == "file-model"


def test_empty_value_is_unset_only_if_env_file_names_it(load_environment):
    environment = load_environment("SHOP_DB=", CUDA_VISIBLE_DEVICES="")
    assert "SHOP_DB" not in environment and environment["CUDA_VISIBLE_DEVICES"] == ""


def test_dotenv_disabled_variable_skips_env_file(api, load_environment):
    content = f"ANTHROPIC_BASE_URL={URL_A}\nSHOP_DB=test.db"
    assert "SHOP_DB" not in load_environment(content, PYTHON_DOTENV_DISABLED="1")


@requires_posix
def test_fifo_env_file_is_read_once(api, program):
    os.mkfifo(env_file := program.directory / ".env")
    threading.Thread(
        target=env_file.write_text, args=["ANTHROPIC_MODEL=file-model"], daemon=True
    ).start()
    api.script.append(make_answer("Hi"))
    assert program.run_script("hi").stdout == "Hi\n" and api.requests[0]["model"] == "file-model"
