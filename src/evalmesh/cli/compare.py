"""`evalmesh compare`: hold runs against a baseline, or one part of a run against another."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from click import argument, command, option

from evalmesh.cli import options
from evalmesh.cli.exits import explained, verdict_status
from evalmesh.cli.printing import print_json
from evalmesh.results.gates import by_metric


@command(epilog="BASELINE and CANDIDATES are runs, or .jsonl or .json exports of them.")
@argument("baseline")
@argument("candidates", nargs=-1)
@options.comparing
@options.summary_evaluators
@option("--judge", metavar="CRITERIA", help="Ask a judge which output of each pair better meets these.")
@option("--model", metavar="MODEL", help="That judge, as PROVIDER/NAME.")
@options.spending
@option("--split-at", metavar="TIME", help="With one run: compare its items before this time and after it.")
@option("--split-by", metavar="KEY", help="With one run: compare its items by their value of this field.")
@option(
    "--value", "values", multiple=True, metavar="VALUE", help="The baseline's value, then the candidates'."
)
@option("--since", metavar="TIME", help="With a split: leave out earlier items.")
@option("--out", metavar="FILE", help="Also write the report, as .md, .xml (JUnit) or .html.")
@options.as_json
def compare(
    baseline: str,
    candidates: Sequence[str],
    margin: Sequence[str],
    summary_evaluators: Sequence[str],
    judge: str | None,
    model: str | None,
    no_cache: bool | None,
    out: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Test whether runs are worse than a baseline.

    Exits 0 if all passed, 1 if one regressed, and 3 if the data cannot tell.
    """
    from evalmesh.agents.stdio import stdout_to_ourselves
    from evalmesh.experiments import comparing
    from evalmesh.reports.export import exporter
    from evalmesh.reports.verdicts import Verdicts

    with (
        explained(),
        stdout_to_ourselves() if as_json else nullcontext() as json_file,  # A user's function may print.
        nullcontext() if out is None else exporter(out, has_one_run=False) as write,
    ):
        if summary_evaluators:
            from evalmesh.cli.checks import load_summary_evaluators

            given["summary_evaluators"] = load_summary_evaluators(summary_evaluators)
        if judge is not None:
            from evalmesh.evaluators import Pairwise

            given["judge"] = Pairwise(judge, model=model)
        elif model:
            raise ValueError("--model is the model of --judge, so it needs that.")
        found = comparing.compare(
            baseline, *candidates, margin=by_metric("--margin", margin), cache=not no_cache, **given
        )
        if write is not None:
            write(Verdicts(comparisons=tuple(found) if isinstance(found, tuple) else [found]))
        if as_json:
            print_json(found.to_dict(), json_file)
        else:
            print(found)
    sys.exit(verdict_status(found.verdict))
