"""`FrameworkEvaluator`: the one object that users run records through, in every mode."""

import inspect
import os
import re
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from contextvars import copy_context
from datetime import datetime
from enum import StrEnum
from functools import partial
from time import monotonic
from time import time as wall_time
from typing import Any, Literal, Self

from msgspec.structs import asdict, replace

from evalmesh import telemetry
from evalmesh.backends.inline import InlineBackend
from evalmesh.backends.urls import resolve
from evalmesh.core import loading
from evalmesh.core.backend import Backend, check_count
from evalmesh.core.batch import BatchEvalResult
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.evaluation import to_evaluations
from evalmesh.core.execute import execute
from evalmesh.core.job import Around, Batch, Collector, Columns, Job, collect, not_started
from evalmesh.core.outcome import Outcome, skipped
from evalmesh.core.records import Record, as_record, snapshot
from evalmesh.core.saving import MAX_ID_LENGTH, HandOff, LiveRun, Origin, Saver
from evalmesh.core.usage import Usage
from evalmesh.runner import exiting
from evalmesh.runner.backlog import Backlog, Stats
from evalmesh.runner.delivery import BackgroundCall, Delivery, OnResult, first_row, in_callback
from evalmesh.runner.guard import Chunks, GuardedReply, guarded
from evalmesh.runner.handle import DualIterator, EvaluatorResult
from evalmesh.runner.in_order import BatchStream, Reorder
from evalmesh.runner.sampling import Sampler
from evalmesh.runner.stream import Stream
from evalmesh.runtime.forks import PerProcess
from evalmesh.scheduling import scheduled
from evalmesh.scheduling.dispatch import dispatcher

MAX_PENDING = 100_000

_SAMPLED_OUT = "The record was not sampled."
_OVERLOADED = ErrorInfo("overloaded", "The queue is full. Raise max_pending, or set on_full='wait'.")
_TRACE_ID = re.compile("[0-9a-f]{32}")


class ExecutionMode(StrEnum):
    """Where evaluations run: on the caller's thread, in the background, or on a cluster."""

    BLOCKING = "blocking"
    NON_BLOCKING = "non_blocking"
    DISTRIBUTED = "distributed"


