"""One attempt of one evaluation on some records, and what follows from how it ends.

    begin -> (wait at the gate) -> send -> conclude -> hand in
      ^  |                                    |
      |  +- refused by a breaker ---------+---+- failed
      |                                   v
      +--- back off, pause for an outage, or move to the fallback backend

Each method is a step that returns at once. The clock, the gate or the backend calls the next. Records
whose fates differ go on as separate attempts.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from evalmesh import telemetry
from evalmesh.core.errors import ErrorInfo, add_usage
from evalmesh.core.job import LATE, Columns, Job
from evalmesh.core.outcome import Cell, erred, error_of
from evalmesh.resilience.blame import Blame, blame_for, evidence
from evalmesh.resilience.breaker import Breaker
from evalmesh.resilience.gate import POLL_SECONDS, Release
from evalmesh.resilience.guard import Guard
from evalmesh.resilience.retry import next_delay
from evalmesh.runtime.timers import Timer

SHARE_BEFORE_FALLBACK = 2 / 3
"""Of the time that is left, what a try may use when there is something to fall back on."""

_BETTER_ELSEWHERE = frozenset({"timeout", "overloaded"})


class Attempt(msgspec.Struct, eq=False):
    guard: Guard
    job: Job
    """Holds the one evaluation, and only this attempt's records."""
    rows: Sequence[int]
    put: Callable[[Sequence[int], Sequence[Cell]], None]

    # What the records carry from one attempt to the next.
    route: int = 0
    """Which backend: 0 is the primary."""
    ends: float | None = None
    earlier: Sequence[Cell] = ()
    """How the last attempt ended, for each record."""
    calls: int = 0
    charged: int = 0
    """The calls that count against `max_retries`: those that an outage does not explain."""
    paused_at: float | None = None
    successes_before: int | None = None
    """How many successes the breaker had seen when these records first failed."""

    # What belongs to this attempt alone.
    tickets: dict[Breaker, int] = {}
    timer: Timer | None = None
    unsettled: list[bool] = []
    """Popping is atomic, so of the result and the deadline only the first finds something here."""
    sent_at: float | None = None

    def begin(self) -> None:
        guard, job, now = self.guard, self.job, self.guard.clock.now()
        guard.waiting.discard(self)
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
        errors, retry, lateness = (
            [error_of(cell) for cell in cells],
            self.guard.config.retry,
            self._lateness(),
        )
        blames = [blame_for(error, retry, lateness) if error else None for error in errors]
        self._tell_breakers(errors, blames)
        self.calls += 1
        for cell, before in zip(cells, self.earlier, strict=False):
            cell[0].usage = add_usage(before[0].usage, cell[0].usage)
        self.earlier = cells
        alike: dict[object, list[int]] = {}
        for index, error in enumerate(errors):
            alike.setdefault(
                error and (error.kind, error.final, error.retry_after, blames[index]), []
            ).append(index)
        for indexes in alike.values():
            error, blame = errors[indexes[0]], blames[indexes[0]]
            if error is None or blame is None:
                self._part(indexes)._hand_in()
            elif error.kind == LATE.kind and len(cells) > 1:
                for index in indexes:  # They used up each other's time, so each gets a deadline of its own.
                    ran = bool(cells[index][0].latency_ms)
                    self._part([index], ends=None, calls=self.calls if ran else self.calls - 1).begin()
            else:
                self._part(indexes)._after_failure(error, blame, self.tickets)

    def _after_failure(self, error: ErrorInfo, blame: Blame, tickets: dict[Breaker, int]) -> None:
        guard, now = self.guard, self.guard.clock.now()
        if error.kind == LATE.kind:
            guard.counters["deadlines_missed"] += len(self.rows)
        if self._has_next_route() and (blame is Blame.BACKEND or error.kind == LATE.kind):
            return self._fall_back()
        breaker = self._breaker(blame) if self._may_pause() and not error.fatal else None
        if breaker and breaker.generation != tickets[breaker]:
            return self._pause(breaker, now)
        if breaker and self.successes_before is None:
            self.successes_before = breaker.successes
        self.charged += 1
        delay = next_delay(guard.config.retry, error, self.charged)
        if delay is not None and now + delay < (math.inf if self.ends is None else self.ends):
            guard.counters["retries"] += len(self.rows)
            telemetry.count("retries", len(self.rows), {"evaluation": self.job.evaluations[0].name})
            guard.waiting.add(self)
            return self._back_off(now + delay)
        if self._has_next_route() and error.kind in _BETTER_ELSEWHERE:
            return self._fall_back()
        if breaker:
            return self._await_verdict(breaker, breaker.generation, now + breaker.config.timeout_seconds)
        return self._hand_in()

    def _back_off(self, until: float) -> None:
        now = self.guard.clock.now()
        wait = until - now if self.job.bulk is None else min(until - now, POLL_SECONDS)
        due = wait >= until - now or self.job.reason_to_stop(now)
        self.guard.clock.call_later(wait, self.begin if due else partial(self._back_off, until))

    def _await_verdict(self, breaker: Breaker, generation: int, patience: float) -> None:
        """Hold a batch's failed records until other results show whether this is the start of an outage."""
        now, bulk = self.guard.clock.now(), self.job.bulk
        more_to_come = bulk is not None and bulk.expects_more and not bulk.abandoned and now < patience
        if breaker.generation != generation:
            self._pause(breaker, now)
        elif breaker.successes == self.successes_before and (self.guard.running or more_to_come):
            self.guard.clock.call_later(
                POLL_SECONDS / 5, partial(self._await_verdict, breaker, generation, patience)
            )
        else:
            self._hand_in()

    def _refused(self, breaker: Breaker, now: float) -> None:
        if self._has_next_route() and breaker is self._breaker(Blame.BACKEND):
            return self._fall_back()
        if self._may_pause():
            return self._pause(breaker, now)
        self.guard.counters["refused_by_breaker"] += len(self.rows)
        if self.earlier:  # The error that was about to be retried says more.
            return self._hand_in()
        message = f"The breaker for {breaker.name} is open after repeated failures, so nothing was called."
        return self._end(ErrorInfo("circuit_open", message, retryable=True))

    def _pause(self, breaker: Breaker, now: float) -> None:
        self.ends = self.successes_before = None
        self.paused_at = now if self.paused_at is None else self.paused_at
        limit = breaker.config.max_pause_seconds
        if now - self.paused_at < limit:
            self.guard.waiting.add(self)
            self.guard.clock.call_later(breaker.poll_seconds(), self.begin)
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
        if self.sent_at is not None:
            waited_ms = (self.guard.clock.now() - self.sent_at) * 1000
            return self.conclude([erred(self.job.evaluations[0].name, LATE, waited_ms) for _ in self.rows])
        self._return_tickets()  # It was still at the gate, which says nothing about the service.
        self.guard.counters["deadlines_missed"] += len(self.rows)
        return self._fall_back() if self._has_next_route() else self._end(LATE)

    def _start_deadline(self, start: float, now: float) -> None:
        seconds = self.guard.config.deadline_seconds
        if seconds is not None and self.ends is None:
            has_fallback = self._has_next_route() or self.job.evaluations[0].fallback
            self.ends = now + (start + seconds - now) * (SHARE_BEFORE_FALLBACK if has_fallback else 1)

    def _lateness(self) -> Blame:
        """A call that spent most of its time in a queue is not at fault for being late."""
        if self.ends is None or self.sent_at is None or len(self.rows) > 1:
            return Blame.NOBODY
        if self.job.bulk is None and self.ends - self.sent_at < self.sent_at - self.job.created:
            return Blame.NOBODY if self.route == 0 else Blame.EVALUATION
        return Blame.BACKEND if self._has_next_route() else Blame.EVALUATION

    def _admit(self) -> Breaker | None:
        """Get a ticket from each breaker, or return the one that refuses."""
        self.tickets = {}
        for breaker in filter(None, map(self._breaker, (Blame.BACKEND, Blame.EVALUATION))):
            # The records that have failed least probe first, so a bad one cannot keep it open.
            ticket = breaker.admit(self.calls * breaker.poll_seconds() if self.job.bulk else 0.0)
            if ticket is None:
                self._return_tickets()
                return breaker
            self.tickets[breaker] = ticket
        return None

    def _return_tickets(self) -> None:
        for breaker, ticket in self.tickets.items():
            breaker.record(ticket)

    def _tell_breakers(self, errors: list[ErrorInfo | None], blames: list[Blame | None]) -> None:
        for about in (Blame.BACKEND, Blame.EVALUATION):
            if breaker := self._breaker(about):
                worked, failures = evidence(blames, about)
                if failures:
                    breaker.last_error = errors[blames.index(about)]
                # A record counts once, or the retries of one bad record would open it for all.
                again = about is Blame.EVALUATION and self.calls > self.route and breaker.state == "closed"
                breaker.record(self.tickets[breaker], worked, 0 if again else failures)

    def _breaker(self, blame: Blame) -> Breaker | None:
        if blame is Blame.BACKEND:
            return self.guard.backend_breaker(self.route)
        return (
            self.guard.evaluation_breaker(self.job, self.job.evaluations[0])
            if blame is Blame.EVALUATION
            else None
        )

    def _has_next_route(self) -> bool:
        return self.route == 0 and self.guard.has_second_route(self.job)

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
        self.earlier = self.job.failed(error)[0]
        self._hand_in()

    def _hand_in(self) -> None:
        for cell in self.earlier:
            for outcome in cell:
                outcome.attempts, outcome.degraded = self.calls, self.route > 0 and outcome.error is None
        self.put(self.rows, self.earlier)
