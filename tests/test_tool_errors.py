"""run_tool_call: the model receives the message of a ToolError, and of no other exception."""

import ast
import configparser
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx2
import pydantic
import pytest
from anthropic.tools import ToolError
from fake_api import (
    echo_tool_result,
    get_blocks,
    make_answer,
    make_text_block,
    make_tool_response,
    make_tool_use,
)
from helpers import (
    DEFERRED_FUNCTIONS,
    SECRET,
    UNKNOWN_OUTCOME_TEXT,
    Account,
    make_raiser,
    make_toolset,
)

import tools


def post_webhook():
    request = httpx2.Request("POST", f"http://127.0.0.1/hooks/{SECRET}")  # It is never sent.
    httpx2.Response(404, request=request).raise_for_status()


def run_failing_command():
    subprocess.run([sys.executable, "-c", "exit(22)", "-u", f"ana:{SECRET}"], check=True)


def insert_with_sqlalchemy():
    sa = pytest.importorskip("sqlalchemy")
    with sa.create_engine("sqlite://").connect() as db:
        db.execute(sa.text("INSERT INTO users VALUES (:password)"), {"password": SECRET})


def query_sqlite():
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"SELECT {SECRET}")


def raise_while_handling_tool_error():
    try:
        raise ToolError("Handled.")
    except ToolError:
        float(SECRET)


FAILING_FUNCTIONS = {
    "HTTPStatusError": post_webhook,
    "CalledProcessError": run_failing_command,
    "OperationalError": insert_with_sqlalchemy,
    "OperationalError of sqlite3": query_sqlite,
    "MissingSectionHeaderError": lambda: configparser.ConfigParser().read_string(f"pw: {SECRET}"),
    "ValidationError": lambda: pydantic.create_model("Settings", port=(int, ...))(port=SECRET),
    "FileNotFoundError": lambda: open(f"missing/{SECRET}"),  # noqa: SIM115
    "KeyError": lambda: {}[SECRET],
    "ValueError": lambda: int(SECRET),
    "ValueError with a ToolError as context": raise_while_handling_tool_error,
    "ExceptionGroup": make_raiser(ExceptionGroup(SECRET, [ToolError(SECRET), OSError(SECRET)])),
}


@pytest.mark.parametrize("call_count", [1, 2], ids=["sequential", "parallel"])
@pytest.mark.parametrize("case", FAILING_FUNCTIONS)
def test_unexpected_exception_message_is_only_logged(
    api, conversation, add_tool, caplog, case, call_count
):
    add_tool("mine", FAILING_FUNCTIONS[case], parallel=True)
    response = make_tool_response(*(make_tool_use("mine") for _ in range(call_count)))
    trace_lines = []
    conversation.run_turn(response, make_answer("Done"), trace=trace_lines.append)
    results = get_blocks(*conversation.history, block_type="tool_result")
    expected = f"mine raised {case.split()[0]}. {UNKNOWN_OUTCOME_TEXT}"
    assert all(result["is_error"] for result in results)
    conversation.assert_resumable(expected_results=[expected] * call_count)
    assert SECRET not in str([api.requests, conversation.history, trace_lines])
    assert len(caplog.records) == call_count
    for record in caplog.records:
        assert (record.name, record.levelname) == ("agent", "ERROR")
        assert "mine" in record.getMessage() and "Raise ToolError" in record.getMessage()
        assert SECRET in str(record.exc_info[1])


@pytest.mark.parametrize(
    "error, expected",
    [
        (ToolError("See http://ana:pw@db/?a=1\n  Retry."), "See http://ana:pw@db/?a=1\n  Retry."),
        (ToolError(""), ""),
        (ToolError([make_text_block("No stock.")]), "No stock."),
        (type("OutOfStock", (ToolError,), {})("No stock."), "No stock."),
    ],
)
def test_tool_error_message_is_sent_unchanged_and_not_logged(
    get_tool_result, caplog, error, expected
):
    error.__cause__ = OSError(SECRET)
    with caplog.at_level("DEBUG", logger="agent"):
        assert get_tool_result(make_raiser(error)) == (f"mine failed: {expected}", True)
    assert caplog.records == []