class FrameworkEvaluator:
    """Runs evaluations on records. It is thread-safe, and a context manager that closes it.

    The factories, such as `async_evaluator`, are the usual way to make one.

    Args:
        evaluations: Functions, built-ins or `Evaluation` objects, each with a name of its own.
        mode: Blocking mode takes no backend, and none of the options for one or for the queue.
        backend: A backend or its URL. Threads by default.
        max_workers: How many evaluations run at once.
        timeout_seconds: For one evaluation of one record, from its start. 300 by default.
        fail_fast: Run a record's evaluations in turn, and skip the rest after a failure or an error.
        on_result: Called with each scored record and its batch. Its exceptions are logged.
        sample_rate: The share of records to score. The rest are skipped.
        sample_by: An attribute or field. Records that share its value are all scored, or all skipped.
        max_pending: Past this many records, or about 256 MB of them, the queue is full.
        on_full: "reject" answers with `overloaded` errors, and "wait" makes `run` block.
        capture_content: Put records, reasons and error messages in telemetry, unless `PII` or `Secrets`
            objects to the record.
        save_to: The name of a live run, to which each scored record is added with its text.
        saver: What adds them. The factories give an `evalmesh.live.StoreSaver`.
        owns: Backends that were made for this evaluator, and that `close` therefore ends.

    Example:
        with FrameworkEvaluator([is_brief], "non_blocking") as evaluator:
            assert evaluator.run({"response": "Yes."}).wait().passed
    """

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
        sample_by: str | None = None,
        max_pending: int = MAX_PENDING,
        on_full: Literal["reject", "wait"] = "reject",
        capture_content: bool = False,
        save_to: str | None = None,
        saver: Saver | None = None,
        owns: Sequence[Backend] = (),
    ) -> None:
        self.evaluations = to_evaluations(evaluations)
        self.mode = ExecutionMode(mode)
        self._blocking = self.mode is ExecutionMode.BLOCKING
        if not self.evaluations:
            raise ValueError("An evaluator needs at least one evaluation.")
        self._sampler = Sampler(sample_rate, sample_by)
        if save_to is not None and (not isinstance(save_to, str) or not save_to.strip() or "://" in save_to):
            raise ValueError("save_to must be a name, such as 'prod-chat'. EVALMESH_URL chooses the store.")
        if (save_to is None) != (saver is None):
            raise TypeError("Give save_to and saver together, or use a factory such as async_evaluator.")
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
        self._scheduled = scheduled(self.backend)
        watch = None if self._blocking and saver is None else exiting.flush_at_exit
        self._backlog = PerProcess(partial(Backlog, max_pending, watch))
        self._saver, self._live_run = saver, LiveRun(save_to or "", self.evaluations, fail_fast)
        has_deadline = self.backend.deadline_seconds is not None
        self._delivery = Delivery(self._live_run, saver, on_result, capture_content, has_deadline)
        self._schedule = dispatcher(self.evaluations, self._scheduled, fail_fast, self._delivery.note_error)
        self._is_direct = self._blocking and self._schedule == self._scheduled.schedule
        self._closed = False
        if saver is not None:
            for evaluation in self.evaluations:
                evaluation.fingerprint  # noqa: B018 (taken now, before a call changes what it describes)
            exiting.save_at_exit(saver)

    def run(
        self,
        record: object,
        attributes: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        time: datetime | None = None,
        trace_id: str | None = None,
    ) -> EvaluatorResult:
        """Score one record. Outside blocking mode this returns at once, and later changes do not affect it.

        Args:
            record: A mapping, a dataclass or a model.
            attributes: Labels, such as the model or the tenant, for the live run and for telemetry.
            id: Your own name for the record. A live run keeps one record with each id.
            time: When it happened, with a time zone. Left out, now.
            trace_id: The trace that it belongs to, as 32 hex digits. Left out, the current one.

        Example:
            evaluator.run({"response": "Yes."}, attributes={"model": "m-2"})
        """
        if self._closed or loading.in_progress:  # Asked here first, to spare each record a call.
            self._check_open()
        origin, size = None, 0
        if attributes is not None or id is not None or time is not None or trace_id is not None:
            origin, size = _origin_of(attributes, id, time, trace_id)
        elif self._saver is not None:
            origin = Origin({}, wall_time(), None, telemetry.current_trace_id())
        if self.sample_rate < 1:
            trace_id = trace_id or telemetry.current_trace_id()
            if (unsampled := self._unless_sampled(record, attributes, trace_id)) is not None:
                return EvaluatorResult(unsampled, not self._blocking)
        return self._run_here(record, origin, size) if self._blocking else self._start(record, origin, size)

    def run_many(self, records: Iterable[Any] | AsyncIterable[Any]) -> BatchStream:
        """Score any number of records in bounded memory, and yield a batch for each, in input order.

        Example:
            passed = sum(batch.passed for batch in evaluator.run_many(records))
        """
        if isinstance(records, Mapping | str):
            raise TypeError("run_many takes an iterable of records. For one record, use run.")
        unsampled = self._unless_sampled if self.sample_rate < 1 else None
        reorder = Reorder(self.evaluations, self.stream, self._delivery, unsampled)
        return BatchStream(records, reorder, self._blocking)

    def guard(
        self,
        chunks: Chunks,
        record: object = None,
        *,
        field: str = "response",
        redact: bool = False,
        hold: bool = False,
        attributes: Mapping[str, Any] | None = None,
    ) -> DualIterator[str]:
        """Yield a streamed reply as it passes the checks, and raise `Blocked` if the whole of it does not.

        Args:
            chunks: The parts of the reply. None counts as no text.
            record: The other fields that the checks need, such as the question and the context.
            field: The name under which the checks get the reply.
            redact: Replace what `PII` and `Secrets` find, rather than block it.
            hold: Check only the whole reply, once, and release nothing before that.
            attributes: As for `run`. The reply counts, and is saved, as one record.

        Example:
            async for text in guardrail.guard(chunks, {"question": question}, redact=True):
                await send(text)
        """
        if self.sample_rate < 1:
            raise ValueError("A guard checks every reply, so its evaluator cannot have a sample_rate.")
        if redact and self._live_run.fail_fast:
            raise ValueError("With fail_fast, a find would skip the later checks. Leave it out to redact.")
        others, _ = snapshot({} if record is None else record)

        def run_whole(whole: Record, spent: dict[str, Usage]) -> EvaluatorResult:
            self._check_open()
            origin, size = _origin_of(attributes, None, None, None)
            origin.spent = spent or None
            return (self._run_here if self._blocking else self._start)(whole, origin, size)

        reply = GuardedReply(self.evaluations, others, field, redact, hold)
        return guarded(chunks, partial(reply.take, self._run_unrecorded, run_whole))

    def warm_up(self) -> None:
        """Load what the checks and their fallbacks need in this process, such as models. It scores nothing.

        No deadline or breaker applies, and a check that cannot load raises its error here.
        """
        for evaluation in self.evaluations:
            for each in evaluation.chain():
                if warm_up := getattr(each.source, "warm_up", None):
                    warm_up()
                if each.is_async:
                    from evalmesh.runtime.loops import loop_at

                    loop_at(0)

    def stream(
        self,
        wake: Callable[[], object],
        *,
        scope: str | None = None,
        around: Around | None = None,
        max_workers: int | None = None,
        exported: bool = True,
    ) -> Stream:
        """Return what `run_many` drives, for a caller that has a loop of its own and wants no order.

        `wake` is called, from any thread, when there is something to take or room for more. Outcomes
        go to telemetry if they are `exported`. The other options are those of a `Batch`.
        """
        self._check_open()
        batch = Batch(scope, around, max_workers, wake)
        exporter = telemetry.BatchExporter(self._delivery.capture, around) if exported else None
        return Stream(self.evaluations, self._scheduled, self._schedule, self._backlog.get(), batch, exporter)

    @property
    def stats(self) -> Stats:
        """Counts of this process's records: those that were submitted, and what has become of them."""
        stats = self._backlog.get().stats
        return stats if self._saver is None else replace(stats, **asdict(self._saver.counts))

    @property
    def room(self) -> int:
        """About how many more records `run` can take now, with none rejected or dropped unsaved."""
        backlog = self._backlog.get()
        if self._saver is None:
            return backlog.room
        return max(0, min(backlog.room, self._saver.room - backlog.stats.pending))

    def health(self) -> dict[str, Any]:
        """Return `stats`, the `errors` of background records, and the state of the store and the backend."""
        health = {"stats": asdict(self.stats), "errors": self._delivery.errors.get().health()}
        if self._saver is not None:
            health["store"] = self._saver.health()
        return health | self.backend.health()

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until pending records are scored and saved, and return whether that came in time.

        With no `timeout`, it still waits no more than 30 seconds for the store.
        """
        start = monotonic()
        if not self._blocking and not self._backlog.get().flush(timeout):
            return False
        left = exiting.STORE_SECONDS if timeout is None else start + timeout - monotonic()
        return self._saver is None or self._saver.flush(left)

    def close(self, timeout: float | None = None) -> None:
        """Finish pending records, save them, flush telemetry, and end the backends that this evaluator made.

        With a `timeout` it ends in about so many seconds. A record that is not finished by then keeps the
        scores that it has, gets `cancelled` errors for the rest, and counts in `stats.unfinished`.
        """
        backlog = self._backlog.get()
        self._closed = backlog.is_closed = True
        try:
            exiting.wind_down(
                [] if self._blocking else [backlog], [self._saver] if self._saver else [], timeout
            )
        finally:
            while self._owned:
                self._owned.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self.close(0 if kind is KeyboardInterrupt else None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        import asyncio

        # Ctrl-C reaches a coroutine as a cancellation.
        await asyncio.to_thread(
            self.close, 0 if kind in (KeyboardInterrupt, asyncio.CancelledError) else None
        )

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError("This evaluator is closed.")
        if loading.in_progress:
            raise loading.running_during_load()

    def _unless_sampled(
        self, record: object, attributes: Mapping[str, Any] | None = None, trace_id: str | None = None
    ) -> BatchEvalResult | None:
        if self._sampler.takes(record, attributes, trace_id):
            return None
        self._backlog.get().count("sampled_out")
        outcomes = [skipped(each.name, _SAMPLED_OUT)[0] for each in self.evaluations]
        return BatchEvalResult(as_record(record), outcomes, self._delivery.finders)

    def _run_unrecorded(self, record: Record) -> EvaluatorResult:
        """Score a record that nothing is to count, save or export, such as part of a reply."""
        self._check_open()
        result, record = EvaluatorResult(), as_record(record)

        def done(columns: Columns) -> None:
            result.store(BatchEvalResult(record, first_row(columns), self._delivery.finders))
            result.announce()

        job = Job(self.evaluations, (record,), copy_context(), monotonic())
        self._schedule(job, collect(job, done))
        return result

    def _run_here(self, given: object, origin: Origin | None, size: int) -> EvaluatorResult:
        record, record_size = (as_record(given), 0) if self._saver is None else snapshot(given)
        if self._is_direct:
            outcomes: list[Outcome] = []
            for evaluation in self.evaluations:
                outcomes += execute(evaluation, record)
            batch = BatchEvalResult(record, outcomes, self._delivery.finders)
        else:
            batch = self._run_unrecorded(record).batch
        self._backlog.get().count("completed")
        if origin is not None:
            self._delivery.keep(batch, origin, size + record_size)
        self._delivery.observe(batch, origin)
        return EvaluatorResult(batch)

    def _start(self, given: object, origin: Origin | None, size: int) -> EvaluatorResult:
        record, record_size = snapshot(given)
        backlog, size = self._backlog.get(), size + record_size
        if not backlog.admit(size, self._wait_for_room, in_callback.get()):
            return EvaluatorResult(self._rejected(record, origin), True)
        job = Job(self.evaluations, (record,), copy_context(), monotonic(), record_bytes=size)
        if origin is not None and self._saver is not None:
            if not origin.spent and self._scheduled.takes_hand_off(job):
                origin.id = origin.id or os.urandom(16).hex()
                job.hand_off = HandOff(self._live_run, origin)
            else:
                self._saver.connect()
        call = BackgroundCall(self._delivery, backlog, job, origin, EvaluatorResult(None, True))
        collector = Collector(job, call.finish)
        backlog.calls[job] = collector, call
        self._schedule(job, collector.deliver)
        return call.result

    def _rejected(self, record: Record, origin: Origin | None) -> BatchEvalResult:
        outcomes = [not_started(evaluation.name, _OVERLOADED)[0] for evaluation in self.evaluations]
        batch = BatchEvalResult(record, outcomes, self._delivery.finders)
        if telemetry.is_imported():
            telemetry.count("rejected", 1, {})
            self._delivery.export(batch, origin)
        return batch


def _origin_of(
    attributes: Mapping[str, Any] | None, id: str | None, time: datetime | None, trace_id: str | None
) -> tuple[Origin, int]:
    """Also return the size of the attributes. One value that the store refused would cost a whole batch."""
    if attributes is not None and type(attributes) is not dict and not isinstance(attributes, Mapping):
        raise TypeError(f"attributes must be a mapping, not {type(attributes).__name__}.")
    if id is not None and not (isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH):
        raise ValueError(f"id must be text of 1 to {MAX_ID_LENGTH} characters.")
    if time is not None and not (isinstance(time, datetime) and time.tzinfo and time.timestamp() >= 0):
        raise ValueError(f"time must be a datetime with a time zone, from 1970 on, not {time!r}.")
    if trace_id is not None and not (isinstance(trace_id, str) and _TRACE_ID.fullmatch(trace_id)):
        raise ValueError(f"trace_id must be 32 hex digits in lower case, not {trace_id!r}.")
    labels, size = snapshot(attributes) if attributes else ({}, 0)
    when = wall_time() if time is None else time.timestamp()
    return Origin(labels, when, id, trace_id or telemetry.current_trace_id()), size
