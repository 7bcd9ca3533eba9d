"""What happens to one evaluation of one record, after it has failed or a breaker has refused it.

Read `Recovery.run` first, and then each step in turn. In short:

1. Retry with backoff, while the error may pass and the breakers are closed.
2. In a batch, if that looks like an outage, wait for it to end and go back to 1.
3. If the backend was at fault or too slow, do the same on the fallback backend.

Take a `ConnectionError`. It is retried first. If it outlasts its retries, or the breaker opens:

    In a live call                              It is given up, and may count against the breaker.
    In a batch, and later records succeeded     It is a bad record, and is given up (evidence.py).
    In a batch, and none did                    It is paused until a probe succeeds (pause.py).

An error that is left after that is delivered, and the evaluator gives it to `with_fallback`.
"""

import asyncio
from concurrent.futures import Future
from contextvars import Context
from functools import partial

import msgspec

from evalmesh import telemetry
from evalmesh.core.errors import ErrorInfo, describe
from evalmesh.core.job import CANCELLED, LATE, Columns, Deliver, Job, not_started
from evalmesh.core.outcome import Cell, error_of
from evalmesh.core.usage import Usage, add_usage
from evalmesh.resilience.breaker import FIRST_PROBE_SECONDS, Breaker, Ticket, next_tick
from evalmesh.resilience.evidence import FailureHistory
from evalmesh.resilience.fault_source import FaultSource, find_fault_source
from evalmesh.resilience.retry import is_transient, retry
from evalmesh.resilience.state import FALLBACK, PRIMARY, REFUSED, ResilienceState, chain
from evalmesh.resilience.waiting import Signal, sleep


