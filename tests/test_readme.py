"""The README's examples, transcript and limits, checked against the code."""

import ast
import re
import shlex
import symtable
from typing import get_args

import anthropic
import httpx2
import pytest
from fake_api import (
    echo_tool_result,
    get_blocks,
    make_answer,
    make_api_error,
    make_response,
    make_text_block,
    make_thinking_block,
    make_tool_response,
    make_tool_use,
)
from helpers import API_KEY, ROOT, SECRET, approve_all, make_raiser

import agent
import tools

README = (ROOT / "README.md").read_text()
# Unpacking fails when a snippet is added, until it has a test too.
LOOP_SNIPPET, ADD_TOOL_SNIPPET, SUB_AGENT_SNIPPET, PER_USER_SNIPPET = re.findall(
    r"```python\n(.*?)```", README, re.DOTALL
)


def find_inline_code(prefix_pattern):
    (code,) = re.findall(rf"`({prefix_pattern}[^`]*)`", README)
    return code


def test_transcript_matches_cli_output(api, run_cli):
    """The responses are replayed from the transcript, and the output must equal it."""
    command_line, displayed = re.search(
        r"```console\n\$ (.*?)\n(.*?)```", README, re.DOTALL
    ).groups()
    name, arguments = re.search(r"call (\w+) (.*)", displayed).groups()
    contents = (
        make_tool_use(name, **ast.literal_eval(arguments)),
        make_text_block(displayed.splitlines()[-1]),
    )
    iterations = re.findall(r"round \d: (\w+) \(tokens: (\d+) in, 0 cached, (\d+) out", displayed)
    for (reason, input_tokens, output_tokens), block in zip(iterations, contents, strict=True):
        usage = {"input_tokens": int(input_tokens), "output_tokens": int(output_tokens)}
        api.script.append(make_response(reason, block, usage=usage))
    process = run_cli(*shlex.split(command_line)[2:])
    assert process.stderr + process.stdout == displayed


