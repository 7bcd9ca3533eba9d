"""`evalmesh show`: one run's figures, and the alert on a live run."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from click import command, option

from evalmesh.cli import options
from evalmesh.cli.exits import Exit, explained, gate_status, say
from evalmesh.cli.printing import print_json
from evalmesh.results.gates import pass_rate_gates, pass_rates
from evalmesh.results.times import parse_time

if TYPE_CHECKING:
    from evalmesh.experiments.experiment import Experiment


@command(epilog=options.RUN_HELP)
@options.run
@options.since
@option("--by", multiple=True, metavar="KEY", help="Add a table by an attribute, a metadata key or a column.")
@option("--flips", is_flag=True, help="List the items that pass on some repeats and fail on others.")
@options.min_pass_rate
@options.as_json
def show(
    run: str, since: str | None, by: Sequence[str], flips: bool, min_pass_rate: Sequence[str], as_json: bool
) -> None:
    """Print a run's summary. With --min-pass-rate, exit 1 if it is not met, or if there are no items."""
    from evalmesh.experiments.connection import current_store
    from evalmesh.experiments.experiment import Experiment

    with explained():
        if since is None:
            experiment = Experiment.get(run)
        else:  # `get` would first work out a live run's figures for all time.
            store = current_store()
            experiment = Experiment(store, store.within(store.run(run), parse_time(since)))
        _print(experiment, by if experiment.summary.total else (), flips, as_json)
        if min_pass_rate and not experiment.summary.total:
            say(f"There are no items{' in that time' * bool(since)}, so --min-pass-rate is not met.")
            sys.exit(Exit.GATE_FAILED)
        sys.exit(gate_status(pass_rate_gates(experiment.summary, pass_rates(min_pass_rate))))


def _print(experiment: "Experiment", keys: Sequence[str], flips: bool, as_json: bool) -> None:
    from evalmesh.reports.display import describe_breakdown, describe_flips
    from evalmesh.reports.export import summary_fields

    tables = {key: experiment.breakdown(key) for key in keys}
    if as_json:
        rows = [
            {"by": key, "value": value, **summary_fields(summary)}
            for key, groups in tables.items()
            for value, summary in groups.items()
        ]
        flipped = {"flips": experiment.flips()} if flips else {}
        print_json(experiment.stats | ({"breakdown": rows} if rows else {}) | flipped)
    else:
        parts = [describe_breakdown(key, groups) for key, groups in tables.items()]
        parts += [describe_flips(experiment.store, experiment.run)] if flips else []
        print(experiment, *parts, sep="\n\n")
