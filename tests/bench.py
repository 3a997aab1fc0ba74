"""Benchmark run_agent against the SDK's tool runner on scripted workloads: python tests/bench.py

No model is involved, so the times are the loops' own. Needs a POSIX system, for CPU times.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import anthropic
from billing import (
    CHARS_PER_TOKEN,
    MIN_CACHED_TOKENS,
    compute_billed_tokens,
    compute_ideal_billed_tokens,
    make_turn_script,
)
from fake_api import (
    FakeAPI,
    isolate_environment,
    make_answer,
    make_text_block,
    make_tool_response,
    make_tool_use,
)

import agent
import tools

# Source code, so that the same runner is used in this process and in a subprocess.
RUNNER_SOURCE = f"""
import gc, sys, anthropic, tools

def run_runner(question, history=None, *, client, system={agent.SYSTEM!r}, **options):
    def wrap_tool(schema):
        return anthropic.beta_tool(lambda **args: tools.run_tool(schema["name"], args), **schema)

    messages = [*(history or []), {{"role": "user", "content": question}}]
    run = client.beta.messages.tool_runner(
        model={agent.MODEL!r}, max_tokens={agent.MAX_TOKENS}, system=system, thread=False,
        tools=[wrap_tool(schema) for schema in tools.SCHEMAS], messages=list(messages), **options,
    )
    if history is None:
        return run.until_done().content[0]
    for message in run:
        messages += filter(None, [message.to_param(), run.generate_tool_call_response()])
    history[:] = messages

if __name__ == "__main__":
    print(run_runner(sys.stdin.read(), client=anthropic.Anthropic()))