class Recovery:
    """`original` holds one evaluation and one record. `prepared` is that job with its gate and deadline."""

    def __init__(self, state: ResilienceState, original: Job, prepared: Job, deliver: Deliver) -> None:
        self._state, self._clock, self._deliver = state, state.clock, deliver
        self._original, self._prepared, self._route = original, prepared, PRIMARY
        self._breakers = state.breakers(original, PRIMARY)
        self._id = next_tick()
        self._ignores_breakers = False

        # How the last attempt ended.
        self._cell: Cell | None = None
        self._error: ErrorInfo | None = None
        self._source: FaultSource | None = None
        self._refused_by: Breaker | None = None

        # What all the attempts add up to.
        self._attempts = 0
        self._usage: Usage | None = None
        self._history: FailureHistory | None = None
        """None unless the last error may be the fault of a service that has a breaker."""

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        """Run on the loop, and deliver one cell however that ends."""
        running = Context().run(asyncio.run_coroutine_threadsafe, self.run(), loop)
        if (batch := self._original.batch) is not None:
            recovering = self._state.recovering.setdefault(batch, set())
            recovering.add(self._id)
            forget = batch.on_cancel(running.cancel)
            running.add_done_callback(lambda _: recovering.discard(self._id))
            running.add_done_callback(lambda _: forget())
        running.add_done_callback(self._finish)

    async def run(self) -> None:
        """The backend has given `note_attempt` the first attempt's result, unless a breaker refused that."""
        if self._cell is None:
            await self._attempt()
        await self._keep_trying()
        if self._needs_fallback_backend():
            self._switch_to_fallback_backend()
            await self._attempt()
            await self._keep_trying()

    async def _keep_trying(self) -> None:
        await self._retry()
        while await self._wait_out_outage():
            # The outage has cost the record none of its retries, and none of its time.
            self._prepared = self._state.prepare(self._original, self._route)
            await self._attempt()
            await self._retry()

    # One attempt.

    async def _attempt(self) -> None:
        """Ask the breakers, and if they agree, have the backend call the evaluation once."""
        breakers = [] if self._ignores_breakers else self._breakers
        while True:
            ticket = (next_tick(), 0)
            try:
                self._refused_by = next((each for each in breakers if not each.admit(ticket)), None)
                if self._refused_by is not None:
                    return
                if self._history is not None:
                    self._history.before_retry()
                cell = await self._call(ticket)
                if error_of(cell) is not REFUSED:  # Otherwise a breaker opened while it queued: ask again.
                    self.note_attempt(ticket, cell)
                    return
            finally:
                for breaker in breakers:
                    breaker.release(ticket)

    async def _call(self, ticket: Ticket) -> Cell:
        job = msgspec.structs.replace(self._prepared)
        if self._ignores_breakers or any(breaker.is_probe(ticket) for breaker in self._breakers):
            job.gate = chain(self._original.gate, self._state.limiter)  # The usual gate would turn it back.
        answer: Signal[Cell] = Signal()

        def deliver(part: Job, columns: Columns) -> None:
            answer.set(columns[0][0])

        self._state.backends[self._route].schedule(job, deliver)
        return await answer.future

    def note_attempt(self, ticket: Ticket, cell: Cell) -> None:
        """Keep the result of an attempt, and tell the breakers of whatever it shows to work."""
        source = find_fault_source(self._prepared, cell, self._state.config, self._clock.now())
        self._state.record_answer(self._breakers, ticket, cell, source)
        self._cell, self._error, self._source = cell, error_of(cell), source
        self._attempts += cell[0].attempts
        self._usage = add_usage(self._usage, cell[0].usage)
        self._prepared.time_limit -= cell[0].latency_ms / 1000

        if self._error is None or not self._breakers or source in (FaultSource.RECORD, FaultSource.NOBODY):
            self._history = None
            return
        breaker = self._breakers[0 if source is FaultSource.BACKEND else 1]
        if self._history is None or self._history.breaker is not breaker:
            self._history = FailureHistory(breaker, ticket, self._error)
        self._history.add(ticket, self._error)
        if not self._history.others_succeeded:
            self._state.pauses[breaker].add_failing_record(self._id, self._error)

    # Step 1: retries.

    async def _retry(self) -> None:
        config = self._state.config.retry
        if config and config.max_retries and (error := self._error_to_retry()):
            await retry(config, error, self._attempt_again, self._back_off, self._gives_up)
        self._count_against_breaker()

    async def _attempt_again(self) -> ErrorInfo | None:
        await self._attempt()
        self._count_against_breaker()
        return self._error_to_retry()

    def _error_to_retry(self) -> ErrorInfo | None:
        """Return the last error, if another attempt on this backend may mend it."""
        error = self._error
        if error is None or error.final or error.kind == LATE.kind or self._refused_by is not None:
            return None
        if self._source is FaultSource.BACKEND and self._needs_fallback_backend():
            return None
        return error if is_transient(self._state.config.retry, error) else None

    def _gives_up(self, delay: float) -> bool:
        is_open = not self._ignores_breakers and any(each.state != "closed" for each in self._breakers)
        return is_open or delay >= min(self._prepared.deadline - self._clock.now(), self._prepared.time_limit)

    async def _back_off(self, delay: float) -> None:
        self._state.counters["retries"] += 1
        telemetry.count("retries", 1, {"evaluation": self._original.evaluations[0].name})
        self._prepared.time_limit -= delay
        await sleep(self._clock, delay)

    def _count_against_breaker(self) -> None:
        """A live caller needs the breaker at once. A batch can wait until an outage is plausible."""
        history = self._history
        if history is not None and (self._original.batch is None or self._is_outage_plausible(history)):
            history.count()

    def _is_outage_plausible(self, history: FailureHistory) -> bool:
        others_had_time_to_succeed = history.seconds_until_evidence == 0
        return others_had_time_to_succeed and self._state.pauses[history.breaker].max_wait(self._error) > 0

    # Step 2: pausing a batch.

    async def _wait_out_outage(self) -> bool:
        """Hold a batch's record while its service seems to be down. Return whether to try again."""
        if not self._may_pause():
            return False
        if self._refused_by is not None:
            return await self._pause(self._refused_by)
        if (history := self._history) is None:
            return False
        pause = self._state.pauses[history.breaker]
        # A call that was under way when an outage began may succeed after this one has failed.
        is_in_doubt = not history.is_bad_record or pause.suspects_outage(history.error)
        if is_in_doubt and not history.service_was_down:
            # Too soon to tell: other records may yet succeed, or fail as well.
            await sleep(self._clock, max(FIRST_PROBE_SECONDS, history.seconds_until_evidence))
            self._count_against_breaker()
        if history.is_bad_record:
            pause.add_bad_record(history.error)
            return False
        history.start_round()
        is_over = history.service_was_down and history.breaker.state == "closed"
        return is_over or await self._pause(history.breaker)

    def _may_pause(self) -> bool:
        if self._original.batch is None or self._original.evaluations[0].fallback or self._ignores_breakers:
            return False
        return not (self._error and self._error.fatal) and not self._needs_fallback_backend()

    async def _pause(self, breaker: Breaker) -> bool:
        """Wait for the breaker to close or to want a probe. Return whether to try again."""
        pause, limit = self._state.pauses[breaker], breaker.config.max_pause_seconds
        if await pause.wait(self._id, self._error):
            return True
        if pause.is_outage(self._error):
            last = f" The last error: {error.message}" if (error := self._error or breaker.last_error) else ""
            message = f"{breaker.name} has been failing for {limit:g} s, so the batch stops.{last}"
            self._end_with(ErrorInfo("circuit_open", message, fatal=True))
            return False
        # It is taken for a run of bad records. One that was never tried may be good, so it has its turn.
        self._ignores_breakers = self._cell is None
        return self._ignores_breakers

    # Step 3: the fallback backend.

    def _needs_fallback_backend(self) -> bool:
        if self._route != PRIMARY or not self._prepared.has_fallback_backend:
            return False
        if self._refused_by is not None:
            return self._refused_by is self._breakers[0]
        kind = self._error and self._error.kind
        return self._source is FaultSource.BACKEND or kind in (LATE.kind, "timeout", "overloaded")

    def _switch_to_fallback_backend(self) -> None:
        self._state.counters["sent_to_fallback_backend"] += 1
        self._route, self._history = FALLBACK, None
        self._prepared = self._state.prepare(self._original, FALLBACK)
        self._breakers = self._state.breakers(self._original, FALLBACK)

    # The result.

    def _finish(self, running: Future[None]) -> None:
        if running.cancelled():
            self._end_with(CANCELLED)
        elif (bug := running.exception()) is not None:
            self._end_with(describe(bug))
        elif self._refused_by is not None:
            self._state.counters["refused_by_breaker"] += 1
            if self._cell is None:  # Otherwise the error that was about to be retried says more.
                why = f"The breaker for {self._refused_by.name} is open after repeated failures"
                self._end_with(ErrorInfo("circuit_open", f"{why}, so nothing was called.", retryable=True))
        cell = self._cell
        assert cell is not None
        cell[0].usage = self._usage
        for outcome in cell:
            outcome.attempts = self._attempts
            outcome.degraded = outcome.degraded or (self._route == FALLBACK and outcome.error is None)
        # From the timer thread, whose deliveries the evaluator keeps away from the host's slow callbacks.
        self._clock.call_later(0, partial(self._deliver, self._original, [[cell]]))

    def _end_with(self, error: ErrorInfo) -> None:
        self._cell, self._error = not_started(self._original.evaluations[0].name, error), error
