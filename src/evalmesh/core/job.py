"""A job, the unit that a backend moves, and the outcomes that come back."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import Context
from typing import Any

import msgspec

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.outcome import Cell, erred
from evalmesh.core.records import Record

Columns = list[list[Cell]]
"""A job's outcomes: a column for each evaluation, with a cell for each record."""

Report = Callable[[Columns], None]

CANCELLED = ErrorInfo("cancelled", "The batch was stopped before this evaluation finished.")
LATE = ErrorInfo("deadline", "The deadline passed before this evaluation finished.")


class Bulk(msgspec.Struct, eq=False):
    """What the jobs of one `run_many` share."""

    scope: str | None = None
    """Names the work across restarts of the caller, so that a durable engine can return earlier results."""
    around: Callable[[int], AbstractContextManager[Any]] | None = None
    """Given a record's position, a context to be in while it is scored or reported: its own trace."""
    on_job: Callable[["Job", Columns], None] | None = None
    """Told of each job's last word as soon as it arrives, in any order and on any thread."""
    position_of: Callable[[int], int] | None = None
    """Given how many records were read before one, its position, for a caller that reads out of order."""
    exported: bool = True
    """The outcomes are scores, which telemetry should hear of."""
    expects_more: bool = False
    """The input has not ended yet."""
    abandoned: bool = False


class Job(msgspec.Struct, eq=False):
    """Some evaluations, all plain or all coroutines, on some records."""

    evaluations: Sequence[Evaluation]
    records: Sequence[Record]
    context: Context
    """The caller's context variables, which include its span."""
    created: float
    """When the caller asked, by `time.monotonic`."""
    cheap: bool = False
    """The evaluations are known to be so quick that running them side by side gains nothing."""
    positions: Sequence[int] = (0,)
    """Where each record stood in the input of `run_many`."""
    bulk: Bulk | None = None
    deadline: float = math.inf
    width: int | None = None
    """The most evaluations of this job that may run at once."""
    is_fallback: bool = False
    has_fallback_backend: bool = False
    """Another backend can take the job, so an engine that is down should say so rather than wait."""

    def only(self, evaluations: Sequence[Evaluation], rows: Sequence[int] | None = None) -> "Job":
        """Return a job with these evaluations, and with only these records if `rows` is given."""
        part = msgspec.structs.replace(self, evaluations=evaluations)
        if rows is not None:
            part.records = [self.records[row] for row in rows]
            part.positions = [self.positions[row] for row in rows]
        return part

    def reason_to_stop(self, now: float) -> ErrorInfo | None:
        """Return the error for unfinished evaluations, if nobody waits for them any longer."""
        if self.bulk is not None and self.bulk.abandoned:
            return CANCELLED
        return LATE if now >= self.deadline else None

    def failed(self, error: ErrorInfo) -> Columns:
        return [[erred(evaluation.name, error) for _ in self.records] for evaluation in self.evaluations]


class Assembly:
    """Collects a job's cells from the parts that it was cut into, and reports them once all are in."""

    def __init__(self, job: Job, report: Report) -> None:
        self._columns: list[list[Any]] = [[None] * len(job.records) for _ in job.evaluations]
        self._missing = len(job.records) * len(job.evaluations)
        self._report = report
        self._lock = threading.Lock()

    def put(self, column: int, rows: Iterable[int] | None, cells: Sequence[Cell]) -> None:
        """Place cells that are still missing, at `rows` or else as the whole column."""
        if not cells:
            return
        if rows is None:
            self._columns[column] = list(cells)
        else:
            for row, cell in zip(rows, cells, strict=True):
                self._columns[column][row] = cell
        with self._lock:
            self._missing -= len(cells)
            complete = not self._missing
        if complete:
            self._report(self._columns)

    def slot(self, columns: Sequence[int], rows: Sequence[int] | None = None) -> Report:
        """Return the `report` for a part that holds these columns and rows."""

        def report(part: Columns) -> None:
            for column, cells in zip(columns, part, strict=True):
                self.put(column, rows, cells)

        return report
