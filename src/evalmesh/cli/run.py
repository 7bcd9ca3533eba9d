"""`evalmesh run`: score the rows of a file."""

import sys
from collections.abc import Sequence
from typing import Any

from click import IntRange, argument, command, option
from msgspec.structs import replace

from evalmesh.cli import options
from evalmesh.cli.exits import explained
from evalmesh.cli.invocation import Invocation


@command()
@argument("data")
@argument("more_data", nargs=-1, metavar="[DATA]...")
@options.evaluations
@option(
    "--task",
    "tasks",
    multiple=True,
    metavar="FILE.py:NAME",
    help="A function that answers each row first. Several are compared.",
)
@options.summary_evaluators
@options.binding
@options.depends_on
@option("--encoding", metavar="NAME", help="Such as cp1252. [default: detected]")
@options.sheet
@option("--limit", type=IntRange(1), metavar="N", help="Take only the first N rows.")
@option("--repeats", type=IntRange(1), default=1, metavar="N", help="Run each row N times.")
@option("--name", metavar="NAME", help="The run's name. [default: the file's]")
@options.placement
@options.out
@options.as_json
@options.min_pass_rate
@option(
    "--max-error-rate", default=0.0, metavar="X", help="Exit 3 if a larger share of the rows has an error."
)
@option("--baseline", metavar="RUN", help="Exit 1 if worse than this run or exported file.")
@option("--stop-early", is_flag=True, help="Stop once the comparison's verdict is settled.")
@options.comparing
@option("--estimate", is_flag=True, help="Only price the run. A task is called on ten rows.")
def run(name: str | None, tasks: Sequence[str], as_json: bool, estimate: bool, **given: Any) -> None:
    """Score the rows of a file, and save the run.

    DATA is a .csv, .tsv, .jsonl, .json, .xlsx or .parquet file, or OTLP JSON, gzipped or not; a folder or a
    pattern of them; - for standard input; or a stored dataset's name.
    """
    with explained():
        from evalmesh.cli.executing import estimate_and_report, run_and_report

        asked = Invocation.of(given)
        share = asked.budget and asked.budget / max(1, len(set(tasks)))
        each_run = [
            replace(asked, task=task, rivals=[each for each in tasks if each != task], budget=share)
            for task in dict.fromkeys(tasks)
        ]
        if estimate:
            sys.exit(estimate_and_report(each_run or [asked], as_json))
        sys.exit(run_and_report(each_run or [asked], name, None, as_json))
