"""The backend that puts the layers around another."""

from functools import partial
from typing import Any

import msgspec

from evalmesh.core.backend import Backend, Profile
from evalmesh.core.job import Assembly, Columns, Job, Report
from evalmesh.resilience.attempt import Attempt
from evalmesh.resilience.breaker import Breaker
from evalmesh.resilience.bucket import SharedBucket
from evalmesh.resilience.config import ResilienceConfig
from evalmesh.resilience.gate import Release
from evalmesh.resilience.guard import Guard
from evalmesh.runtime import timers

_MAX_WAITING = 512


class ResilientBackend(Backend):
    """It does not close the backends that it is given."""

    def __init__(
        self,
        backend: Backend,
        config: ResilienceConfig | None = None,
        fallback_backend: Backend | None = None,
        *,
        clock: timers.Clock = timers.clock,
    ) -> None:
        self.config = ResilienceConfig.default() if config is None else config
        backends = [backend] if fallback_backend is None else [backend, fallback_backend]
        if not isinstance(self.config, ResilienceConfig):
            raise TypeError(f"Expected a ResilienceConfig, not {type(config).__name__}.")
        if not all(isinstance(each, Backend) for each in backends):
            raise TypeError("ResilientBackend wraps Backend objects. For a URL, use resilient_evaluator.")
        self._primary, self._guard = backend, Guard(backend, fallback_backend, self.config, clock)
        self.deadline_seconds = self.config.deadline_seconds

    @property
    def profile(self) -> Profile:  # type: ignore[override]
        profile, config = self._primary.profile, self.config
        # Enough records must be in flight to open a breaker, and those that wait use no worker. Reading
        # on during a pause also finds probes beyond a run of bad records.
        workers = max(
            profile.workers, config.circuit_breaker.failure_threshold if config.circuit_breaker else 0
        )
        workers += min(len(self._guard.waiting), _MAX_WAITING) // 2
        records = profile.max_records
        if config.rate_limit:  # A job reports all at once, so it should not wait long for its tokens.
            records = max(1, min(records, int(config.rate_limit.requests_per_second / 10)))
        return msgspec.structs.replace(profile, workers=workers, max_records=records)

    def submit(self, job: Job, report: Report) -> None:
        """While all is well, a job goes through whole. Otherwise each evaluation makes its own attempts."""
        guard, release = self._guard, None
        job.has_fallback_backend = guard.has_second_route(job)
        tickets = self._tickets_if_closed(job) if self.config.deadline_seconds is None else None
        if tickets is None or (guard.is_gated(job) and not (release := guard.gate.try_pass(job))):
            for attempt in self._attempts(job, report):
                attempt.begin()
            return
        if job.bulk is not None:
            guard.running.add(job)
        self._primary.submit_safely(job, partial(self._went_whole, job, report, tickets, release))

    def health(self) -> dict[str, Any]:
        return {**self._primary.health(), **self._guard.health()}

    def close(self) -> None:
        if isinstance(self._guard.bucket, SharedBucket):
            self._guard.bucket.close()

    def _tickets_if_closed(self, job: Job) -> dict[Breaker, int] | None:
        guard, tickets = self._guard, {}
        for breaker in (
            guard.backend_breaker(0),
            *[guard.evaluation_breaker(job, each) for each in job.evaluations],
        ):
            if breaker is not None:
                tickets[breaker] = breaker.generation
                if breaker.state != "closed":
                    return None
        return tickets

    def _went_whole(
        self, job: Job, report: Report, tickets: dict[Breaker, int], release: Release | None, columns: Columns
    ) -> None:
        guard = self._guard
        guard.running.discard(job)
        if [True for column in columns for cell in column if cell[0].error is not None]:
            for attempt, cells in zip(self._attempts(job, report), columns, strict=True):
                breakers = (
                    guard.backend_breaker(0),
                    guard.evaluation_breaker(job, attempt.job.evaluations[0]),
                )
                attempt.tickets = {breaker: tickets[breaker] for breaker in breakers if breaker}
                attempt.conclude(cells)
        else:
            for breaker, ticket in tickets.items():
                breaker.record(ticket, True)
            report(columns)
        if release:
            release()

    def _attempts(self, job: Job, report: Report) -> list[Attempt]:
        assembly, rows = Assembly(job, report), range(len(job.records))
        return [
            Attempt(self._guard, job.only([evaluation]), rows, partial(assembly.put, column))
            for column, evaluation in enumerate(job.evaluations)
        ]
