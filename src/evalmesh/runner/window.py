"""The records that a `run_many` has read and not yet handed back."""

from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

import msgspec

from evalmesh.core.batch import BatchEvalResult
from evalmesh.core.errors import BatchStopped, ErrorInfo
from evalmesh.core.job import Bulk, Columns, Report
from evalmesh.core.records import Record, snapshot
from evalmesh.runner.backlog import MAX_PENDING_BYTES
from evalmesh.runner.planner import Planner

MAX_WINDOW = 32_000
"""Records that may be read ahead of the oldest unfinished one."""

LOOK_SECONDS = 0.05
"""The longest that a driver may wait without being woken."""

_WAKE_SHARE = 4
_FILL_SECONDS = 0.05  # A slow source gets a smaller job rather than a late one.


Deliver = Callable[[Columns], list[BatchEvalResult]]
Start = Callable[[list[Record], int, Bulk, Report], Deliver]
"""Starts on some records, given the first one's position, and returns what makes their results."""


class _Chunk(msgspec.Struct):
    records: int
    size: int
    deliver: Deliver | None = None
    columns: Columns | None = None


class Window:
    """Decides when to read and what to hand back. It never waits, so both kinds of loop can drive it."""

    def __init__(
        self,
        start: Start,
        planner: Planner,
        bulk: Bulk,
        max_records: int,
        max_bytes: int,
    ) -> None:
        self.wake: Callable[[], object] = lambda: None
        self.bulk, self.max_bytes = bulk, max_bytes
        self._start, self._planner = start, planner
        self._max_records = min(max_records, MAX_WINDOW)
        self._chunks: deque[_Chunk] = deque()
        self._finished: list[None] = []  # An entry for each job that ends: other threads can append safely.
        self._running = self._read = self._delivered = self._bytes = 0
        self._fatal: ErrorInfo | None = None

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def room(self) -> int:
        """Return how many records the next job may have: none, if it is time to wait."""
        while self._finished:
            self._finished.pop()
            self._running -= 1
        if self.bulk.abandoned or self._bytes >= MAX_PENDING_BYTES:
            return 0
        # The first records may be unlike the rest, so jobs grow only as fast as the evidence.
        size = min(self._planner.records_a_job(), max(self._planner.overlap, self._read // 2))
        if self._running >= self._planner.jobs_in_flight(size):
            return 0
        return min(size, self._max_records - (self._read - self._delivered))

    def fill(self, source: Iterator[Any], room: int) -> bool:
        """Send up to `room` records as one job, and return whether the source may have more."""
        records: list[Record] = []
        size, max_bytes, end = 0, self.max_bytes, monotonic() + _FILL_SECONDS
        try:
            for given in source:
                record, record_size = snapshot(given)
                records.append(record)
                size += record_size
                if len(records) >= room or size >= max_bytes or monotonic() >= end:
                    return True
            return False
        finally:
            if records:
                self._add_chunk(records, size)

    def ready(self) -> Iterator[BatchEvalResult]:
        while self._chunks and (columns := self._chunks[0].columns) is not None:
            chunk = self._chunks.popleft()
            assert chunk.deliver is not None
            self._delivered += chunk.records
            self._bytes -= chunk.size
            yield from chunk.deliver(columns)

    def raise_if_stopped(self) -> None:
        if self._fatal is not None:
            raise BatchStopped(self._fatal)

    def _add_chunk(self, records: list[Record], size: int) -> None:
        chunk = _Chunk(len(records), size)

        def report(columns: Columns) -> None:
            for column in columns:
                for cell in column:
                    if (error := cell[0].error) is not None and error.fatal:
                        self._fatal, self.bulk.abandoned = self._fatal or error, True
            chunk.columns = columns
            self._finished.append(None)
            # Waking the driver takes the GIL from the work. With many jobs under way, it can wait for a few.
            if len(self._finished) * _WAKE_SHARE >= self._running:
                self.wake()

        chunk.deliver = self._start(records, self._read, self.bulk, report)
        self._chunks.append(chunk)
        self._running += 1
        self._read += len(records)
        self._bytes += size
