"""Hands finished records to everyone who wants them: the saver, telemetry, `on_result` and the caller."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial

import msgspec

from evalmesh import telemetry
from evalmesh.core.batch import BatchEvalResult
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import Columns, Job
from evalmesh.core.outcome import Outcome
from evalmesh.core.plain import to_plain
from evalmesh.core.records import Record, typical_size
from evalmesh.core.redaction import finder_bindings, found_in_attributes, hider
from evalmesh.core.saving import LiveRun, Origin, Saver, ScoredRecord
from evalmesh.core.usage import add_usage
from evalmesh.runner.backlog import Backlog
from evalmesh.runner.errors import ErrorLog
from evalmesh.runner.handle import EvaluatorResult
from evalmesh.runtime.forks import PerProcess
from evalmesh.runtime.logs import logger
from evalmesh.runtime.threads import Threads, shared_threads
from evalmesh.runtime.timers import clock

OnResult = Callable[[Record, BatchEvalResult], object]

in_callback: ContextVar[bool] = ContextVar("evalmesh_in_callback", default=False)
"""True in a background record's `on_result`, and in the callbacks of its future."""


class Delivery:
    """Where one evaluator's results go."""

    def __init__(
        self,
        run: LiveRun,
        saver: Saver | None,
        on_result: OnResult | None,
        capture_content: bool,
        has_deadline: bool,
    ) -> None:
        self._run, self._saver, self.on_result, self.has_deadline = run, saver, on_result, has_deadline
        self.capture = run.finders if capture_content else None
        self.finders = finder_bindings(run.evaluations) or None
        self.errors = PerProcess(ErrorLog)
        self.wants_streamed = on_result is not None or saver is not None
        self.threads = Threads(limit=32)

    def note_error(self, evaluation: str, error: ErrorInfo) -> None:
        self.errors.get().add(evaluation, error)

    def keep(self, batch: BatchEvalResult, origin: Origin, size: int) -> None:
        """Add what was spent on the record beforehand, and save it if there is a live run."""
        for name, usage in (origin.spent or {}).items():
            outcome = batch.get_by_name(name)[0]
            outcome.usage = add_usage(outcome.usage, usage)
        self.save(batch, origin, size)

    def save(self, batch: BatchEvalResult, origin: Origin, size: int) -> None:
        if self._saver is not None:
            self._saver.save(ScoredRecord(self._run, dict(batch.record), tuple(batch.results), origin, size))

    def observe(self, batch: BatchEvalResult, origin: Origin | None, since: float | None = None) -> None:
        """Run the host's exporters and callback. `since` is when a background record was submitted."""
        if telemetry.is_imported():
            self.export(batch, origin, since)
        if self.on_result is not None:
            self._call_back(self.on_result, batch)

    def export(self, batch: BatchEvalResult, origin: Origin | None, since: float | None = None) -> None:
        attributes = None if origin is None else origin.attributes
        if attributes and (found := found_in_attributes(self._run.finders, attributes)):
            attributes = hider(found)(to_plain(attributes))
        telemetry.report(batch.record, batch.results, self.capture, attributes, since)

    def streamed(self, batch: BatchEvalResult) -> None:
        """On the thread that reads a `run_many`, which has seen to telemetry."""
        if self._saver is not None:
            self._saver.keep_pace()
            self.keep(batch, Origin({}, time.time()), typical_size([batch.record]))
        if self.on_result is not None:
            self._call_back(self.on_result, batch)

    def _call_back(self, on_result: OnResult, batch: BatchEvalResult) -> None:
        try:
            on_result(batch.record, batch)
        except Exception:
            logger.exception("on_result raised")


class BackgroundCall(msgspec.Struct):
    """One record of `run`. The host's code may be slow, so none of it runs on the timer thread."""

    delivery: Delivery
    backlog: Backlog
    job: Job
    origin: Origin | None
    result: EvaluatorResult

    def finish(self, columns: Columns) -> None:
        """On whichever thread ended the record's last evaluation."""
        delivery, job = self.delivery, self.job
        if self.backlog.calls.pop(job, None) is None:  # It was stopped, and has its result.
            return
        batch = BatchEvalResult(job.records[0], first_row(columns), delivery.finders)
        for outcome in batch.results:
            if outcome.error is not None:
                delivery.note_error(outcome.eval_name, outcome.error)
        if job.hand_off is not None and job.hand_off.is_saved_by_worker and _is_first_attempt(batch):
            self.backlog.count("handed_off")
            own = BatchEvalResult(dict(batch.record), list(batch.results))
            save = partial(delivery.keep, own, job.hand_off.origin, job.record_bytes)
            job.hand_off.if_taken_back(partial(_save_after_all, self.backlog, save))
        elif self.origin is not None:
            delivery.keep(batch, self.origin, job.record_bytes)
        is_observed = delivery.on_result is not None or telemetry.is_imported()
        if not is_observed or delivery.has_deadline:  # A caller with a deadline gets its result first.
            self._hand_over(batch, observe_later=is_observed)
        elif delivery.on_result is None and not clock.is_current_thread():
            self._observe(batch, then=partial(self._hand_over, batch))
        else:
            self._start_observing(batch, then=partial(self._hand_over, batch))

    def save_so_far(self, columns: Columns) -> None:
        """Save the scores that a pending record has. If it finishes, the rest replace its errors."""
        job = self.job
        if self.origin is not None and not (job.hand_off and job.hand_off.is_saved_by_worker):
            batch = BatchEvalResult(job.records[0], first_row(columns))
            self.delivery.save(batch, self.origin, job.record_bytes)

    def _hand_over(self, batch: BatchEvalResult, observe_later: bool = False) -> None:
        has_future = self.result.store(batch)
        if not has_future and not observe_later:
            self.backlog.release(1, self.job.record_bytes)
            self.result.announce()
            return
        self.backlog.begin_callbacks()
        announce = partial(self.job.context.copy().run, self._announce, batch, observe_later)
        # A future runs its callbacks as it is settled.
        shared_threads.start(announce) if has_future and clock.is_current_thread() else announce()

    def _announce(self, batch: BatchEvalResult, observe_later: bool) -> None:
        in_callback.set(True)
        end = partial(self.backlog.end_callbacks, self.job.record_bytes)
        try:
            self.result.announce()
        finally:
            self._start_observing(batch, then=end) if observe_later else end()

    def _start_observing(self, batch: BatchEvalResult, then: Callable[[], None]) -> None:
        # A callback may wait for a record that it submitted, which must not queue for its thread.
        threads = shared_threads if self.job.context.get(in_callback) else self.delivery.threads
        threads.start(self._observe, batch, then)

    def _observe(self, batch: BatchEvalResult, then: Callable[[], None]) -> None:
        context = self.job.context.copy()
        context.run(in_callback.set, True)
        try:
            context.run(self.delivery.observe, batch, self.origin, self.job.created)
        finally:
            then()


def _save_after_all(backlog: Backlog, save: Callable[[], None]) -> None:
    backlog.count("handed_off", -1)
    save()


def _is_first_attempt(batch: BatchEvalResult) -> bool:
    """A worker saves the first attempt, so the caller saves what its retries and fallbacks made of that."""
    return not any(outcome.degraded or outcome.attempts > 1 for outcome in batch.results)


def first_row(columns: Columns) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for column in columns:
        outcomes += column[0]
    return outcomes
