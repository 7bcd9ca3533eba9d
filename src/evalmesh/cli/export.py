"""`evalmesh export`: a run as a file."""

from click import argument, command

from evalmesh.cli import options
from evalmesh.cli.exits import explained


@command(epilog=f"{options.RUN_HELP} FILE ends in .jsonl, .json, .csv, .html, .md or .xml.")
@options.run
@argument("file")
def export(run: str, file: str) -> None:
    """Write a run's results to a file."""
    from evalmesh.experiments.experiment import Experiment

    with explained():
        Experiment.get(run).export(file)
