"""`evalmesh collect`: keep a run's failures as a dataset."""

from click import argument, command, option

from evalmesh.cli import options
from evalmesh.cli.exits import explained


@command(epilog=f"{options.RUN_HELP} DATASET is a stored dataset's name. It is made if there is none.")
@options.run
@argument("dataset")
@options.since
@option("--evaluation", metavar="NAME", help="Only the items that this evaluation failed.")
def collect(run: str, dataset: str, since: str | None, evaluation: str | None) -> None:
    """Add a run's failed items to a dataset, without duplicates."""
    from evalmesh.experiments.experiment import Experiment
    from evalmesh.reports.formats import count
    from evalmesh.reports.terminal import printable

    with explained():
        added = Experiment.get(run).collect_failures(dataset, since=since, evaluation=evaluation)
        print(printable(f"Added {count(added, 'new case')} to {dataset}."))
