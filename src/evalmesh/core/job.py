"""A job, the unit that a backend moves, and the outcomes that come back."""

import _thread
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import Context
from functools import partial
from typing import Any, Protocol

import msgspec

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.outcome import Cell, erred
from evalmesh.core.records import Record
from evalmesh.core.saving import HandOff, LiveRun

Columns = list[list[Cell]]
"""A job's outcomes: a column for each evaluation, with a cell for each record."""

Report = Callable[[Columns], None]
"""Takes all of a job's outcomes at once."""

Deliver = Callable[["Job", Columns], None]
"""Takes some of a job's outcomes, with the part of the job that they are for. Each cell comes once."""

Around = Callable[[int], AbstractContextManager[Any]]

CANCELLED = ErrorInfo("cancelled", "The work was stopped before this evaluation finished.")
LATE = ErrorInfo("deadline", "The deadline passed before this evaluation finished.")
SHED = ErrorInfo("deadline", "This evaluation was not started, since it could not have met its deadline.")


class Batch:
    """What the jobs of one `run_many` or stream share. (A `BatchEvalResult` is one record's outcomes.)

    `scope` names the work across restarts of the caller, so that a durable engine can return earlier
    results. `around` gives, for a record's position, a context to be in while it is scored: its own
    trace. `max_workers` gives the batch a bound of its own, in place of the backend's. `wake` tells
    whoever feeds the batch that there may be room for more.
    """

    def __init__(
        self,
        scope: str | None = None,
        around: Around | None = None,
        max_workers: int | None = None,
        wake: Callable[[], object] = lambda: None,
    ) -> None:
        self.scope, self.around, self.max_workers, self.wake = scope, around, max_workers, wake
        self.cancelled = False
        self._callbacks: set[Callable[[], object]] = set()
        self._lock = threading.Lock()

    def cancel(self) -> None:
        """Stop the work. What has not finished ends as `CANCELLED`."""
        with self._lock:
            self.cancelled = True
            callbacks, self._callbacks = self._callbacks, set()
        for callback in callbacks:
            callback()

    def cancel_soon(self) -> None:
        """Cancel from a finaliser, which may run on a thread that holds any lock."""
        self.cancelled = True
        with suppress(RuntimeError):  # The interpreter is exiting.
            _thread.start_new_thread(self.cancel, ())

    def on_cancel(self, callback: Callable[[], object]) -> Callable[[], None]:
        """Call back when the batch is cancelled, or now if it was. Return a function that undoes this."""
        with self._lock:
            if not (cancelled := self.cancelled):
                self._callbacks.add(callback)
        if cancelled:
            callback()
        return partial(self._forget, callback)

    def _forget(self, callback: Callable[[], object]) -> None:
        with self._lock:
            self._callbacks.discard(callback)


class Gate(Protocol):
    """Has the last word on whether a job starts, as a rate limit or a breaker does."""

    def admit(self, job: "Job", records: int, wake: Callable[[], object]) -> int | ErrorInfo:
        """Return how many of so many records may start now, or the error that ends the job unstarted.

        After returning 0, call `wake` when it is worth asking again. This must not block.
        """


class Job(msgspec.Struct, eq=False):
    """Some evaluations on some records. It has a cell for each pair, in a column for each evaluation.

    In the jobs that a backend's `submit` gets, the evaluations are all plain or all coroutines.
    """

    evaluations: tuple[Evaluation, ...]
    records: Sequence[Record]
    context: Context
    """The caller's context variables, which include its span."""
    created: float
    """When the caller asked, by `time.monotonic`."""
    positions: Sequence[int] = (0,)
    """A distinct number for each record, such as where it stood in the input of `run_many`."""
    batch: Batch | None = None
    """None for a live call."""
    deadline: float = math.inf
    """By this time every cell is delivered, as `LATE` or `SHED` if it must be."""
    time_limit: float = math.inf
    """A deadline in seconds from each record's start."""
    start_by: float = math.inf
    """What has not started by this time is shed."""
    gate: Gate | None = None
    record_bytes: int = 0
    """The rough size of each record."""
    is_fallback: bool = False
    has_fallback_backend: bool = False
    """Another backend can take the job, so an engine that is down should say so rather than wait."""
    hand_off: HandOff | None = None

    @property
    def live_run(self) -> LiveRun | None:
        """Where a worker is to save the record. A part of such a job, as for a retry, is an ordinary one."""
        run = self.hand_off and self.hand_off.run
        return run if run and run.evaluations == self.evaluations else None

    @property
    def bulk(self) -> Batch | None:
        """Another name for `batch`, which released backends read."""
        return self.batch

    def only(self, evaluations: Sequence[Evaluation], rows: Sequence[int] | None = None) -> "Job":
        """Return a job with these evaluations, and with only these records if `rows` is given."""
        part = msgspec.structs.replace(self, evaluations=tuple(evaluations))
        if rows is not None:
            part.records = [self.records[row] for row in rows]
            part.positions = [self.positions[row] for row in rows]
        return part

    def reason_to_stop(self, now: float) -> ErrorInfo | None:
        """Return the error for unfinished evaluations, if nobody waits for them any longer."""
        if self.batch is not None and self.batch.cancelled:
            return CANCELLED
        return LATE if now >= self.deadline else None

    def failed(self, error: ErrorInfo, latency_ms: float = 0.0) -> Columns:
        """Return the outcomes of a job that was tried and ended in this error."""
        return [[erred(each.name, error, latency_ms) for _ in self.records] for each in self.evaluations]

    def not_started(self, error: ErrorInfo) -> Columns:
        """Return the outcomes of a job that ended in this error before anything was called."""
        return [[not_started(each.name, error) for _ in self.records] for each in self.evaluations]


def not_started(name: str, error: ErrorInfo) -> Cell:
    cell = erred(name, error)
    cell[0].attempts = 0
    return cell


def was_started(cell: Cell) -> bool:
    """Tell whether the evaluation was called. If not, the cell says nothing about any service."""
    return cell[0].attempts > 0


def collect(job: Job, report: Report) -> Deliver:
    """Return a `deliver` that puts the job's parts together, and reports once they are all in.

    A cell that is delivered again keeps its first outcome.
    """
    return Collector(job, report).deliver


class Collector(msgspec.Struct):
    """See `collect`."""

    _job: Job
    _report: Report
    _cells: dict[tuple[Evaluation, int], Cell] = {}
    _lock: Any = msgspec.field(default_factory=threading.Lock)

    def deliver(self, part: Job, columns: Columns) -> None:
        job, cells = self._job, self._cells
        if part is job:
            return self._report(columns)
        with self._lock:
            for evaluation, column in zip(part.evaluations, columns, strict=True):
                for position, cell in zip(part.positions, column, strict=True):
                    cells.setdefault((evaluation, position), cell)
            if len(cells) < len(job.evaluations) * len(job.records):
                return None
        return self._report([[cells[each, at] for at in job.positions] for each in job.evaluations])

    def so_far(self) -> Columns:
        """Return the cells that are in, with `CANCELLED` for the others."""
        job, cells = self._job, self._cells
        return [
            [cells.get((each, at)) or not_started(each.name, CANCELLED) for at in job.positions]
            for each in job.evaluations
        ]
