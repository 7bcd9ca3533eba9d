"""`FrameworkEvaluator`: the one object that users run records through, in every mode."""

import inspect
import random
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from contextvars import copy_context
from enum import StrEnum
from functools import partial
from time import monotonic
from typing import Any, Literal, Self

from msgspec.structs import asdict

from evalmesh import telemetry
from evalmesh.backends.inline import InlineBackend
from evalmesh.backends.urls import resolve
from evalmesh.core import loading
from evalmesh.core.backend import Backend, check_count
from evalmesh.core.batch import BatchEvalResult
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.evaluation import to_evaluations
from evalmesh.core.execute import execute
from evalmesh.core.job import Assembly, Bulk, Columns, Job, Report
from evalmesh.core.outcome import Cell, Outcome, erred, skipped
from evalmesh.core.records import Record, as_record, snapshot
from evalmesh.runner.backlog import Backlog, Stats
from evalmesh.runner.delivery import Delivery, OnResult, first_row
from evalmesh.runner.dispatch import Dispatcher
from evalmesh.runner.handle import EvaluatorResult
from evalmesh.runner.stream import BatchStream
from evalmesh.runner.window import Deliver, Window

MAX_PENDING = 100_000

_SAMPLED_OUT = "The record was not sampled."
_OVERLOADED = ErrorInfo("overloaded", "The queue is full. Raise max_pending, or set on_full='wait'.")
_random = random.SystemRandom().random  # Unaffected by the host's seed, and by a fork.


class ExecutionMode(StrEnum):
    BLOCKING = "blocking"
    NON_BLOCKING = "non_blocking"
    DISTRIBUTED = "distributed"