@pytest.mark.parametrize("message", [OSError(SECRET), {"error": SECRET}], ids=["exception", "dict"])
def test_non_string_tool_error_logs_that_message_must_be_string(get_tool_result, caplog, message):
    def raise_tool_error():
        raise ToolError(message)

    output, is_error = get_tool_result(raise_tool_error)
    assert is_error and output.endswith(UNKNOWN_OUTCOME_TEXT) and SECRET not in output
    (log_line,) = caplog.messages
    assert "must be a string" in log_line and "had no effect" in log_line


def test_returned_exception_is_sent_as_its_str(get_tool_result):
    assert get_tool_result(lambda: OSError("No stock.")) == ('"No stock."', False)


@pytest.mark.parametrize(
    "call, expected",
    [
        (make_tool_use("no_such"), "Unknown tool 'no_such'. The tools are ['get_order'"),
        (make_tool_use("get_order"), "Missing arguments: ['order_id']"),
        (make_tool_use("get_order", order_id=7), "Order 7 not found."),
        (make_tool_use("calculate", expression="1/0"), "Division by zero"),
    ],
)
def test_correctable_mistake_is_sent_to_model(conversation, caplog, call, expected):
    output = conversation.run_turn(make_tool_response(call), echo_tool_result)
    assert output.startswith(f"{call['name']} failed: {expected}") and caplog.records == []


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize(
    "run_tool",
    [
        *DEFERRED_FUNCTIONS,
        *(lambda *_, value=value: value for value in (Account(), {"a": SECRET}, b"a", 7, None)),
    ],
)
def test_non_string_run_tool_output_is_unexpected_type_error(conversation, caplog, run_tool):
    output = conversation.run_turn(
        make_tool_response(make_tool_use("pay")),
        echo_tool_result,
        tools=make_toolset("pay", run_tool=run_tool),
    )
    assert output == f"pay raised TypeError. {UNKNOWN_OUTCOME_TEXT}"
    assert conversation.sent_messages[-1]["content"][0]["is_error"]
    assert "run_tool must return str" in caplog.text and SECRET not in caplog.text


def test_string_subclass_result_is_sent_as_its_str(get_tool_result):
    token = type("Token", (str,), {"__str__": lambda self: "***"})(SECRET)
    assert get_tool_result(lambda: token) == ("***", False)


def test_tools_module_exports_sdk_tool_error():
    assert tools.ToolError is ToolError


COMMAND_ARGUMENTS = ["agent.py", "-q", "hi"]
PROGRAM_ARGUMENTS = ["-c", "import agent; print(agent.run_agent('hi'))"]
each_entry_point = pytest.mark.parametrize(
    "arguments", [COMMAND_ARGUMENTS, PROGRAM_ARGUMENTS], ids=["command", "program"]
)
CONCURRENT_ERRORS_SOURCE = """
import sys
barrier = threading.Barrier(8, timeout=30)

def get_order_concurrently(order_id):
    is_cold = "anthropic.tools" not in sys.modules
    barrier.wait()
    assert is_cold
    return get_order(order_id)

FUNCTIONS["get_order"] = get_order_concurrently
"""


@each_entry_point
def test_eight_parallel_tool_errors_import_tool_error_concurrently(api, program, arguments):
    program.extend_tools(CONCURRENT_ERRORS_SOURCE)
    calls = [make_tool_use("get_order", order_id=order_id) for order_id in range(8)]
    api.script += [make_tool_response(*calls), make_answer("Done")]
    process = program.run_python(*arguments)
    assert (process.stdout, process.stderr) == ("Done\n", "")
    assert [result["content"] for result in api.requests[-1]["messages"][-1]["content"]] == [
        f"get_order failed: Order {order_id} not found. Ask the user to check the number."
        for order_id in range(8)
    ]


