"""One attempt of one evaluation on some records, and what follows from how it ends.

Each method is a step that returns at once. The clock, the gate or the backend calls the next.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from evalmesh import telemetry
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import CANCELLED, LATE, Columns, Job
from evalmesh.core.outcome import Cell, erred, error_of
from evalmesh.resilience.breaker import Breaker
from evalmesh.resilience.gate import POLL_SECONDS, Release
from evalmesh.resilience.guard import Guard
from evalmesh.resilience.retry import is_transient, next_delay
from evalmesh.runtime.timers import Timer

SHARE_BEFORE_FALLBACK = 2 / 3
"""Of the time that is left, what a try may use when there is something to fall back on."""

BACKEND_FAULTS = frozenset({"backend_unavailable", "no_worker"})
_BETTER_ELSEWHERE = frozenset({"timeout", "overloaded"})


class Attempt(msgspec.Struct, eq=False):
    guard: Guard
    job: Job
    """Holds the one evaluation, and only this attempt's records."""
    rows: Sequence[int]
    put: Callable[[Sequence[int], Sequence[Cell]], None]
    route: int = 0
    """Which backend: 0 is the primary."""
    ends: float | None = None
    earlier: Sequence[Cell] = ()
    """How the last attempt ended, for each record."""
    calls: int = 0
    charged: int = 0
    """The calls that count against `max_retries`: those that an outage does not explain."""
    paused_at: float | None = None
    tickets: dict[Breaker, int] = {}
    timer: Timer | None = None
    unsettled: list[bool] = []
    """Emptied by whichever comes first, the result or the deadline."""
    sent_at: float | None = None

    def begin(self) -> None:
        guard, job, now = self.guard, self.job, self.guard.clock.now()
        if job.bulk is None:
            self._start_deadline(job.created, now)
        if stop := job.reason_to_stop(now):
            return self._end(stop)
        if refusing := self._admit():
            return self._refused(refusing, now)
        if len(self.rows) > 1 and any(breaker.state != "closed" for breaker in self.tickets):
            rest = self._part(range(1, len(self.rows)))  # One record is enough for a probe.
            self._keep(range(1))
            rest.begin()
        self.unsettled = [True]
        if job.bulk is not None:
            guard.running.add(self)
        elif self.ends is not None:
            self.timer = guard.clock.call_later(self.ends - now, self._expire)
        if guard.is_gated(job):
            return guard.gate.enter(self, on_primary=self.route == 0)
        return self.send(lambda: None)

    def withdraws(self) -> bool:
        """Leave the gate without a token, if the work is unwanted or a breaker has opened meanwhile."""
        stale = any(breaker.generation != ticket for breaker, ticket in self.tickets.items())
        if (stale or self.job.reason_to_stop(self.guard.clock.now())) and self._settle():
            self._return_tickets()
            self._part().begin()
        return not self.unsettled

    def split_off(self, records: int) -> "Attempt":
        front = self._part(range(records), tickets=self.tickets, unsettled=[True])
        self._keep(range(records, len(self.rows)))
        self.guard.running.add(front)
        return front

    def send(self, release: Release) -> None:
        self.sent_at = now = self.guard.clock.now()
        if self.job.bulk is not None:
            self._start_deadline(now, now)
        job = self.job if self.ends is None else msgspec.structs.replace(self.job, deadline=self.ends)

        def report(columns: Columns) -> None:
            if self._settle():
                self.conclude(columns[0])
            release()

        self.guard.backends[self.route].submit_safely(job, report)

    def conclude(self, cells: Sequence[Cell]) -> None:
        """Tell the breakers, hand in what was scored, and decide about the rest."""
        errors = [error_of(cell) for cell in cells]
        self._tell_breakers(errors)
        self.calls += 1
        for cell, before in zip(cells, self.earlier, strict=False):
            if spent := before[0].usage:
                cell[0].usage = spent + cell[0].usage if cell[0].usage else spent
        self.earlier = cells
        alike: dict[object, list[int]] = {}
        for index, error in enumerate(errors):
            key = error and (error.kind, error.final, error.retry_after, self._is_transient(error))
            alike.setdefault(key, []).append(index)
        for indexes in alike.values():
            part = self._part(indexes)
            if error := errors[indexes[0]]:
                part._after_failure(error, self.tickets)
            else:
                part._hand_in(part.earlier)

    def _after_failure(self, error: ErrorInfo, tickets: dict[Breaker, int]) -> None:
        guard, now = self.guard, self.guard.clock.now()
        if error.kind == LATE.kind:
            guard.counters["deadlines_missed"] += len(self.rows)
        if self._has_next_route() and (error.kind in BACKEND_FAULTS or error.kind == LATE.kind):
            return self._fall_back()
        breaker = self._blamed(error) if self._may_pause() and not error.fatal else None
        if breaker and breaker.generation != tickets[breaker]:
            return self._pause(breaker, now)
        self.charged += 1
        delay = next_delay(guard.config.retry, error, self.charged)
        if delay is not None and now + delay < (math.inf if self.ends is None else self.ends):
            guard.counters["retries"] += len(self.rows)
            telemetry.count("retries", len(self.rows), {"evaluation": self.job.evaluations[0].name})
            guard.backing_off.add(self)
            return self._back_off(now + delay)
        if self._has_next_route() and error.kind in _BETTER_ELSEWHERE:
            return self._fall_back()
        if breaker:
            return self._await_verdict(breaker, breaker.generation, breaker.successes)
        return self._hand_in(self.earlier)

    def _back_off(self, until: float) -> None:
        now = self.guard.clock.now()
        wait = until - now if self.job.bulk is None else min(until - now, POLL_SECONDS)
        due = wait >= until - now or self.job.reason_to_stop(now)
        self.guard.clock.call_later(wait, self._retry if due else partial(self._back_off, until))

    def _retry(self) -> None:
        self.guard.backing_off.discard(self)
        self.begin()

    def _await_verdict(self, breaker: Breaker, generation: int, successes: int) -> None:
        """Hold a batch's failed records until other results show whether this is the start of an outage."""
        if breaker.generation != generation:
            self._pause(breaker, self.guard.clock.now())
        elif breaker.successes != successes or not self.guard.running:
            self._hand_in(self.earlier)
        else:
            again = partial(self._await_verdict, breaker, generation, successes)
            self.guard.clock.call_later(POLL_SECONDS / 5, again)

    def _refused(self, breaker: Breaker, now: float) -> None:
        if self._has_next_route() and breaker is self.guard.backend_breaker(self.route):
            return self._fall_back()
        if self._may_pause():
            return self._pause(breaker, now)
        self.guard.counters["refused_by_breaker"] += len(self.rows)
        if self.earlier:  # The error that was about to be retried says more.
            return self._hand_in(self.earlier)
        message = f"The breaker for {breaker.name} is open after repeated failures, so nothing was called."
        return self._end(ErrorInfo("circuit_open", message, retryable=True))

    def _pause(self, breaker: Breaker, now: float) -> None:
        self.ends, self.paused_at = None, now if self.paused_at is None else self.paused_at
        limit = breaker.config.max_pause_seconds
        if now - self.paused_at < limit:
            self.guard.clock.call_later(_poll_seconds(breaker), self.begin)
            return
        last = f" The last error: {error.message}" if (error := breaker.last_error) else ""
        message = f"{breaker.name} has been failing for {limit:g} s, so the batch stops.{last}"
        self._end(ErrorInfo("circuit_open", message, fatal=True))

    def _fall_back(self) -> None:
        self.guard.counters["sent_to_fallback_backend"] += len(self.rows)
        self._part(route=self.route + 1, ends=None, charged=0).begin()

    def _expire(self) -> None:
        if not self._settle():
            return
        if self.sent_at is None:  # It was still waiting for a token, which is nobody's fault.
            self._return_tickets()
            self.guard.counters["deadlines_missed"] += len(self.rows)
            self._end(LATE)
        else:
            waited_ms = (self.guard.clock.now() - self.sent_at) * 1000
            self.conclude([erred(self.job.evaluations[0].name, LATE, waited_ms) for _ in self.rows])

    def _start_deadline(self, start: float, now: float) -> None:
        seconds = self.guard.config.deadline_seconds
        if seconds is not None and self.ends is None:
            has_fallback = self._has_next_route() or self.job.evaluations[0].fallback
            self.ends = now + (start + seconds - now) * (SHARE_BEFORE_FALLBACK if has_fallback else 1)

    def _admit(self) -> Breaker | None:
        """Get a ticket from each breaker, or return the one that refuses."""
        guard, self.tickets = self.guard, {}
        for breaker in (guard.backend_breaker(self.route), guard.evaluation_breaker(self.job.evaluations[0])):
            if breaker is not None:
                # The records that have failed least probe first, so a bad one cannot keep it open.
                ticket = breaker.admit(self.calls * _poll_seconds(breaker) if self.job.bulk else 0.0)
                if ticket is None:
                    self._return_tickets()
                    return breaker
                self.tickets[breaker] = ticket
        return None

    def _return_tickets(self) -> None:
        for breaker, ticket in self.tickets.items():
            breaker.record(ticket)

    def _tell_breakers(self, errors: list[ErrorInfo | None]) -> None:
        for breaker, ticket in self.tickets.items():
            of_backend = breaker is self.guard.backend_breaker(self.route)
            succeeded, failures = False, 0
            for error in errors:
                if error and self._blamed(error) is breaker:
                    # A record counts once, or the retries of one bad record would open it for all.
                    failures += of_backend or not self.charged or breaker.state != "closed"
                    breaker.last_error = error
                elif error is None or (of_backend and error.kind not in (CANCELLED.kind, LATE.kind)):
                    succeeded, failures = True, 0
            breaker.record(ticket, succeeded, failures)

    def _blamed(self, error: ErrorInfo) -> Breaker | None:
        """Return the breaker that this error counts toward. A bad record counts toward none."""
        late = error.kind == LATE.kind
        if error.kind in BACKEND_FAULTS or (late and self._has_next_route()):
            return self.guard.backend_breaker(self.route)
        if late or error.final or self._is_transient(error):
            return self.guard.evaluation_breaker(self.job.evaluations[0])
        return None

    def _is_transient(self, error: ErrorInfo) -> bool:
        return is_transient(self.guard.config.retry, error)

    def _has_next_route(self) -> bool:
        return self.route + 1 < len(self.guard.backends)

    def _may_pause(self) -> bool:
        return self.job.bulk is not None and self.job.evaluations[0].fallback is None

    def _settle(self) -> bool:
        try:
            self.unsettled.pop()
        except IndexError:
            return False
        self.guard.running.discard(self)
        if self.timer:
            self.timer.cancel()
        return True

    def _part(self, indexes: Sequence[int] | None = None, **changes: Any) -> "Attempt":
        """Return an attempt that has not begun, for some of these records."""
        fresh: dict[str, Any] = {"tickets": {}, "timer": None, "unsettled": [], "sent_at": None}
        part = msgspec.structs.replace(self, **fresh | changes)
        if indexes is not None and len(indexes) < len(self.rows):
            part._keep(indexes)
        return part

    def _keep(self, indexes: Sequence[int]) -> None:
        self.job = self.job.only(self.job.evaluations, indexes)
        self.rows = [self.rows[index] for index in indexes]
        self.earlier = self.earlier and [self.earlier[index] for index in indexes]

    def _end(self, error: ErrorInfo) -> None:
        self._hand_in(self.job.failed(error)[0])

    def _hand_in(self, cells: Sequence[Cell]) -> None:
        for cell in cells:
            for outcome in cell:
                outcome.attempts, outcome.degraded = self.calls, self.route > 0 and outcome.error is None
        self.put(self.rows, cells)


def _poll_seconds(breaker: Breaker) -> float:
    return min(POLL_SECONDS, breaker.config.timeout_seconds / 10)
