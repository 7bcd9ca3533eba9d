"""Sends jobs to a backend, and sees to what depends on their outcomes: fallbacks and `fail_fast`."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from evalmesh.core.backend import ScheduledBackend
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.job import CANCELLED, Columns, Deliver, Job, collect
from evalmesh.core.outcome import ERROR, FAILED, Cell, error_of, skipped
from evalmesh.core.usage import add_usage

Schedule = Callable[[Job, Deliver], None]
OnError = Callable[[str, ErrorInfo], object]

_SKIPPED_AFTER = " did not pass, and fail_fast is on."


def dispatcher(
    evaluations: Sequence[Evaluation], backend: ScheduledBackend, fail_fast: bool, on_covered: OnError
) -> Schedule:
    """Return the backend's `schedule`, wrapped in only what these evaluations need.

    `on_covered` gets an evaluation's name and its error when a fallback answers, since the outcome hides it.
    """
    schedule: Schedule = backend.schedule
    if any(evaluation.fallback for evaluation in evaluations):
        schedule = partial(_schedule_with_fallbacks, schedule, on_covered)
    return partial(in_turn, schedule) if fail_fast else schedule


def _schedule_with_fallbacks(schedule: Schedule, on_covered: OnError, job: Job, deliver: Deliver) -> None:
    def delivered(part: Job, columns: Columns) -> None:
        failed = [
            _rows_for_fallback(each, cells) for each, cells in zip(part.evaluations, columns, strict=True)
        ]
        if not any(failed):
            deliver(part, columns)
            return
        for primary, cells, rows in zip(part.evaluations, columns, failed, strict=True):
            if others := sorted(set(range(len(cells))).difference(rows)):
                deliver(part.only([primary], others), [[cells[row] for row in others]])
            if rows:
                fall_back(part.only([primary], rows), [cells[row] for row in rows])

    def fall_back(part: Job, cells: list[Cell]) -> None:
        (primary,), failures = part.evaluations, dict(zip(part.positions, cells, strict=True))
        assert primary.fallback is not None

        def answered(answered: Job, columns: Columns) -> None:
            answers = zip(answered.positions, columns[0], strict=True)
            deliver(
                answered.only([primary]),
                [[_in_place_of(failures[at], answer, on_covered) for at, answer in answers]],
            )

        # Made from the job as it was given, since the backend may have put its own deadline on the part.
        spare = replace(job.only([primary.fallback]), records=part.records, positions=part.positions)
        spare.is_fallback = True
        _schedule_with_fallbacks(schedule, on_covered, spare, answered)

    schedule(job, delivered)


def _rows_for_fallback(evaluation: Evaluation, cells: list[Cell]) -> list[int]:
    if evaluation.fallback is None:
        return []
    return [row for row, cell in enumerate(cells) if error_of(cell) not in (None, CANCELLED)]


def _in_place_of(failed: Cell, answer: Cell, on_covered: OnError) -> Cell:
    """Put a fallback's answer under the name of the evaluation that it stands in for."""
    (primary,) = failed
    assert primary.error is not None
    if error := error_of(answer):
        message = f"{primary.error.message} Its fallback had an error too: {error.message}"
        primary.error = error if error == CANCELLED else replace(primary.error, message=message)
        return failed
    on_covered(primary.eval_name, primary.error)
    for outcome in answer:
        if outcome.value.name == outcome.eval_name:
            outcome.value.name = primary.eval_name
        outcome.eval_name, outcome.degraded = primary.eval_name, True
    answer[0].usage = add_usage(primary.usage, answer[0].usage)
    return answer


def in_turn(schedule: Schedule, job: Job, deliver: Deliver) -> None:
    """Schedule a job as `fail_fast` asks. A record that is handed off goes whole, and its worker does so."""
    steps = _FailFast(schedule, job, deliver)
    if job.hand_off is None:
        steps.start(0, job)
    else:
        schedule(job, collect(job, steps.take_over))


def _stops(cell: Cell) -> bool:
    # After a cancellation the later evaluations are unfinished too, and not skipped.
    return error_of(cell) != CANCELLED and any(each.status in (FAILED, ERROR) for each in cell)


class _FailFast:
    """Runs a job's evaluations one after another, each on the records that none has failed yet."""

    def __init__(self, schedule: Schedule, job: Job, deliver: Deliver) -> None:
        self._schedule, self._job, self._deliver = schedule, job, deliver
        self._lock = threading.Lock()
        self._next: deque[tuple[int, Job]] = deque()

    def start(self, column: int, rows: Job) -> None:
        """A backend may deliver before `schedule` returns, so steps queue here rather than recurse."""
        job = self._job
        step = replace(
            job, evaluations=(job.evaluations[column],), records=rows.records, positions=rows.positions
        )
        with self._lock:
            self._next.append((column, step))
            has_more = len(self._next) == 1  # Otherwise another call is in the loop below.
        while has_more:
            column, step = self._next[0]
            self._schedule(step, partial(self._delivered, column))
            with self._lock:
                self._next.popleft()
                has_more = bool(self._next)

    def take_over(self, columns: Columns) -> None:
        """Take a worker's answers for one record, and run what it skipped for an error that is now mended."""
        job = self._job
        for column, (cell,) in enumerate(columns):
            part = job.only([job.evaluations[column]])
            if (cell[0].value.reasoning or "").endswith(_SKIPPED_AFTER):
                return self.start(column, job)
            if _stops(cell):
                return self._delivered(column, part, [[cell]])
            self._deliver(part, [[cell]])
        return None

    def _delivered(self, column: int, part: Job, columns: Columns) -> None:
        (cells,), later = columns, self._job.evaluations[column + 1 :]
        self._deliver(part, columns)
        if not later:
            return
        stopped: list[int] = []
        others: list[int] = []
        for row, cell in enumerate(cells):
            (stopped if _stops(cell) else others).append(row)
        if stopped:
            why = part.evaluations[0].name + _SKIPPED_AFTER
            self._deliver(
                part.only(later, stopped), [[skipped(each.name, why) for _ in stopped] for each in later]
            )
        if others:
            self.start(column + 1, part.only(part.evaluations, others))
