"""Finish pending work when the program ends normally, for a bounded time."""

import atexit
import contextlib
import functools
import logging
import threading
from time import monotonic
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from evalmesh.runner.backlog import Backlog

EXIT_FLUSH_SECONDS = 5.0

logger = logging.getLogger("evalmesh")
_backlogs: "WeakSet[Backlog]" = WeakSet()
_given_up: "WeakSet[Backlog]" = WeakSet()


def flush_at_exit(backlog: "Backlog") -> None:
    _backlogs.add(backlog)
    _register()


@functools.cache
def _register() -> None:
    # Hooks run newest first. The threading hook comes before executors refuse work and exporters shut
    # down; the atexit one catches what other threads submit after the main thread has ended.
    import concurrent.futures.thread  # noqa: F401

    with contextlib.suppress(RuntimeError):
        threading._register_atexit(_flush)  # type: ignore[attr-defined]
    atexit.register(_flush)


def _flush() -> None:
    end = monotonic() + EXIT_FLUSH_SECONDS
    for backlog in list(_backlogs):
        if backlog not in _given_up and not backlog.flush(end - monotonic()):
            _given_up.add(backlog)
            left = backlog.stats.pending
            logger.warning("Exiting with %d records unscored. Call close() to wait for them.", left)
