"""`evalmesh runs`: what the store holds."""

from click import IntRange, command, option

from evalmesh.cli import options
from evalmesh.cli.exits import explained
from evalmesh.cli.printing import print_json
from evalmesh.store.types import MAX_PAGE


@command()
@option(
    "--limit",
    type=IntRange(1, MAX_PAGE),
    default=50,
    show_default=True,
    metavar="N",
    help="How many to list.",
)
@options.as_json
def runs(limit: int, as_json: bool) -> None:
    """List the saved runs, newest first."""
    from evalmesh.experiments.experiment import Experiment
    from evalmesh.reports.display import describe_runs

    with explained():
        found = Experiment.recent(limit)
        if as_json:
            print_json([each.stats for each in found])
        elif found:
            print(describe_runs([each.run for each in found]))
        else:
            print("There are no runs yet. Make one with: evalmesh run DATA --evals FILE.py")
