"""Run the benchmarks named, or all of them, and write their figures and the chart into the docs.

Each figure is printed with its target. The docs get the figures alone.
"""

import importlib
import re
import sys

from benchmarks.chart import bars
from benchmarks.harness import ROOT, compile_source, table_row

PAGE = ROOT / "docs" / "performance.md"
README = ROOT / "README.md"
CHART = ROOT / "docs" / "images" / "performance.svg"
TABLE = re.compile(r"(<!-- (?:benchmarks\.)?(\w+) -->\n)(?:\|.*\n)*")
HEADER = "| Work | Unit | evalmesh | Beside | Ratio |\n|---|---|--:|--:|--:|"
HEADLINES = {
    "A blocking call with three cheap checks": ("Blocking `run`$", "µs", "ai-evaluation"),
    "The same in the background": ("Background `run`$", "records/s", "ai-evaluation"),
    "A guarded call": ("A call with breaker", "µs", "ai-evaluation"),
    "An experiment, with every row saved": ("An echo task", "rows/s", "Phoenix"),
    "A judge that takes 100 ms": ("A 100 ms judge, 256 at once, 10,000", "rows/s", "OpenAI SDK"),
    "Four RAG metrics on many rows": (".*RAG.*256 at once", "rows/s", "Ragas"),
    "Four RAG metrics on one row": (".*RAG.*one row", "s", "DeepEval"),
    "Finding personal data in 200 words": ("`PII` on 200", "CPU ms", "Presidio"),
    "A local model for toxicity": ("Local model, toxicity", "rows/s", "transformers"),
    "Receiving and scoring OTLP spans": ("OTLP spans", "spans/s", "MLflow"),
}
"""What leads the page: each label, with a pattern for the work, the unit and the peer of its row."""


def write(name: str, rows: list[str]) -> None:
    table = "\n".join([HEADER, *rows]) + "\n"
    for page in (PAGE, README):
        page.write_text(TABLE.sub(lambda old: old[1] + table if old[2] == name else old[0], page.read_text()))


def measure(name: str) -> None:
    rows = []
    for figure in importlib.import_module(f"benchmarks.{name}").measure():
        print(figure.row(), flush=True)
        rows.append(figure.row_for_docs())
    if rows:
        write(name, rows)


def write_headlines() -> None:
    lines = PAGE.read_text().partition("<!-- benchmarks.")[2].splitlines()
    rows = [line[2:-2].split(" | ") for line in lines if line.startswith("| ")]
    chosen = {
        label: row[1:]
        for label, (work, unit, peer) in HEADLINES.items()
        for row in rows
        if re.match(work, row[0]) and row[1] == unit and row[3].startswith(peer)
    }
    write("headlines", [table_row([label, *cells]) for label, cells in chosen.items()])
    peers = {label: re.split("[,:]", cells[2])[0] for label, cells in chosen.items()}
    CHART.write_text(
        bars({f"{label}, beside {peers[label]}": float(cells[3][:-1]) for label, cells in chosen.items()})
    )


compile_source()
for name in sys.argv[1:] or re.findall(r"<!-- benchmarks\.(\w+) -->", PAGE.read_text()):
    measure(name)
write_headlines()