@pytest.fixture
def run_snippet(api, monkeypatch, tmp_path):
    """Return a function that runs a snippet in an empty directory and returns its globals."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_API_KEY", API_KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
    return lambda snippet: exec(snippet, names := {}) or names


def test_minimal_loop_runs_and_run_agent_resumes_its_history(
    api, run_snippet, conversation, capsys
):
    api.script += [
        make_tool_response(
            make_thinking_block(),
            make_text_block("Hm."),
            make_tool_use("calculate", expression="347*89"),
        ),
        echo_tool_result,
    ]
    history = run_snippet(LOOP_SNIPPET)["messages"]
    assert capsys.readouterr().out == "30883\n"
    api.script += [
        make_tool_response(make_tool_use("calculate", expression="30883+17")),
        echo_tool_result,
    ]
    assert agent.run_agent("Plus 17?", history) == "30900"
    assert [
        result["content"]
        for result in get_blocks(*conversation.sent_messages, block_type="tool_result")
    ] == ["30883", "30900"]


def test_minimal_loop_raises_at_iteration_limit(api, run_snippet, capsys):
    api.script += [
        make_tool_response(make_text_block("Hm."), make_tool_use("get_refund_policy"))
        for _ in range(11)
    ]
    with pytest.raises(RuntimeError, match="10 requests"):
        run_snippet(LOOP_SNIPPET)
    assert (len(api.requests), capsys.readouterr().out) == (10, "")


@pytest.mark.parametrize(
    "stop_reason",
    [*sorted(set(get_args(anthropic.types.StopReason)) - {"end_turn", "tool_use"}), "new"],
)
def test_minimal_loop_raises_for_other_stop_reasons(api, run_snippet, capsys, stop_reason):
    api.script.append(make_response(stop_reason, make_text_block("Refund 50")))
    with pytest.raises(RuntimeError, match=stop_reason):
        run_snippet(LOOP_SNIPPET)
    assert (len(api.requests), capsys.readouterr().out) == (1, "")


def test_minimal_loop_ignores_env_file(api, program):
    (program.directory / ".env").write_text("ANTHROPIC_CUSTOM_HEADERS=x-key: file")
    assert not any("load_dotenv" in code for code in re.findall(r"(?s)```.*?```", README))
    api.script.append(make_answer("30883"))
    assert program.run_python("-c", LOOP_SNIPPET).stdout == "30883\n"
    assert api.authorization_headers == [f"Bearer {API_KEY}"]
    assert "x-key" not in api.request_headers[0]


@pytest.mark.parametrize("is_appended", [False, True])
def test_add_tool_example_runs(api, program, run_snippet, capsys, is_appended):
    program.run_python(*shlex.split(find_inline_code("python -c"))[1:], cwd=".")
    api.script += [make_tool_response(make_tool_use("get_stock", product="Lamp")), echo_tool_result]
    snippet = f"{ADD_TOOL_SNIPPET}{find_inline_code('print')}"
    if is_appended:
        program.extend_tools(re.sub("from tools .*", "", snippet))
        output = program.run_script("Lamps?", cwd=".").stdout
    else:
        run_snippet(f"{snippet}\nimport agent; print(agent.run_agent('Lamps?'))")
        output = capsys.readouterr().out
    assert output == '{"desk lamp": 7}\n' * 2


def test_tools_module_runs_without_samples(api, program):
    begin_marker, end_marker = find_inline_code("BEGIN SAMPLES"), find_inline_code("END SAMPLES")
    tools_path = program.directory / "tools.py"
    section_pattern = rf"# ---- {begin_marker}.*?# ---- {end_marker}"
    remaining_source, section_count = re.subn(
        section_pattern, "", tools_path.read_text(), flags=re.DOTALL
    )
    assert section_count == 2 and not re.search(
        "(?i)orders|refund|weather|calcul|decimal", remaining_source
    )
    tools_path.write_text(remaining_source)
    program.extend_tools(
        re.sub("from tools .*", "", ADD_TOOL_SNIPPET) + "NEEDS_APPROVAL.add('get_stock')"
    )
    program.run_python(*shlex.split(find_inline_code("python -c"))[1:])
    api.script += [make_tool_response(make_tool_use("get_stock", product="Lamp")), echo_tool_result]
    code = "import agent; print(agent.run_agent('Lamps?', approve=lambda *call: True))"
    assert program.run_python("-c", code).stdout == '{"desk lamp": 7}\n'
    assert [tool["name"] for tool in api.requests[0]["tools"]] == ["get_stock"]


# Names that a user's code may define, and that tools.py must therefore not depend on.
APPENDED_NAMES = ["add", "sub", "mul", "truediv", "fullmatch", "unwrap", "inspect", "logger"]


def test_appended_names_do_not_collide_with_tools_module(api, program):
    source = (program.directory / "tools.py").read_text()
    symbols = symtable.symtable(source, "tools.py", "exec").get_symbols()
    defined = {symbol.get_name() for symbol in symbols if symbol.is_assigned()}
    public_names = {"SCHEMAS", "FUNCTIONS", "NEEDS_APPROVAL", "PARALLEL_SAFE", "run_tool", "ORDERS"}
    assert {name for name in defined if name[0].isalpha()} == {*public_names, *tools.FUNCTIONS}
    program.extend_tools(" = ".join([*APPENDED_NAMES, "None"]))
    calls = [
        make_tool_use("calculate", expression="sqrt(4)^3 + 6*7 - 8/2"),
        make_tool_use("get_weather", city="bogota"),
        make_tool_use("get_order", order_id=1025),
    ]
    api.script += [make_tool_response(*calls), make_answer("Done")]
    program.run_script("hi")
    results = [block["content"] for block in api.requests[-1]["messages"][-1]["content"]]
    assert results == [tools.run_tool(call["name"], call["input"]) for call in calls]


def test_sub_agent_example_runs(api, run_snippet, capsys):
    tool_responses = (
        make_tool_response(make_tool_use("delegate", task="347*89")),
        make_tool_response(make_tool_use("calculate", expression="347*89")),
    )
    api.script += [*tool_responses, echo_tool_result, echo_tool_result]
    run_snippet(
        SUB_AGENT_SNIPPET.replace("import MODEL, run_agent", "import run_agent; MODEL = 'mine'")
    )
    assert capsys.readouterr().out == "30883\n"
    parent_request, child_request, *_ = api.requests
    assert (
        parent_request["model"] == child_request["model"] == "mine"
        and child_request["tools"] == tools.SCHEMAS
    )
    assert [tool["name"] for tool in parent_request["tools"]] == ["delegate"]
    assert (parent_request["max_tokens"], child_request["output_config"]) == (
        4000,
        {"effort": "low"},
    )


def test_per_user_example_saves_failed_and_concurrent_turns(api, run_snippet):
    ask = run_snippet(PER_USER_SNIPPET)["ask"]

    def run_overlapping_question(request):
        with pytest.raises(anthropic.BadRequestError):
            ask("a", "Refund 1024", approve=approve_all)
        return make_answer("Slow")

    api.script += [
        run_overlapping_question,
        make_tool_response(make_tool_use("issue_refund", order_id=1024)),
        make_api_error(400),
    ]
    api.script += [make_answer("B"), make_answer("A")]
    assert (ask("a", "First"), ask("b", "Hello")) == ("Slow", "B")
    assert len(api.requests[-1]["messages"]) == 1
    assert ask("a", "Was it paid?") == "A"
    assert all(
        substring in str(api.requests[-1]) for substring in ("Refunded 50000", "First", "Slow")
    )


def test_explicit_timeout_lifts_max_tokens_limit(conversation):
    with pytest.raises(ValueError, match="Streaming is required"):
        conversation.run_turn(max_tokens=32_000)
    assert conversation.run_turn(make_answer("Long"), max_tokens=32_000, timeout=1800) == "Long"
    conversation.client = conversation.client.with_options(timeout=1800)
    assert conversation.run_turn(make_answer("Long"), max_tokens=32_000) == "Long"


def test_documented_names_and_limits_match_code():
    function_cells = re.findall(r"\| (`[\w`, ]+`) \|$", README, re.MULTILINE)
    assert len(function_cells) >= 8
    assert all(
        callable(getattr(agent, name)) for name in re.findall(r"\w+", " ".join(function_cells))
    )
    for name in ("MAX_CHARS", "MAX_RESULT_CHARS"):
        assert f"{getattr(agent, name):,} characters (`{name}`)" in README
    assert f"default `{agent.MODEL}`" in README
    assert f"idle for {agent.STDIN_TIMEOUT_SECONDS} seconds" in README
    assert f"`max_iterations={agent.MAX_ITERATIONS}`" in README


def test_library_section_runs_inside_package(api, program):
    (package := program.directory / "mine").mkdir()
    (program.directory / "tools.py").rename(package / "tools.py")
    library_source = (program.directory / "agent.py").read_text().split("# ---- Command line")[0]
    library_source = library_source.replace(
        find_inline_code("import tools"), find_inline_code(r"from \. import")
    )
    (package / "agent.py").write_text(library_source)
    api.script += [
        make_tool_response(make_tool_use("calculate", expression="6*7")),
        echo_tool_result,
    ]
    code = "from mine.agent import run_agent; print(run_agent('hi'))"
    assert program.run_python("-c", code).stdout == "42\n"


def test_demo_builds_answer_from_tool_results(api, program):
    """The demo also needs no test package, and does not use the user's base URL or key."""
    code = (
        "import runpy, sys, tools; sys.modules.update(pytest=None, hypothesis=None);"
        f"tools.ORDERS[1024]['amount'] = 777; sys.path.append({str(ROOT / 'tests')!r});"
        f"runpy.run_path({str(ROOT / 'tests' / 'demo.py')!r}, run_name='__main__')"
    )
    lines = program.run_python("-c", code).stdout.splitlines()
    assert "scripted" in lines[0]
    assert lines[-1].startswith("Answer: Refund 777:")
    output = "\n".join(lines)
    ids = re.findall(r'"id": "(\w+)"', output)
    assert len(ids) == 3 and ids == re.findall(r'"tool_use_id": "(\w+)"', output)
    assert api.requests == []


