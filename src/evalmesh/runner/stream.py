"""Many records in, and their outcomes out as they finish. `run_many` and experiments are built on it."""

import threading
from collections.abc import Sequence
from contextvars import copy_context
from time import monotonic
from typing import Any

from evalmesh import telemetry
from evalmesh.core.backend import ScheduledBackend
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.job import CANCELLED, Batch, Columns, Job
from evalmesh.core.outcome import Cell
from evalmesh.core.records import Record, as_record, typical_size
from evalmesh.runner.backlog import MAX_PENDING_BYTES, Backlog
from evalmesh.runtime.timers import Alarm, clock
from evalmesh.scheduling.dispatch import Schedule

MAX_OUTSTANDING = 32_000
_GATHER_SECONDS, _GATHER_SHARE = 0.005, 1 / 8
"""Outcomes gather for this long, or until they are this share of the outstanding records.

To wake the caller for each one would cost a quarter of a judge's CPU, in switches between threads.
"""

Row = tuple[int, Sequence[Cell | None]]
"""A record's key, and a cell for each evaluation. None stands for one that has not finished."""


class Stream:
    """Scores records in any order. No method waits, so one loop can drive several streams.

    One thread calls `room`, `put` and `take`, and calls them again after each `wake` of the batch.
    """

    def __init__(
        self,
        evaluations: tuple[Evaluation, ...],
        backend: ScheduledBackend,
        schedule: Schedule,
        backlog: Backlog,
        batch: Batch,
        exporter: telemetry.BatchExporter | None,
    ) -> None:
        self.outstanding = 0
        """Records that were put, and have not been taken for the last time."""
        self.error: ErrorInfo | None = None
        """The error that stopped the stream, since every record would meet it."""
        self._evaluations, self._backend, self._schedule = evaluations, backend, schedule
        self._backlog, self._exporter = backlog, exporter
        self._columns = {evaluation: column for column, evaluation in enumerate(evaluations)}
        self._batch, self._wake, self._is_woken = batch, batch.wake, False
        batch.wake = self._wake_once
        self._alarm, self._taken_at, self._gathered = Alarm(self._wake_once, clock), 0.0, 0
        self._record_bytes = 0
        self._lock = threading.Lock()
        self._whole: list[tuple[Job, Columns]] = []
        """Deliveries that hold every evaluation, which is the common case and needs no work."""
        self._partial: dict[int, list[Cell | None]] = {}
        self._changed: dict[int, tuple[Job, Record, list[Cell | None]]] = {}

    @property
    def limit(self) -> int:
        """How many records of the size last seen may be held at once."""
        fitting = max(1, MAX_PENDING_BYTES // (self._record_bytes or 1))
        return min(self._backlog.max_pending, MAX_OUTSTANDING, fitting)

    def room(self) -> int:
        """Return how many more records the backend can use now."""
        if self._batch.cancelled:
            return 0
        return max(0, min(self._backend.room(self._job((), ())), self.limit - self.outstanding))

    def put(self, keys: Sequence[int], records: Sequence[Any]) -> None:
        """Start on any number of records, which must not change meanwhile. Keys must be distinct."""
        if records:
            self.put_snapshots(keys, list(map(as_record, records)), typical_size(records))

    def put_snapshots(self, keys: Sequence[int], records: Sequence[Record], record_bytes: int) -> None:
        """Like `put`, for records of about this size that came from `snapshot`."""
        self._backlog.add(len(records))
        self._record_bytes = record_bytes
        self.outstanding += len(records)
        self._schedule(self._job(keys, records), self._deliver)

    def take(self) -> list[Row]:
        """Return the records that have news. A record comes with all its cells so far, each time."""
        self._is_woken = False
        with self._lock:
            self._taken_at, self._gathered = clock.now(), 0
            whole, self._whole = self._whole, []
            changed = [
                (key, part, record, cells.copy()) for key, (part, record, cells) in self._changed.items()
            ]
            self._changed = {}
        rows: list[Row] = []
        for part, columns in whole:
            rows += zip(part.positions, zip(*columns, strict=True), strict=True)
        rows += [(key, cells) for key, _, _, cells in changed]
        self.outstanding -= len(rows) - sum([None in cells for _, _, _, cells in changed])
        if self._batch.cancelled:
            rows = [(key, [_unless_cancelled(cell) for cell in cells]) for key, cells in rows]
        if self._exporter is not None and telemetry.is_imported():
            sources = [(part, record) for part, _ in whole for record in part.records]
            sources += [(part, record) for _, part, record, _ in changed]
            self._export(rows, sources)
        return rows

    def cancel(self) -> None:
        """Stop the work. What had finished can still be taken."""
        self._batch.cancel()

    def abandon(self) -> None:
        """Stop the work without waiting for any lock, as a finaliser must."""
        if self.outstanding and not self._batch.cancelled:
            self._batch.cancel_soon()

    def _job(self, keys: Sequence[int], records: Sequence[Record]) -> Job:
        job = Job(self._evaluations, records, copy_context(), monotonic(), positions=keys, batch=self._batch)
        job.record_bytes = self._record_bytes
        return job

    def _deliver(self, part: Job, columns: Columns) -> None:
        fatal = [error for cells in columns for cell in cells if (error := cell[0].error) and error.fatal]
        with self._lock:
            self._gathered += len(part.records)
            if len(columns) == len(self._evaluations):
                self._whole.append((part, columns))
                complete = len(part.records)
            else:
                complete = self._merge(part, columns)
            if stops := bool(fatal) and self.error is None:
                self.error = fatal[0]
        if complete:
            self._backlog.release(complete)
        if stops:
            self.cancel()
        if self._gathered >= self.outstanding * _GATHER_SHARE:
            self._wake_once()
        elif not self._is_woken:
            self._alarm.set(self._taken_at + _GATHER_SECONDS)

    def _merge(self, part: Job, columns: Columns) -> int:
        """Add some evaluations' cells to their records, and return how many records that completes."""
        places, complete = [self._columns[evaluation] for evaluation in part.evaluations], 0
        for key, record, news in zip(part.positions, part.records, zip(*columns, strict=True), strict=True):
            cells = self._partial.get(key) or self._partial.setdefault(key, [None] * len(self._evaluations))
            for place, cell in zip(places, news):  # noqa: B905 (strict= is slow)
                cells[place] = cell
            self._changed[key] = (part, record, cells)
            if None not in cells:
                del self._partial[key]
                complete += 1
        return complete

    def _export(self, rows: list[Row], sources: list[tuple[Job, Record]]) -> None:
        assert self._exporter is not None
        if self._exporter.is_heard():
            for (key, cells), (part, record) in zip(rows, sources, strict=True):
                if None not in cells:
                    outcomes = [outcome for cell in cells for outcome in cell or ()]
                    self._exporter.export(key, record, outcomes, part.created)

    def _wake_once(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            self._wake()


def _unless_cancelled(cell: Cell | None) -> Cell | None:
    return None if cell is None or cell[0].error == CANCELLED else cell