"""
PROGRAM_SOURCE = "import sys, agent; print(agent.run_agent(sys.stdin.read()))"
SLOW_WEATHER_SOURCE = "import time; FUNCTIONS['get_weather'] = lambda city: time.sleep(0.2)"


def compare_timings(title, unit, measure, loops, repeats=11):
    rows = [[measure(loop) for loop in loops] for _ in range(repeats)]
    agent_value, runner_value = map(median, zip(*rows, strict=True))
    print(
        f"{title}: {agent_value:,.0f} {unit}, runner {runner_value:,.0f}"
        f" ({runner_value / agent_value:.2f}x)"
    )


def make_cpu_timer(api, question, expression="6*7"):
    def measure_cpu_ms(loop):
        api.script[:] = [
            make_tool_response(make_tool_use("calculate", expression=expression)) for _ in range(2)
        ]
        api.script.append(make_answer("Done"))
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        loop(question)
        return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1000

    return measure_cpu_ms


def make_tool_timer(api):
    def measure_tools_ms(loop):
        """Return the time from the tool_use response to the request with its results."""
        times = []
        responses = (
            make_tool_response(*(make_tool_use("get_weather", city="Madrid") for _ in range(8))),
            make_answer("Done"),
        )
        api.script[:] = [
            lambda _, response=response: times.append(time.perf_counter()) or response
            for response in responses
        ]
        loop("Go")
        return (times[1] - times[0]) * 1000

    return measure_tools_ms


def compare_bills(api, loops, title, turn_count, iteration_count, *, is_chat=True, **options):
    """Print the simulated bills of `loops`: this loop, the runner, and the runner with caching."""
    min_cached_tokens = options.pop("min_cached_tokens", MIN_CACHED_TOKENS)
    requests_by_loop = []
    for loop in loops:
        api.requests.clear()
        history = []
        for index in range(turn_count):
            api.script[:] = make_turn_script(iteration_count)
            loop(f"Question {index}", history if is_chat else [], **options)
        requests_by_loop.append(list(api.requests))
    agent_bill, uncached_bill, cached_bill = (
        compute_billed_tokens(requests, min_cached_tokens) for requests in requests_by_loop
    )
    line = (
        f"Billed input, {title}, {turn_count} x {iteration_count} iterations: {agent_bill:,.0f},"
        f" runner {uncached_bill:,.0f} ({agent_bill / uncached_bill:.2f}),"
        f" with caching {cached_bill:,.0f} ({agent_bill / cached_bill:.2f})"
    )
    if is_chat:
        ideal = compute_ideal_billed_tokens(requests_by_loop[0], min_cached_tokens)
        line += f"; {agent_bill / ideal:.2f} of a cache that never misses"
    print(line)


def compare_all_bills(api, loops):
    compare = partial(compare_bills, api, loops)
    compare("one question", 1, 20)
    compare("one question, caching from 4,096 tokens", 1, 20, min_cached_tokens=4096)
    for iteration_count in range(1, 13):
        compare("chat", 10, iteration_count)
    long_system, short_system = ("x" * CHARS_PER_TOKEN * count for count in (5000, 500))
    compare("one question, 5,000-token system prompt", 1, 1, system=long_system)
    workloads = {
        "5,000-token system prompt": {"system": long_system},
        "500-token system prompt": {"system": short_system},
        "default system prompt, below the cache's minimum": {},
    }
    for description, options in workloads.items():
        for iteration_count in (1, 2):
            compare(f"independent, {description}", 50, iteration_count, is_chat=False, **options)


def measure_changing_system_bills(api, loop):
    """Print the simulated bills of 20 questions whose system prompt ends in changing text."""
    constant_block = make_text_block("x" * CHARS_PER_TOKEN * 5000)
    cached_block = constant_block | {"cache_control": {"type": "ephemeral"}}
    system_builders = {
        "a string": lambda text: constant_block["text"] + text,
        "a list without a breakpoint": lambda text: [constant_block, make_text_block(text)],
        "a list with a breakpoint": lambda text: [cached_block, make_text_block(text)],
    }
    for description, build_system in system_builders.items():
        api.requests.clear()
        for index in range(20):
            api.script[:] = make_turn_script(1)
            loop(f"Question {index}", system=build_system(f"The user is number {index}."))
        bill = compute_billed_tokens(api.requests)
        print(f"Billed input, 20 questions, a changing system prompt as {description}: {bill:,.0f}")


def measure_question_cpu(api, title, script, repeats=11, **options):
    times = []
    for _ in range(repeats):
        api.script[:] = script
        start = time.thread_time()
        agent.run_agent("Go", **options)
        times.append((time.thread_time() - start) * 1000)
    print(f"{title}: {median(times):.1f} ms CPU")


def measure_large_results(api, client):
    def raise_tool_error(message):
        raise tools.ToolError(message)

    script = make_tool_response(make_tool_use("large")), make_answer("Done")
    tools.SCHEMAS.append({"name": "large", "input_schema": {"type": "object"}})
    for kilobytes in (5, 5000):
        tools.FUNCTIONS["large"] = partial(raise_tool_error, "x" * kilobytes * 1000)
        measure_question_cpu(api, f"A ToolError of {kilobytes} KB", script, 3, client=client)
    for count in (100, 100_000):
        tools.FUNCTIONS["large"] = [{"id": n, "city": "Lima"} for n in range(count)].copy
        measure_question_cpu(api, f"A result of {count} rows", script, 3, client=client)
    tools.SCHEMAS.pop()


def measure_long_chat(api, client):
    history, times, sizes = [], [], []
    for index in range(1, 1001):
        api.script[:] = [
            make_tool_response(make_tool_use("get_refund_policy")),
            make_answer("Done"),
        ]
        start = time.perf_counter()
        agent.run_agent(f"Question {index}", history, client=client)
        times.append((time.perf_counter() - start) * 1000)
        sizes.append(len(json.dumps(api.requests[-1])))
        api.requests.clear()
        if index in (100, 1000):
            size_text = f"largest request {max(sizes) / 1000:.0f} KB"
            print(
                f"Chat of {index}: {size_text}, {median(times[-100:]):.0f} ms a question at the end"
            )


def main(directory, api):
    isolate_environment(str(directory))
    os.environ.update(ANTHROPIC_API_KEY="no-key", ANTHROPIC_BASE_URL=api.url)
    api.strict = False  # The fake API's validation would count as the loop's time.
    shutil.copy(agent.__file__, directory)
    (directory / "program.py").write_text(PROGRAM_SOURCE)
    (directory / "runner.py").write_text(RUNNER_SOURCE)
    (directory / "frozen.py").write_text(
        RUNNER_SOURCE.replace("    print(", "    gc.freeze()\n    print(")
    )
    (directory / "tools.py").write_bytes(
        Path(tools.__file__).read_bytes() + SLOW_WEATHER_SOURCE.encode()
    )
    exec(SLOW_WEATHER_SOURCE, vars(tools))
    exec(RUNNER_SOURCE, runner_namespace := {"__name__": "runner"})
    tools.FUNCTIONS["get_refund_policy"] = lambda: "x" * 2048
    client = anthropic.Anthropic()

    def make_command(filename):
        options = {"capture_output": True, "text": True, "check": True}
        return lambda question: subprocess.run(
            [sys.executable, directory / filename], input=question, **options
        )

    commands = make_command("agent.py"), make_command("runner.py")
    agent_loop = partial(agent.run_agent, client=client, max_iterations=20)
    runner = partial(runner_namespace["run_runner"], client=client)
    functions = agent_loop, runner
    caching_runner = partial(runner, cache_control={"type": "ephemeral"})
    # Part of the gap is gc.freeze(), which any program can call. So the runner is timed both ways.
    for size, question in {"short": "Go", "300 KB": "Go " * 10**5}.items():
        for filename, description in {
            "runner.py": "with defaults",
            "frozen.py": "with gc.freeze()",
        }.items():
            title = f"Whole process, {size} question, the runner {description}"
            compare_timings(
                title,
                "ms CPU",
                make_cpu_timer(api, question),
                (commands[0], make_command(filename)),
            )
        title = f"Whole process, {size} question, a program that calls run_agent"
        programs = make_command("program.py"), make_command("runner.py")
        compare_timings(title, "ms CPU", make_cpu_timer(api, question), programs)
    title = "Whole process, a tool raises ToolError"
    compare_timings(title, "ms CPU", make_cpu_timer(api, "Go", "1/0"), commands)
    compare_timings("Eight 200 ms tools, run_agent", "ms", make_tool_timer(api), functions, 5)
    compare_timings("Eight 200 ms tools, command", "ms", make_tool_timer(api), commands, 5)
    compare_all_bills(api, [agent_loop, runner, caching_runner])
    measure_changing_system_bills(api, agent_loop)
    for count in (100, 1000, 10_000):
        script = (
            make_tool_response(*(make_tool_use("get_order", order_id=1024) for _ in range(count))),
            make_answer("Done"),
        )
        measure_question_cpu(api, f"A response with {count} calls", script, 3, client=client)
    script = make_tool_response(make_tool_use("calculate", expression="6*7")), make_answer("Done")
    measure_question_cpu(api, "Two requests, one client", script, client=client)
    measure_question_cpu(api, "Two requests, a client each time", script)
    measure_large_results(api, client)
    measure_long_chat(api, client)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, FakeAPI() as server:
        main(Path(directory), server)
