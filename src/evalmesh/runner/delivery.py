"""Hand finished records to everyone who wants them: telemetry, `on_result` and the caller."""

import logging
from collections.abc import Callable, Container

from evalmesh import telemetry
from evalmesh.core.batch import BatchEvalResult
from evalmesh.core.job import Columns, Job
from evalmesh.core.outcome import Outcome
from evalmesh.core.records import Record
from evalmesh.runner.backlog import Backlog
from evalmesh.runner.handle import EvaluatorResult
from evalmesh.runtime.threads import Threads, shared_threads
from evalmesh.runtime.timers import clock

OnResult = Callable[[Record, BatchEvalResult], object]

logger = logging.getLogger("evalmesh")


class Delivery:
    """Exporters and callbacks are the host's code and may be slow, so none runs on the timer thread."""

    def __init__(self, backlog: Backlog, on_result: OnResult | None, capture: bool, urgent: bool) -> None:
        """An `urgent` caller has a deadline, and gets its result before the others rather than after."""
        self._backlog, self._on_result, self._capture, self._urgent = backlog, on_result, capture, urgent
        self._threads = Threads(limit=32)

    def at_once(self, batch: BatchEvalResult, scored: bool = True) -> None:
        """On the caller's thread, while its span is still open."""
        if telemetry.is_imported():
            telemetry.report(batch, self._capture, in_place=True)
        if self._on_result is not None and scored:
            self._call_back(batch)

    def in_background(self, job: Job, size: int, result: EvaluatorResult, columns: Columns) -> None:
        batch = BatchEvalResult(job.records[0], first_row(columns))
        if self._on_result is None and not telemetry.is_imported():
            self._hand_over(result, batch, size)
        elif self._urgent:
            self._backlog.begin_follow_up()
            self._hand_over(result, batch, size)
            self._threads.start(self._observe, job, batch, self._backlog.end_follow_up)
        elif self._on_result is not None or clock.is_current_thread():
            self._threads.start(self._observe, job, batch, lambda: self._hand_over(result, batch, size))
        else:
            self._observe(job, batch, lambda: self._hand_over(result, batch, size))

    def in_bulk(self, job: Job, columns: Columns, unscored: Container[int] = ()) -> list[BatchEvalResult]:
        """On the thread that iterates, which a slow exporter or callback therefore slows down."""
        rows = zip(job.records, zip(*columns, strict=True), strict=True)
        batches = [BatchEvalResult(record, list(sum(cells, ()))) for record, cells in rows]
        if telemetry.is_imported() and (job.bulk is None or job.bulk.exported):
            telemetry.report_many(job, batches, self._capture)
        if self._on_result is not None:
            for row, batch in enumerate(batches):
                if row not in unscored:
                    self._call_back(batch)
        return batches

    def _observe(self, job: Job, batch: BatchEvalResult, then: Callable[[], None]) -> None:
        try:
            if telemetry.is_imported():
                job.context.copy().run(telemetry.report, batch, self._capture, since=job.created)
            if self._on_result is not None:
                job.context.copy().run(self._call_back, batch)
        finally:
            then()

    def _hand_over(self, result: EvaluatorResult, batch: BatchEvalResult, size: int) -> None:
        if not result.store(batch):
            self._backlog.release(1, size)
            result.announce()
            return
        # A future runs its callbacks as it is settled, and `flush` must find it done.
        self._backlog.begin_follow_up()
        self._backlog.release(1, size)
        if clock.is_current_thread():
            shared_threads.start(self._settle_future, result)
        else:
            self._settle_future(result)

    def _settle_future(self, result: EvaluatorResult) -> None:
        try:
            result.announce()
        finally:
            self._backlog.end_follow_up()

    def _call_back(self, batch: BatchEvalResult) -> None:
        assert self._on_result is not None
        try:
            self._on_result(batch.record, batch)
        except Exception:
            logger.exception("on_result raised")


def first_row(columns: Columns) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for column in columns:
        outcomes += column[0]
    return outcomes
