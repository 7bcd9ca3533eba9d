"""Send all the evaluations of some records to a backend, and put the answers back together."""

from collections.abc import Sequence
from functools import partial

import msgspec

from evalmesh.core.backend import Backend
from evalmesh.core.errors import add_usage
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.job import CANCELLED, Assembly, Columns, Job, Report
from evalmesh.core.outcome import Cell, error_of
from evalmesh.runner.in_turn import InTurn
from evalmesh.runner.planner import Planner


class Dispatcher:
    def __init__(self, evaluations: Sequence[Evaluation], backend: Backend, fail_fast: bool) -> None:
        self.planner = Planner(evaluations, backend)
        self.has_fallbacks = any(evaluation.fallback for evaluation in evaluations)
        self._backend, self._fail_fast = backend, fail_fast

    def submit(self, job: Job, report: Report) -> None:
        groups = self.planner.groups
        if self._fail_fast:
            InTurn(job, report, self._send_one).advance()
        elif len(groups) == 1:
            job.cheap = groups[0].cheap
            self._send(job, report)
        else:
            assembly = Assembly(job, report)
            for group in groups:
                part = job.only(group.evaluations)
                part.cheap = group.cheap
                self._send(part, assembly.slot(group.columns))

    def _send_one(self, job: Job, report: Report) -> None:
        job.cheap = self.planner.is_cheap(job.evaluations[0])
        self._send(job, report)

    def _send(self, job: Job, report: Report) -> None:
        if job.bulk is not None and job.bulk.on_job is not None:
            report = partial(_tell_then_report, job, report)
        self._backend.submit_safely(job, partial(self._reported, job, report))

    def _reported(self, job: Job, report: Report, columns: Columns) -> None:
        if not job.is_fallback:
            self.planner.observe(job, columns)
        if not self.has_fallbacks:
            report(columns)
            return
        assembly = Assembly(job, report)
        for column, cells in enumerate(columns):
            self._fall_back(job, job.evaluations[column], cells, partial(assembly.put, column, None))

    def _fall_back(self, job: Job, primary: Evaluation, cells: list[Cell], put: "partial[None]") -> None:
        rows = [row for row, cell in enumerate(cells) if error_of(cell) not in (None, CANCELLED)]
        if primary.fallback is None or not rows:
            put(cells)
            return

        def merge(columns: Columns) -> None:
            for row, answer in zip(rows, columns[0], strict=True):
                cells[row] = _in_place_of(cells[row], answer)
            put(cells)

        part = job.only([primary.fallback], rows)
        part.cheap, part.is_fallback = False, True
        self._backend.submit_safely(part, partial(self._reported, part, merge))


def _tell_then_report(job: Job, report: Report, columns: Columns) -> None:
    assert job.bulk is not None and job.bulk.on_job is not None
    try:
        job.bulk.on_job(job, columns)
    finally:
        report(columns)


def _in_place_of(failed: Cell, answer: Cell) -> Cell:
    """Put a fallback's answer under the name of the evaluation that it stands in for."""
    (primary,) = failed
    assert primary.error is not None
    if error := error_of(answer):
        message = f"{primary.error.message} Its fallback erred too: {error.message}"
        primary.error = msgspec.structs.replace(primary.error, message=message)
        return failed
    for outcome in answer:
        if outcome.value.name == outcome.eval_name:
            outcome.value.name = primary.eval_name
        outcome.eval_name, outcome.degraded = primary.eval_name, True
    answer[0].usage = add_usage(primary.usage, answer[0].usage)
    return answer
