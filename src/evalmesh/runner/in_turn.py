"""`fail_fast`: run a job's evaluations one after another, on the records that none has failed yet."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from evalmesh.core.job import Assembly, Columns, Job, Report
from evalmesh.core.outcome import ERROR, FAILED, skipped


class InTurn:
    def __init__(self, job: Job, report: Report, send: Callable[[Job, Report], None]) -> None:
        self._job, self._send, self._assembly = job, send, Assembly(job, report)
        self._column = 0
        self._rows: Sequence[int] = range(len(job.records))

    def advance(self) -> None:
        """Whichever comes second, the report or the return of `send`, goes on; so nothing recurses."""
        while self._rows and self._column < len(self._job.evaluations):
            arrivals = itertools.count()
            part = self._job.only([self._job.evaluations[self._column]], self._rows)
            self._send(part, partial(self._reported, arrivals))
            if not next(arrivals):
                return

    def _reported(self, arrivals: "itertools.count[int]", columns: Columns) -> None:
        (cells,), rows, column = columns, self._rows, self._column
        stops = [any(outcome.status in (FAILED, ERROR) for outcome in cell) for cell in cells]
        self._rows, self._column = (
            [row for row, stop in zip(rows, stops, strict=True) if not stop],
            column + 1,
        )
        if stopped := list(itertools.compress(rows, stops)):
            why = f"{self._job.evaluations[column].name} did not pass, and fail_fast is on."
            for place, later in enumerate(self._job.evaluations[column + 1 :], column + 1):
                self._assembly.put(place, stopped, [skipped(later.name, why) for _ in stopped])
        self._assembly.put(column, rows, cells)
        if next(arrivals):
            self.advance()
