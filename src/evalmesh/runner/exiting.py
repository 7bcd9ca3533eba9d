"""Ends pending work within a bound: at `close`, at a normal exit, and before SIGTERM kills the process."""

import _thread
import atexit
import contextlib
import functools
import math
import os
import signal
import threading
import time
import traceback
from collections.abc import Sequence
from time import monotonic
from types import FrameType
from weakref import WeakSet

from evalmesh import telemetry
from evalmesh.core.saving import Saver
from evalmesh.runner import uvicorn
from evalmesh.runner.backlog import Backlog
from evalmesh.runtime.forks import PerProcess
from evalmesh.runtime.logs import logger

EXIT_FLUSH_SECONDS = 5.0
STORE_SECONDS = 30.0
"""The longest wait for the store, where the caller has set no bound."""

_RESERVE_SECONDS = 3.0  # Or a quarter of the time, if that is less: for saving and exporting.
_LEAST_SECONDS = 0.5
_POSTPONE_SECONDS = 0.5

_backlogs = PerProcess(WeakSet[Backlog])
_savers = WeakSet[Saver]()
_has_handler = PerProcess(threading.Event)
_signalled_at = PerProcess(monotonic)


def wind_down(
    backlogs: Sequence[Backlog], savers: Sequence[Saver], timeout: float | None, flush_telemetry: bool = True
) -> None:
    """Wait for pending records, end those that are left with what they have, and save and export all."""
    end = math.inf if timeout is None else monotonic() + timeout
    scored_by = end - min((timeout or 0) / 4, _RESERVE_SECONDS)
    stopped = [each for each in backlogs if not each.flush(scored_by - monotonic()) and each.stop_calls()]
    end = monotonic() + STORE_SECONDS if timeout is None else max(end, monotonic() + _LEAST_SECONDS)
    for backlog in stopped:
        backlog.flush(min(end - monotonic(), _LEAST_SECONDS))  # For their callbacks.
    exported = telemetry.start_flush() if flush_telemetry else None
    for saver in savers:
        if not saver.flush(end - monotonic()):
            saver.drop_unsaved()
    if exported is not None:
        exported.wait(min(end - monotonic(), telemetry.FLUSH_SECONDS))


def flush_at_exit(backlog: Backlog) -> bool:
    """Return False if it is too early to see to that, since the server is still starting."""
    _backlogs.get().add(backlog)
    _register()
    flush_on_sigterm()
    return _has_handler.get().is_set() or uvicorn.before_exit(_flush_and_warn)


def save_at_exit(saver: Saver) -> None:
    _savers.add(saver)
    _register()
    flush_on_sigterm()


def flush_on_sigterm() -> None:
    """Catch SIGTERM, but only if it would kill the process outright. It does not kill process 1."""
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL and os.getpid() != 1:
        with contextlib.suppress(ValueError):  # Only the main thread may.
            signal.signal(signal.SIGTERM, _on_sigterm)
            _has_handler.get().set()


@functools.cache
def _register() -> None:
    # Hooks run newest first. The threading hook comes before executors refuse work and exporters shut
    # down; the atexit one catches what other threads submit after the main thread has ended.
    import concurrent.futures.thread  # noqa: F401

    with contextlib.suppress(RuntimeError):
        threading._register_atexit(_on_end_of_main_thread)  # type: ignore[attr-defined]
    atexit.register(_on_exit)


def _on_end_of_main_thread() -> None:
    if all(each.daemon or each is threading.current_thread() for each in threading.enumerate()):
        return _on_exit()
    return _flush()


def _flush() -> None:
    """Wait, but stop nothing, since another thread or a later `close` may want the results."""
    end = monotonic() + EXIT_FLUSH_SECONDS
    waiting: list[Backlog | Saver] = [*_backlogs.get(), *_savers]
    for each in waiting:
        each.flush(end - monotonic())


def _flush_and_warn() -> None:
    """The process may be killed next, or its host may still call `close` and wait for longer."""
    _flush()
    for backlog in _backlogs.get():
        backlog.save_so_far()
    exported = telemetry.start_flush()
    for saver in _savers:
        saver.flush(_RESERVE_SECONDS)
    exported.wait(2 * _LEAST_SECONDS)
    pending = sum(each.stats.pending for each in _backlogs.get())
    unsaved = sum(each.counts.unsaved for each in _savers)
    if pending or unsaved:
        message = "Stopping with %d records not fully scored and %d not saved, unless close() follows."
        logger.warning(message, pending, unsaved)


def _on_exit() -> None:
    backlogs = list(_backlogs.get())
    # OpenTelemetry's SDK has an exit hook of its own.
    wind_down(backlogs, list(_savers), EXIT_FLUSH_SECONDS, flush_telemetry=False)
    for backlog in backlogs:
        if not backlog.flush(0):  # A callback hangs, or a batch was left open: do not wait for it twice.
            _backlogs.get().discard(backlog)


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    if signal.getsignal(number) is not _on_sigterm:
        return  # The host has since set a handler, which passes the signal on and expects to live.
    if monotonic() - _signalled_at.get() < _POSTPONE_SECONDS and _is_in_evalmesh(frame):
        _thread.start_new_thread(_signal_again, ())  # This thread may hold a lock that the flush needs.
        return
    signal.signal(number, lambda *_: None)  # A supervisor may repeat it.
    try:
        # On a thread, so that the wait ends even if the flush needs a lock that the host holds here.
        arguments = (list(_backlogs.get()), list(_savers), EXIT_FLUSH_SECONDS)
        flush = threading.Thread(target=wind_down, args=arguments, name="evalmesh-sigterm", daemon=True)
        flush.start()
        flush.join(EXIT_FLUSH_SECONDS + 2 * _LEAST_SECONDS)
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _is_in_evalmesh(frame: FrameType | None) -> bool:
    modules = (each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame))
    return any(name.startswith("evalmesh.") for name in modules)


def _signal_again() -> None:
    time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGTERM)
