"""import_sdk_lazily: the command imports part of the SDK, with no effect on other code."""

import json

import pytest
from fake_api import (
    echo_tool_result,
    make_answer,
    make_api_error,
    make_tool_response,
    make_tool_use,
)

# Runs the command, and prints an expression's value as the process ends.
RUN_AND_PRINT_SOURCE = """
import atexit, runpy, sys
atexit.register(lambda: print({}))
runpy.run_path("agent.py", run_name="__main__")
"""
MODULE_COUNT_EXPRESSION = "sum(name.startswith('anthropic') for name in sys.modules)"


def test_help_flag_does_not_import_sdk(program):
    lines = program.run_python(
        "-c", RUN_AND_PRINT_SOURCE.format(MODULE_COUNT_EXPRESSION), "--help"
    ).stdout.splitlines()
    assert lines[0].startswith("usage:") and lines[-1] == "0"


def test_cli_imports_under_one_third_of_sdk(api, program):
    api.script += [
        make_tool_response(make_tool_use("calculate", expression="6*7")),
        echo_tool_result,
    ]
    output, loaded_count = program.run_python(
        "-c", RUN_AND_PRINT_SOURCE.format(MODULE_COUNT_EXPRESSION), "hi"
    ).stdout.split()
    total_count = program.run_python(
        "-c", f"import anthropic, sys; print({MODULE_COUNT_EXPRESSION})"
    ).stdout
    assert output == "42" and int(loaded_count) < int(total_count) / 3


def test_import_mode_and_filter_are_restored(api, program):
    api.script.append(make_answer("Hi"))
    setup_code = "import sys; sys.set_lazy_imports_filter(mine := lambda *_: True)"
    run_code = RUN_AND_PRINT_SOURCE.format(
        "sys.get_lazy_imports(), sys.get_lazy_imports_filter() is mine"
    )
    assert program.run_python("-c", setup_code + run_code, "hi").stdout == "Hi\nnormal True\n"


def test_run_agent_does_not_change_import_mode(api, program):
    api.script.append(make_answer("Hi"))
    code = "import gc, sys; del sys.set_lazy_imports, sys.set_lazy_imports_filter, gc.freeze;"
    assert (
        program.run_python("-c", code + "import agent; print(agent.run_agent('?'))").stdout
        == "Hi\n"
    )


def test_tools_module_imports_stay_eager_or_lazy(api, program):
    for name in ("eager", "deferred"):
        (program.directory / f"{name}.py").write_text(f"print({name!r})")
    program.extend_tools("import eager\nlazy import deferred")
    api.script.append(make_answer("Hi"))
    assert program.run_script("hi").stdout == "eager\nHi\n"


SDK_TOOL_SOURCE = """
import anthropic
import anthropic.types.beta.messages
from anthropic.types import Message

def batch():
    return [anthropic.types.beta.messages.BetaMessageBatch.__name__, Message.__name__]

FUNCTIONS["get_refund_policy"] = batch
"""


def test_tool_can_use_imported_sdk_submodules(api, program):
    program.extend_tools(SDK_TOOL_SOURCE)
    api.script += [make_tool_response(make_tool_use("get_refund_policy")), echo_tool_result]
    assert json.loads(program.run_script("hi").stdout) == ["BetaMessageBatch", "Message"]


def test_api_error_prints_type_and_hint(api, program):
    api.script.append(make_api_error(401))
    process = program.run_script("hi")
    assert process.returncode == 1
    assert "AuthenticationError" in process.stderr and "Check ANTHROPIC_API_KEY" in process.stderr


@pytest.mark.parametrize("packages", [["anthropic"], ["dotenv"], ["anthropic", "dotenv"]])
def test_missing_package_prints_install_hint(program, packages):
    code = f"import sys; sys.modules |= dict.fromkeys({packages}); import agent; agent.main()"
    process = program.run_python("-c", code, "hi")
    (line,) = process.stderr.splitlines()
    assert process.returncode == 2 and packages[0] in line and "pip install" in line


@pytest.mark.parametrize("statement", ["import agent; help(agent)", "from agent import *"])
def test_module_introspection_does_not_import_tools(program, statement):
    code = f"import sys; sys.modules['tools'] = None; {statement}"
    assert program.run_python("-c", code).returncode == 0


def test_concurrent_first_use_of_sdk_succeeds(api, program):
    api.script += [make_answer("Hi")] * 8
    code = "import agent; print(*agent.ThreadPoolExecutor(8).map(agent.run_agent, 'abcdefgh'))"
    assert program.run_python("-c", code).stdout.split() == ["Hi"] * 8
