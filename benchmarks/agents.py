"""Agent programs: start-up beside the agentevals SDK, and the cost of running them through evalmesh."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import ROOT, Figure, peer_python, show
from evalmesh import async_evaluator
from evalmesh.agents import ProgramEvaluator

EXAMPLES = ROOT / "examples" / "agents"
SDK = "agentevals-evaluator-sdk==0.2.0"
WORKERS = 8


def record(turns):
    calls = [{"name": "search", "args": {"query": f"order {n}", "limit": 5}} for n in range(3)]
    results = [{"name": "search", "output": "It ships today. " * 20}] * 3
    turn = {
        "user_content": "Where is it?",
        "intermediate_steps": {"tool_calls": calls, "tool_responses": results},
    }
    return {"invocations": [turn] * turns}


def by_hand(command, fields, env):
    stdin = json.dumps({"metric_name": "check", **fields}).encode()
    # Linux shares the processor by session, so on a busy machine both sides need sessions of their own.
    done = subprocess.run(
        command, input=stdin, capture_output=True, check=True, env=env, start_new_session=True
    )
    assert json.loads(done.stdout)["score"] == 1


def median_seconds(*works, rounds):
    """Take turns, so that a change in the machine's load falls on all alike. The first round warms up."""
    times = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, taken in zip(works, times, strict=True):
            start = time.perf_counter()
            work()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]


def start_up(folder, turns):
    ours, theirs, fields = EXAMPLES / "used_a_tool.py", folder / "on_the_sdk.py", record(turns)
    theirs.write_text(ours.read_text().replace("evalmesh.agents", "agentevals_evaluator_sdk"))
    python = peer_python("agentevals-sdk", SDK)
    # Both sides run from cached bytecode, as an installed package does.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    mine, peer = median_seconds(
        lambda: by_hand([sys.executable, ours], fields, env),
        lambda: by_hand([python, theirs], fields, env),
        rounds=15,
    )
    work = f"An agent program starts, scores {turns} turns and exits"
    return Figure(work, "ms", mine * 1000, "agentevals SDK", peer * 1000, 2, lower_is_better=True)


def overhead(language, command, count):
    records = [record(3)] * count
    with async_evaluator(ProgramEvaluator(command), max_workers=WORKERS) as scorer:

        def through_evalmesh():
            assert sum(batch.passed for batch in scorer.run_many(records)) == count

        def on_a_pool():
            with ThreadPoolExecutor(WORKERS) as pool:
                list(pool.map(lambda fields: by_hand(command, fields, None), records))

        mine, floor = median_seconds(through_evalmesh, on_a_pool, rounds=3)
    work = f"{language} agent programs, {WORKERS} at once"
    return Figure(work, "records/s", count / mine, "started by hand", count / floor, 1 / 1.1)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        for turns in (3, 200):
            yield start_up(Path(folder), turns)
    yield overhead("Python", [sys.executable, EXAMPLES / "used_a_tool.py"], 32)
    yield overhead("Shell", ["sh", "-c", """cat > /dev/null; echo '{"score": 1}'"""], 600)


if __name__ == "__main__":
    show(measure)