class FrameworkEvaluator:
    """Runs evaluations on records. Thread-safe, and a context manager that closes it."""

    def __init__(
        self,
        evaluations: Iterable[object],
        mode: ExecutionMode | str = ExecutionMode.BLOCKING,
        backend: Backend | str | None = None,
        *,
        max_workers: int | None = None,
        timeout_seconds: float | None = None,
        fail_fast: bool = False,
        on_result: OnResult | None = None,
        sample_rate: float = 1.0,
        max_pending: int = MAX_PENDING,
        on_full: Literal["reject", "wait"] = "reject",
        capture_content: bool = False,
        owns: Sequence[Backend] = (),
    ) -> None:
        """`owns` lists backends that were made for this evaluator, and that `close` therefore ends."""
        self.evaluations = to_evaluations(evaluations)
        self.mode = ExecutionMode(mode)
        self._blocking = self.mode is ExecutionMode.BLOCKING
        if not self.evaluations:
            raise ValueError("An evaluator needs at least one evaluation.")
        if not 0 <= sample_rate <= 1:
            raise ValueError(f"sample_rate must be from 0 to 1, not {sample_rate!r}.")
        if on_full not in ("reject", "wait"):
            raise ValueError(f"on_full must be 'reject' or 'wait', not {on_full!r}.")
        if on_result is not None and (not callable(on_result) or inspect.iscoroutinefunction(on_result)):
            raise TypeError("on_result must be a plain function of the record and its batch.")
        check_count("max_pending", max_pending)
        queueing = (backend, max_workers, timeout_seconds, max_pending, on_full)
        if self._blocking and queueing != (None, None, None, MAX_PENDING, "reject"):
            raise ValueError("Blocking mode has no backend, no queue and no timeout. Use async_evaluator.")
        if self.mode is ExecutionMode.DISTRIBUTED and backend is None:
            raise ValueError("Distributed mode needs a backend, such as 'celery+redis://localhost:6379/0'.")
        self._owned = list(owns)
        settings = {"max_workers": max_workers, "timeout_seconds": timeout_seconds}
        self.backend = InlineBackend() if self._blocking else resolve(backend, self._owned, **settings)
        self.sample_rate, self._wait_for_room = sample_rate, on_full == "wait"
        self._dispatcher = Dispatcher(self.evaluations, self.backend, fail_fast)
        self._direct = self._blocking and not fail_fast and not self._dispatcher.has_fallbacks
        self._backlog = Backlog(max_pending)
        urgent = self.backend.deadline_seconds is not None
        self._delivery = Delivery(self._backlog, on_result, capture_content, urgent)
        self._closed = False
        telemetry.backlogs.add(self._backlog)

    def run(self, record: object) -> EvaluatorResult:
        """Score one record. Outside blocking mode, this returns at once."""
        if self._closed or loading.in_progress:
            raise self._cannot_run()
        if self.sample_rate < 1 and not self._is_sampled():
            return self._unscored(as_record(record), partial(skipped, why=_SAMPLED_OUT))
        if self._direct:
            record = as_record(record)
            outcomes: list[Outcome] = []
            for evaluation in self.evaluations:
                outcomes += execute(evaluation, record)
        elif self._blocking:
            record, outcomes = as_record(record), []
            job = Job(self.evaluations, (record,), copy_context(), monotonic())
            self._dispatcher.submit(job, lambda columns: outcomes.extend(first_row(columns)))
        else:
            return self._start(*snapshot(record))
        batch = BatchEvalResult(record, outcomes)
        self._backlog.count_completed()
        self._delivery.at_once(batch)
        return EvaluatorResult(batch)

    def run_many(self, records: Iterable[Any] | AsyncIterable[Any], bulk: Bulk | None = None) -> BatchStream:
        """Score any number of records in bounded memory. Results come in input order."""
        if self._closed or loading.in_progress:
            raise self._cannot_run()
        if isinstance(records, Mapping | str):
            raise TypeError("run_many takes an iterable of records. For one record, use run.")
        return BatchStream(self.window(bulk or Bulk()), records)

    def window(self, bulk: Bulk) -> Window:
        """Return what `run_many` drives, for a caller that has a loop of its own."""
        limits = self._backlog.max_pending, self.backend.profile.max_bytes
        return Window(self._start_chunk, self._dispatcher.planner, bulk, *limits)

    @property
    def stats(self) -> Stats:
        return self._backlog.stats

    def health(self) -> dict[str, Any]:
        """Return the counts of records and, with resilience, its breaker states and counters."""
        return {"stats": asdict(self.stats), **self.backend.health()}

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for pending records, and return whether all of them finished in time."""
        return self._blocking or self._backlog.flush(timeout)

    def close(self) -> None:
        """Finish pending records, and end the backends that this evaluator made."""
        self._end(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._end(wait=kind is not KeyboardInterrupt)

    def _end(self, wait: bool) -> None:
        self._closed = True
        try:
            self.flush(None if wait else 0)
        finally:
            while self._owned:
                self._owned.pop().close()

    def _cannot_run(self) -> RuntimeError:
        return RuntimeError("This evaluator is closed.") if self._closed else loading.running_during_load()

    def _is_sampled(self) -> bool:
        if _random() < self.sample_rate:
            return True
        self._backlog.count_sampled_out()
        return False

    def _unscored(self, record: Record, cell_for: Callable[[str], Cell]) -> EvaluatorResult:
        batch = BatchEvalResult(record, [cell_for(evaluation.name)[0] for evaluation in self.evaluations])
        self._delivery.at_once(batch, scored=False)
        return EvaluatorResult(batch, not self._blocking)

    def _start(self, record: Record, size: int) -> EvaluatorResult:
        if not self._backlog.admit(size, self._wait_for_room):
            telemetry.count("rejected", 1, {})
            return self._unscored(record, partial(erred, error=_OVERLOADED))
        result = EvaluatorResult(None, True)
        job = Job(self.evaluations, (record,), copy_context(), monotonic())
        self._dispatcher.submit(job, partial(self._delivery.in_background, job, size, result))
        return result

    def _start_chunk(self, records: list[Record], first: int, bulk: Bulk, report: Report) -> Deliver:
        if self._closed:
            raise self._cannot_run()
        positions: Sequence[int] = range(first, first + len(records))
        if bulk.position_of is not None:
            positions = list(map(bulk.position_of, positions))
        job = part = Job(self.evaluations, records, copy_context(), monotonic(), False, positions, bulk)
        unscored = (
            [row for row in range(len(records)) if not self._is_sampled()] if self.sample_rate < 1 else []
        )
        if unscored:
            part, report = _without(job, unscored, report)

        def finished(columns: Columns) -> None:
            self._backlog.release(len(part.records))
            report(columns)

        if part.records:
            self._backlog.add(len(part.records))
            self._dispatcher.submit(part, finished)
        return partial(self._delivery.in_bulk, job, unscored=set(unscored))


def _without(job: Job, unscored: list[int], report: Report) -> tuple[Job, Report]:
    """Skip these rows, and return the job and the report for the others."""
    rows = sorted(set(range(len(job.records))).difference(unscored))
    assembly = Assembly(job, report)
    for column, evaluation in enumerate(job.evaluations):
        assembly.put(column, unscored, [skipped(evaluation.name, _SAMPLED_OUT) for _ in unscored])
    return job.only(job.evaluations, rows), assembly.slot(range(len(job.evaluations)), rows)
