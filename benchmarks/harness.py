"""What the benchmark scripts share: peers' environments, running a driver, and printing figures."""

import compileall
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DRIVERS = ROOT / "benchmarks" / "drivers"
PEERS = Path(os.environ.get("BENCH_PEERS", ROOT / ".tools" / "peers"))
EVALMESH = [sys.executable, "-m", "evalmesh"]
TARGET = "the target"
"""Stands in for the peer, when a figure is measured against a fixed limit."""


@dataclass
class Figure:
    """One measurement of ours, beside a peer's or a floor's from the same run."""

    work: str
    unit: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    """The least `ratio` that we aim for."""
    lower_is_better: bool = False

    @property
    def ratio(self) -> float:
        """Above 1, evalmesh is ahead."""
        good, bad = (self.theirs, self.ours) if self.lower_is_better else (self.ours, self.theirs)
        return good / bad if bad else float("inf")

    def row(self) -> str:
        verdict = "" if self.target is None else f"{self.target:.2f}×"  # noqa: RUF001
        if self.target is not None and self.ratio < self.target:
            verdict += " (unmet)"
        return table_row([*self._cells(), verdict])

    def row_for_docs(self) -> str:
        """The docs show no targets."""
        return table_row([*self._cells()[:3], "", ""] if self.peer == TARGET else self._cells())

    def _cells(self) -> list[str]:
        beside = f"{self.peer}: {number(self.theirs)}"
        return [self.work, self.unit, number(self.ours), beside, f"{self.ratio:.2f}×"]  # noqa: RUF001


HEADER = "| Work | Unit | evalmesh | Beside | Ratio | Target |\n|---|---|--:|--:|--:|--:|"


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def peer_python(name: str, *requirements: str) -> str:
    """Return the interpreter of a peer's own environment, which is made on first use."""
    folder = PEERS / name
    python, ready = folder / "bin" / "python", folder / "requirements.txt"
    if not ready.exists() or ready.read_text() != "\n".join(requirements):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", python, *requirements], check=True)
        ready.write_text("\n".join(requirements))
    return str(python)


def drive(*command: object, env: dict[str, str] | None = None, pin: bool = False) -> dict:
    """Run a driver, on one core if `pin`, and return the JSON object on its last line."""
    done = subprocess.run(
        [str(part) for part in command],
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        check=True,
        preexec_fn=(lambda: os.sched_setaffinity(0, {0})) if pin else None,
    )
    return json.loads(done.stdout.splitlines()[-1])


def seconds(*command: object, env: dict[str, str] | None = None, cwd: Path | None = None) -> float:
    """Return the wall time of a whole process."""
    start = time.perf_counter()
    arguments, environment = [str(part) for part in command], {**os.environ, **(env or {})}
    subprocess.run(arguments, env=environment, cwd=cwd, check=True, capture_output=True)
    return time.perf_counter() - start


def compile_source() -> None:
    """An installed package has its bytecode, as the peers do; an editable one may not."""
    compileall.compile_dir(ROOT / "src", quiet=1)


def show(measure: Callable[[], Iterable[Figure]]) -> None:
    """A script's main: `python -m benchmarks.NAME` prints its figures as they come."""
    compile_source()
    print(HEADER)
    for figure in measure():
        print(figure.row(), flush=True)
