"""Run the benchmarks named, or all of them, and write their figures and the chart into the docs."""

import importlib
import re
import sys

from benchmarks.chart import bars
from benchmarks.harness import HEADER, ROOT, compile_source

PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "images" / "performance.svg"
TABLE = re.compile(r"(<!-- benchmarks\.(\w+) -->\n)(?:\|.*\n)*")
CHARTED = {
    "A blocking call, beside ai-evaluation": ("Blocking `run`", "ai-evaluation"),
    "Background records, beside ai-evaluation": ("Background `run`", "ai-evaluation"),
    "A guarded call, beside ai-evaluation": ("A call with breaker, rate limit and retry", "ai-evaluation"),
    "A batch, beside ai-evaluation's background rate": ("`run_many`", "ai-evaluation"),
    "A saved experiment, beside Phoenix unsaved": ("An echo task and three checks, saved", "Phoenix"),
    "A saved experiment, beside pydantic-evals unsaved": ("An echo task and three checks, saved", "pydantic"),
    "Judge calls, beside the OpenAI SDK": ("A 100 ms judge, 256 at once, 10,000 rows", "OpenAI SDK"),
}
"""Each bar's label, and the work and the peer of the row that it shows."""


def rewrite(name: str) -> None:
    rows = [HEADER]
    for figure in importlib.import_module(f"benchmarks.{name}").measure():
        rows.append(figure.row())
        print(rows[-1], flush=True)
    if rows[1:]:
        table = "\n".join(rows) + "\n"
        PAGE.write_text(TABLE.sub(lambda old: old[1] + table if old[2] == name else old[0], PAGE.read_text()))


def draw() -> None:
    rows = [line[2:].split(" | ") for line in PAGE.read_text().splitlines() if line.startswith("| ")]
    ratios = {
        label: float(row[4][:-1])
        for label, (work, peer) in CHARTED.items()
        for row in rows
        if row[0] == work and row[3].startswith(peer)
    }
    if ratios:
        CHART.write_text(bars(ratios))


compile_source()
for name in sys.argv[1:] or [name for _, name in TABLE.findall(PAGE.read_text())]:
    rewrite(name)
draw()
