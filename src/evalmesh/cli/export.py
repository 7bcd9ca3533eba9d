from pathlib import Path
from typing import Annotated

from typer import Argument

from evalmesh.cli import options
from evalmesh.cli.exits import explained


def export(
    run: options.RunArgument,
    file: Annotated[Path, Argument(metavar="FILE", help="Ends in .jsonl, .json, .csv or .html.")],
) -> None:
    """Write a run's results to a file."""
    from evalmesh.experiments.results import Experiment

    with explained():
        Experiment.get(run).export(file)
