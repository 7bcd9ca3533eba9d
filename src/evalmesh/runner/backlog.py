"""Counts an evaluator's records, and bounds those that are pending."""

import math
import threading
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

import msgspec

from evalmesh import telemetry
from evalmesh.core.job import Collector, Job
from evalmesh.core.records import room_left
from evalmesh.runtime.logs import OccasionalWarning, logger

if TYPE_CHECKING:
    from evalmesh.runner.delivery import BackgroundCall

MAX_PENDING_BYTES = 256_000_000

_SUBMITTED = ("completed", "pending", "rejected", "sampled_out")


class Stats(msgspec.Struct, frozen=True):
    """Counts of records. `submitted` is the sum of the next four, and the rest are among the `completed`."""

    submitted: int
    completed: int
    pending: int
    rejected: int
    sampled_out: int
    unfinished: int = 0
    """Ended by `close` or an exit, with `cancelled` errors for the evaluations that had not finished."""
    handed_off: int = 0
    """Left to a Celery or Temporal worker to save."""
    saved: int = 0
    unsaved: int = 0
    """Waiting for the store."""
    dropped: int = 0
    """Never saved: the buffer was full, the store refused them, or the time ran out."""


class Backlog:
    """The records that one evaluator holds in one process."""

    def __init__(self, max_pending: int, watch: Callable[["Backlog"], bool] | None) -> None:
        """`watch` has it flushed at an exit. It is called at each `run` until it returns True."""
        self.max_pending = max_pending
        self.calls: dict[Job, tuple[Collector, BackgroundCall]] = {}
        """The `run` calls that have no result yet. Whoever removes one gives it its result."""
        self.is_closed = False
        self._lock = threading.Lock()
        self._shrunk = threading.Condition(self._lock)
        self._counts = dict.fromkeys(("completed", "rejected", "sampled_out", "unfinished", "handed_off"), 0)
        self._pending = self._bytes = self._waiters = 0
        self._in_callbacks = 0
        """Records that have their result, and are still held for a callback."""
        self._warn, self._watch = OccasionalWarning(), watch
        telemetry.backlogs.add(self)

    @property
    def stats(self) -> Stats:
        with self._lock:
            counts = self._counts | {"pending": self._pending}
        return Stats(sum([counts[each] for each in _SUBMITTED]), **counts)

    @property
    def room(self) -> int:
        return room_left(self._pending + self._in_callbacks, self._bytes, self.max_pending, MAX_PENDING_BYTES)

    def admit(self, size: int, wait: bool, from_callback: bool) -> bool:
        """Count one record as pending, or as rejected if there is no room and `wait` is false.

        A callback would wait for the room that its own record takes. So instead of waiting, it may
        fill the queue to twice its bounds.
        """
        scale = 2 if wait and from_callback else 1
        with self._lock:
            while (
                self._pending + self._in_callbacks >= self.max_pending * scale
                or self._bytes >= MAX_PENDING_BYTES * scale
            ):
                if from_callback or not wait:
                    break
                self._wait(None)
            else:
                self._pending += 1
                self._bytes += size
                if self._watch is not None:
                    self._start_watching()
                return True
        self.count("rejected")
        self._warn("The queue is full, so records are rejected: %d so far.", self._counts["rejected"])
        return False

    def add(self, records: int) -> None:
        """Count the records of a stream, which bounds its own."""
        if self.is_closed:
            raise RuntimeError("This evaluator is closed.")
        with self._lock:
            self._pending += records

    def release(self, records: int, size: int = 0) -> None:
        with self._lock:
            self._pending -= records
            self._counts["completed"] += records
            self._bytes -= size
            if self._waiters:
                self._shrunk.notify_all()

    def begin_callbacks(self) -> None:
        """Count a record as completed. It takes up room, and `flush` waits, until `end_callbacks`."""
        with self._lock:
            self._pending -= 1
            self._counts["completed"] += 1
            self._in_callbacks += 1

    def end_callbacks(self, size: int) -> None:
        with self._lock:
            self._in_callbacks -= 1
            self._bytes -= size
            if self._waiters:
                self._shrunk.notify_all()

    def count(self, what: str, records: int = 1) -> None:
        """Add to a field of `Stats`."""
        with self._lock:
            self._counts[what] += records
        if self._watch is not None:
            self._start_watching()

    def stop_calls(self) -> bool:
        """End each call with the outcomes that it has so far, and return whether there were any calls."""
        calls = self.calls.copy()
        lost = sum([not (job.hand_off and job.hand_off.is_saved_by_worker) for job in calls])
        for collector, call in calls.values():
            call.finish(collector.so_far())
        if lost:
            self.count("unfinished", lost)
            logger.warning("Stopping with %d records unscored, in whole or in part.", lost)
        return bool(calls)

    def save_so_far(self) -> None:
        """Save what each call has, and let it go on."""
        for collector, call in self.calls.copy().values():
            call.save_so_far(collector.so_far())

    def flush(self, timeout: float | None) -> bool:
        end = math.inf if timeout is None else monotonic() + timeout
        with self._lock:
            while (self._pending or self._in_callbacks) and (left := end - monotonic()) > 0:
                self._wait(min(left, threading.TIMEOUT_MAX))
            return not (self._pending or self._in_callbacks)

    def _start_watching(self) -> None:
        if (watch := self._watch) and watch(self):
            self._watch = None

    def _wait(self, timeout: float | None) -> None:
        self._waiters += 1
        try:
            self._shrunk.wait(timeout)
        finally:
            self._waiters -= 1
