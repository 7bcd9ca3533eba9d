"""A job that has not been reported yet, and the ways to cut it up."""

import math
from collections.abc import Sequence

import msgspec

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import Assembly, Columns, Job, Report
from evalmesh.runtime.threads import call_logged

_PARTS = 8
"""Each round of a search for a bad record costs a dead process, so it cuts finer than halves."""


class Errand(msgspec.Struct, eq=False):
    job: Job
    waiting: list[Report]
    """Holds the job's `report` until somebody takes it, so that it is called once."""
    since: float
    apart: bool = False
    """It was cut from something that went wrong, and must not be joined to others again."""
    crashes: int = 0
    """How often a worker died while it held this single cell."""

    @property
    def cells(self) -> int:
        return len(self.job.records) * len(self.job.evaluations)

    def finish(self, columns: Columns) -> None:
        if report := self._take():
            call_logged(report, columns)

    def fail(self, error: ErrorInfo) -> None:
        self.finish(self.job.failed(error))

    def divide(self, parts: Sequence[tuple[Sequence[int], Sequence[int]]], apart: bool) -> list["Errand"]:
        """Hand the job over to new errands, each with some columns and rows."""
        if (report := self._take()) is None:
            return []
        job, assembly = self.job, Assembly(self.job, report)
        return [
            Errand(
                job.only([job.evaluations[column] for column in columns], rows),
                [assembly.slot(columns, rows)],
                self.since,
                apart or self.apart,
            )
            for columns, rows in parts
        ]

    def narrow(self) -> list["Errand"]:
        """Cut it by records or, if there is only one, by evaluations."""
        columns, rows = range(len(self.job.evaluations)), range(len(self.job.records))
        if len(rows) == 1:
            return self.divide([([column], rows) for column in columns], apart=True)
        step = math.ceil(len(rows) / _PARTS)
        return self.divide([(columns, rows[start : start + step]) for start in rows[::step]], apart=True)

    def _take(self) -> Report | None:
        try:
            return self.waiting.pop()
        except IndexError:
            return None


def narrow(errands: Sequence[Errand]) -> list[Errand]:
    """Return smaller errands in place of those that shared a parcel."""
    if len(errands) == 1:
        return errands[0].narrow()
    for errand in errands:
        errand.apart = True
    return list(errands)
