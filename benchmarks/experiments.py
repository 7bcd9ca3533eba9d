"""Saved runs beside Phoenix, pydantic-evals and Inspect, and what it costs to read them back."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import DRIVERS, EVALMESH, Figure, drive, peer_python, seconds, show
from benchmarks.judges import endpoint

TOOLS = DRIVERS / "experiment_tools.py"
ROWS = 100_000
PEERS = [
    ("Phoenix, unsaved", "phoenix", ("phoenix", "arize-phoenix-evals", "openai"), 10_000, 8.0),
    (
        "pydantic-evals, unsaved",
        "pydantic_evals",
        ("pydantic-evals", "pydantic-evals", "pydantic-ai-slim[openai]"),
        5000,
        None,
    ),
    ("Inspect", "inspect_ai", ("inspect", "inspect-ai", "openai"), 300, None),
]
"""Each peer's name, driver, environment, rows and our target. The rows take each a few seconds."""


def in_python(folder: Path, rates: dict[str, float]) -> Iterator[Figure]:
    ours = drive(sys.executable, TOOLS, "evalmesh", ROWS, folder)
    for name, tool, environment, count, target in PEERS:
        rates[tool] = drive(peer_python(*environment), TOOLS, tool, count, folder)["rate"]
        yield Figure(
            "An echo task and three checks, saved", "rows/s", ours["rate"], name, rates[tool], target
        )
    large = drive(sys.executable, TOOLS, "evalmesh", 10 * ROWS, folder)
    work = f"The same on {10 * ROWS:,} rows"
    yield Figure(work, "peak MB", large["peak_mb"], f"{ROWS:,} rows", ours["peak_mb"], 1 / 1.5, True)
    yield Figure(work, "rows/s", large["rate"], f"{ROWS:,} rows", ours["rate"])


def on_the_command_line(folder: Path, phoenix: float) -> Iterator[Figure]:
    def timed(*arguments: object) -> float:
        return seconds(*EVALMESH, *arguments, cwd=folder, env={"EVALMESH_URL": ""})

    # The second file has its rows in another order, and one reply in twenty is better.
    for name, numbers in (("before", range(ROWS)), ("after", reversed(range(ROWS)))):
        with open(folder / f"{name}.jsonl", "w") as file:
            for n in numbers:
                ending = "" if name == "before" and n % 20 == 0 else " Regards."
                row = {
                    "question": f"Question {n} about a refund?",
                    "reply": f"Your refund {n} was issued.{ending}",
                }
                file.write(json.dumps(row) + "\n")
    checks = ["--evals", DRIVERS / "experiment_checks.py"]
    run = timed("run", "before.jsonl", *checks)
    exported = timed("run", "after.jsonl", *checks, "--out", "results.jsonl")
    work = f"`evalmesh run` on {ROWS:,} rows, saved, whole process"
    yield Figure(work, "rows/s", ROWS / run, "Phoenix, unsaved", phoenix, 7.0)
    yield Figure("The same with `--out`", "rows/s", ROWS / exported, "Phoenix, unsaved", phoenix)
    for command in (["show", "after"], ["compare", "before", "after"]):
        yield Figure(
            f"`evalmesh {command[0]}` on those runs", "s", timed(*command), "the run", run, 4.0, True
        )


def judged(folder: Path) -> Iterator[Figure]:
    """The two take turns, and each keeps its best, so that neither alone meets a cold endpoint."""
    with endpoint() as env:
        tools = ["judge_saved", "judge_unsaved"] * 2
        rates = [drive(sys.executable, TOOLS, tool, 10_000, folder, env=env)["rate"] for tool in tools]
    yield Figure(
        "A 100 ms judge, 256 at once, saved", "rows/s", max(rates[::2]), "unsaved", max(rates[1::2]), 0.9
    )


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        rates: dict[str, float] = {}
        yield from in_python(Path(folder), rates)
        yield from on_the_command_line(Path(folder), rates["phoenix"])
        yield from judged(Path(folder))


if __name__ == "__main__":
    show(measure)
