"""`evalmesh resume`: do what a run has left."""

import os
import sys
from typing import Any

import msgspec
from click import command

from evalmesh.cli import options
from evalmesh.cli.exits import explained
from evalmesh.cli.invocation import Invocation


@command(epilog=options.RUN_HELP)
@options.run
@options.check
@options.summary_evaluators
@options.binding
@options.sheet
@options.placement
@options.out
@options.as_json
def resume(run: str, out: str | None, as_json: bool, **given: Any) -> None:
    """Finish a run: do what is missing, had an error or was edited.

    It loads the run's files again, and keeps its options unless you give others.
    """
    with explained():
        from evalmesh.cli.executing import run_and_report
        from evalmesh.experiments.connection import current_store, init
        from evalmesh.results.runs import RunStatus
        from evalmesh.store.urls import store_url

        init(store_url())  # It stays the store, though the working folder changes.
        earlier = current_store().run(run)
        if earlier.command is None:
            raise ValueError(f"This run began in Python. Call evaluate(..., resume={earlier.id!r}) there.")
        asked = msgspec.convert(earlier.command, Invocation).resumed(
            out=out and os.path.abspath(out), **given
        )
        if os.path.isdir(asked.folder):
            os.chdir(asked.folder)
        asked.folder = os.getcwd()  # A project that has moved is resumed from its new folder.
        asked.stop_early &= earlier.status is not RunStatus.STOPPED  # It would only stop again at once.
        sys.exit(run_and_report([asked], None, earlier, as_json))
