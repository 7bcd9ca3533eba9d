"""Real signals and a real write failure, sent to a process of the test's own."""

import resource
import signal
from collections import Counter
from pathlib import Path

import pytest

from evalmesh.experiments import Experiment
from evalmesh.store import NotFound
from tests.cli.commands import start, write_rows
from tests.services import wait_until

PROGRAM = """
import os, time

def note(step, n):
    with open("calls.log", "a") as log:
        log.write(f"{step}{n} ")

def wait_while(stuck):
    while stuck and os.path.exists("stuck"):
        time.sleep(0.02)

def answer(inputs):
    wait_while(inputs["n"] in (0, 1))
    note("task", inputs["n"])
    return inputs["n"]

def quick(output):
    time.sleep(0.01)
    note("quick", output)
    return output > 4

def slow(output):
    time.sleep(0.01)
    wait_while(output == 9)
    note("slow", output)
    return output / 7

EVALS = [quick, slow]
"""
RUN = ("run", "rows.jsonl", "--task", "program.py:answer", "--evals", "program.py")


def scored_so_far():
    try:
        return [metric.scored for metric in Experiment.get("latest").summary.metrics]
    except NotFound:
        return None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_results_and_repeats_nothing(number, evalmesh):
    Path("program.py").write_text(PROGRAM)
    Path("stuck").touch()
    write_rows("rows.jsonl", [{"n": n} for n in range(10)])
    process = start(*RUN, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        wait_until(lambda: scored_so_far() == [8, 7])
        assert "in use by process" in evalmesh("resume", "latest").err
        process.send_signal(number)
        message = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    if number != signal.SIGKILL:
        assert process.returncode == 130 and "evalmesh resume" in message and "Traceback" not in message
    assert Experiment.get("latest").status == "interrupted"
    Path("stuck").unlink()
    assert "Reused 8 task outputs and 15 scores." in evalmesh("resume", "latest").out
    assert list(Counter(Path("calls.log").read_text().split()).values()) == [1] * 30
    resumed = Experiment.get("latest")
    evalmesh(*RUN)
    assert resumed.data == Experiment.get("latest").data


def test_ctrl_c_saves_what_had_only_just_arrived(evalmesh):
    Path("program.py").write_text(
        "import asyncio, os, signal\n"
        "answered = []\n"
        "async def judge(n):\n"
        "    if n == 0:\n"
        "        while len(answered) < 20:\n"
        "            await asyncio.sleep(0.001)\n"
        "        os.kill(os.getpid(), signal.SIGINT)\n"
        "    await asyncio.sleep(0 if n % 2 else 60)\n"
        "    answered.append(n)\n"
        "    return True\n"
    )
    write_rows("rows.jsonl", [{"n": n} for n in range(40)])
    process = start(
        "run",
        "rows.jsonl",
        "--evals",
        "program.py",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    process.communicate(timeout=50)
    [metric] = Experiment.get("latest").summary.metrics
    assert (process.returncode, metric.passed, metric.errors) == (130, 20, 0)


def test_a_full_disk_stops_the_run_with_a_message(evalmesh):
    Path("program.py").write_text("def long(n):\n    return {'passed': True, 'reason': 'x' * 1000}\n")
    write_rows("rows.jsonl", [{"n": n} for n in range(5000)])
    limit = (1_000_000, 1_000_000)
    process = start(
        "run",
        "rows.jsonl",
        "--evals",
        "program.py",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    message = process.communicate(timeout=60)[1]
    assert process.returncode == 2 and "disk" in message and "Traceback" not in message
    assert evalmesh("resume", "latest", "--json").json["evaluations"]["long"]["passed"] == 5000
