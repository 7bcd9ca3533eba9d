"""The time and memory of `evalmesh compare` on two runs of a million rows."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import DRIVERS, EVALMESH, TARGET, Figure, show

ROWS = 1_000_000
TARGET_MB = 288


def timed(*arguments: object, folder: Path) -> tuple[float, float]:
    """Return a command's seconds and its peak memory in MB."""
    start, command = time.perf_counter(), [*EVALMESH, *map(str, arguments)]
    environment = {**os.environ, "EVALMESH_URL": ""}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The second file has its rows in another order, and one reply in twenty is better.
        for run, numbers in (("before", range(ROWS)), ("after", reversed(range(ROWS)))):
            with open(folder / f"{run}.jsonl", "w") as file:
                for n in numbers:
                    ending = "" if run == "before" and n % 20 == 0 else " Regards."
                    row = {"question": f"Question {n}?", "reply": f"Your refund {n} was issued.{ending}"}
                    file.write(json.dumps(row) + "\n")
            running, _ = timed(
                "run", f"{run}.jsonl", "--evals", DRIVERS / "experiment_checks.py", folder=folder
            )
        seconds, peak = timed("compare", "before", "after", folder=folder)
    work = f"`evalmesh compare` on two runs of {ROWS:,} rows and three checks"
    yield Figure(work, "peak MB", peak, TARGET, TARGET_MB, 1.0, True)
    yield Figure(work, "s", seconds, "one run", running, None, True)


if __name__ == "__main__":
    show(measure)