@each_entry_point
def test_successful_turn_does_not_import_tool_error(api, program, arguments):
    program.extend_tools("import atexit, sys; atexit.register(lambda: print([*sys.modules]))")
    api.script += [make_tool_response(make_tool_use("get_refund_policy")), make_answer("Done")]
    modules = ast.literal_eval(program.run_python(*arguments).stdout.splitlines()[-1])
    assert "anthropic" in modules and "anthropic.tools" not in modules


FAILING_TOOL_SOURCE = """
def raise_os_error(city):
    raise OSError(f"no station in {city}")

FUNCTIONS["get_weather"] = raise_os_error
"""
NESTED_AGENT_SOURCE = """
from agent import run_agent
FUNCTIONS["get_refund_policy"] = lambda: run_agent("Nested")
"""


@pytest.fixture
def get_error_log(api, program):
    """Return a function that runs a tool that raises, in a subprocess, and returns stderr."""

    def run_failing_tool(arguments, setup_code="", city="Lima"):
        program.extend_tools(FAILING_TOOL_SOURCE + setup_code)
        api.script += [make_tool_response(make_tool_use("get_weather", city=city))]
        api.script += [echo_tool_result] * 2
        program.argv[1:] = arguments
        with program.start(cwd=program.directory) as process:
            stdout, stderr = process.communicate("")
        assert stdout == f"get_weather raised OSError. {UNKNOWN_OUTCOME_TEXT}\n"
        return stderr

    return run_failing_tool


@each_entry_point
def test_traceback_is_printed_once_without_logging_setup(get_error_log, arguments):
    stderr = get_error_log(arguments)
    assert stderr.startswith("Error in get_weather. Raise ToolError if the model should see")
    assert stderr.count("Traceback") == 1 and "in raise_os_error" in stderr
    assert stderr.endswith("OSError: no station in Lima\n")


@pytest.mark.parametrize(
    "setup_code",
    ["", "logging.basicConfig()", NESTED_AGENT_SOURCE],
    ids=["default handler", "configured handler", "nested agent"],
)
def test_command_escapes_control_characters_in_traceback(api, get_error_log, setup_code):
    if setup_code == NESTED_AGENT_SOURCE:
        api.script.append(make_tool_response(make_tool_use("get_refund_policy")))
    stderr = get_error_log(COMMAND_ARGUMENTS, setup_code, city="\x1b[2J\r\u202e")
    assert stderr.endswith("OSError: no station in \\x1b[2J\\r\\u202e\n")


@each_entry_point
def test_logging_configuration_applies_to_traceback(program, get_error_log, arguments):
    setup_code = "logging.basicConfig(filename='log', format='%(levelname)s! %(message)s')"
    assert get_error_log(arguments, setup_code) == ""
    log = (program.directory / "log").read_text()
    assert log.startswith("ERROR! Error in get_weather.") and "no station in Lima" in log


@each_entry_point
def test_handler_on_agent_logger_redirects_traceback(program, get_error_log, arguments):
    setup_code = "logging.getLogger('agent').addHandler(logging.FileHandler('log'))"
    assert get_error_log(arguments, setup_code) == ""
    assert "no station in Lima" in (program.directory / "log").read_text()


@each_entry_point
@pytest.mark.parametrize("propagate", [True, False])
def test_traceback_reaches_root_handler_only_if_propagated(
    program, get_error_log, arguments, propagate
):
    setup_code = "logging.basicConfig(); logger = logging.getLogger('agent'); "
    setup_code += f"logger.addHandler(logging.FileHandler('log')); logger.propagate = {propagate}"
    assert ("no station in Lima" in get_error_log(arguments, setup_code)) == propagate
    assert "no station in Lima" in (program.directory / "log").read_text()


@each_entry_point
def test_critical_level_on_agent_logger_silences_traceback(get_error_log, arguments):
    assert get_error_log(arguments, "logging.getLogger('agent').setLevel('CRITICAL')") == ""
