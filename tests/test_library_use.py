"""agent.py as a library: imported, copied in part, and shared between threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

from fake_api import echo_tool_result, make_tool_response, make_tool_use

import agent

CUSTOM_TOOLS_SOURCE = """
SCHEMAS = [{"name": "shout", "description": "Shout.", "input_schema": {"type": "object"}}]
NEEDS_APPROVAL = PARALLEL_SAFE = set()

def run_tool(name, arguments):
    return arguments["text"].upper()
"""


def test_library_section_runs_without_cli_section(api, program):
    agent_path = program.directory / "agent.py"
    library_source, _ = agent_path.read_text().split("# ---- Command line")
    assert "print(" not in library_source and "input(" not in library_source
    agent_path.write_text(library_source)
    (program.directory / "tools.py").write_text(CUSTOM_TOOLS_SOURCE)
    api.script += [make_tool_response(make_tool_use("shout", text="hello")), echo_tool_result]
    code = "import sys; sys.modules['dotenv'] = None; import agent; print(agent.run_agent('hi'))"
    assert program.run_python("-c", code).stdout == "HELLO\n"


def test_custom_toolset_needs_no_tools_module(api, program):
    (program.directory / "tools.py").unlink()
    (program.directory / "mine.py").write_text(CUSTOM_TOOLS_SOURCE)
    api.script += [make_tool_response(make_tool_use("shout", text="hello")), echo_tool_result]
    code = "import agent, mine, sys; sys.modules['tools'] = None; "  # Not an installed one either.
    assert (
        program.run_python("-c", code + "print(agent.run_agent('hi', tools=mine))").stdout
        == "HELLO\n"
    )


def test_import_has_no_side_effects(program):
    (program.directory / ".env").write_text("FROM_THE_FILE=1")
    state = "(dict(os.environ), gc.get_freeze_count(), logging.root.handlers[:])"
    code = f"import gc, logging, os; before = {state}; import agent; print(before == {state})"
    process = program.run_python("-c", code)
    assert (process.stdout, process.stderr) == ("True\n", "")


def test_concurrent_conversations_share_one_client(api, client):
    barrier = threading.Barrier(50, timeout=30)

    def build_response(request):
        last_content = request["messages"][-1]["content"]
        if not isinstance(last_content, str):
            return echo_tool_result(request)
        barrier.wait()
        return make_tool_response(
            make_tool_use("calculate", expression=last_content),
            make_tool_use("calculate", expression=last_content),
        )

    def run_conversation(user_index):
        history, questions = [], [f"{user_index}*10+{turn_index}" for turn_index in range(2)]
        answers = [agent.run_agent(question, history, client=client) for question in questions]
        assert [message["content"] for message in history[::4]] == questions
        return answers

    api.script += [build_response] * 200
    with ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(run_conversation, range(50)))
    assert answers == [[str(user_index * 10), str(user_index * 10 + 1)] for user_index in range(50)]