def test_minimal_loop_neither_offers_nor_runs_tool_that_needs_approval(api, run_snippet):
    api.script.append(make_tool_response(make_tool_use("issue_refund", order_id=1024)))
    with pytest.raises(PermissionError, match="issue_refund"):
        run_snippet(LOOP_SNIPPET)
    offered_names = {schema["name"] for schema in api.requests[0]["tools"]}
    assert offered_names == tools.FUNCTIONS.keys() - {"issue_refund"}
    assert "refunded" not in tools.ORDERS[1024]


def test_add_tool_example_sends_sqlite_message(api, run_snippet):
    run_snippet(ADD_TOOL_SNIPPET)
    api.script += [make_tool_response(make_tool_use("get_stock", product="Lamp")), echo_tool_result]
    assert agent.run_agent("Lamps?") == "get_stock failed: no such table: stock"


def test_http_tool_error_example_sends_no_url(get_tool_result):
    request = httpx2.Request("POST", f"http://127.0.0.1/pay?api_key={SECRET}")  # It is never sent.
    names = {"ToolError": tools.ToolError, "response": httpx2.Response(402, request=request)}
    error = eval(find_inline_code(r"ToolError\("), names)
    assert get_tool_result(make_raiser(error)) == ("mine failed: HTTP 402", True)


def test_history_is_valid_only_if_sliced_at_turn_start(api, conversation):
    for _ in range(2):
        conversation.run_turn(
            make_tool_response(make_tool_use("get_refund_policy")), echo_tool_result
        )
    history = conversation.history
    conversation.history = eval(find_inline_code(r"history\["), {"history": history})
    with pytest.raises(anthropic.BadRequestError):
        conversation.run_turn()
    assert api.rejections.pop() == "unexpected tool_use_id in a tool_result block"
    conversation.history = history[-4:]
    conversation.assert_resumable(expected_results=[tools.get_refund_policy()])
