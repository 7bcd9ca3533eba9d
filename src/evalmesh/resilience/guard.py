"""The state that all attempts on one resilient backend share."""

from collections import Counter
from typing import Any

from evalmesh.backends.threads import ThreadPoolBackend
from evalmesh.core.backend import Backend
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.job import Job
from evalmesh.resilience.breaker import Breaker
from evalmesh.resilience.bucket import SharedBucket, TokenBucket
from evalmesh.resilience.config import ResilienceConfig
from evalmesh.resilience.gate import Gate
from evalmesh.runtime.timers import Clock


class Guard:
    def __init__(
        self, primary: Backend, spare: Backend | None, config: ResilienceConfig, clock: Clock
    ) -> None:
        self.config, self.clock, self._has_spare = config, clock, spare is not None
        # With no fallback backend, a fallback evaluation still runs here if the engine cannot take it.
        self._is_remote = not isinstance(primary, ThreadPoolBackend)
        self.backends = (primary, spare or ThreadPoolBackend())
        self.bucket: TokenBucket | None = None
        if (limit := config.rate_limit) and limit.store_url:
            self.bucket = SharedBucket(limit, clock.now)
        elif limit:
            self.bucket = TokenBucket(limit.requests_per_second, limit.burst_size, clock.now)
        self.gate = Gate(self.bucket, primary, clock)
        self._of_backends = (
            self._new_breaker("backend"),
            self._new_breaker("fallback backend") if spare else None,
        )
        self._of_evaluations: dict[str, Breaker | None] = {}
        self.counters = Counter(
            retries=0, refused_by_breaker=0, deadlines_missed=0, sent_to_fallback_backend=0
        )
        self.running: set[object] = set()
        """The work of batches whose result could still open or clear a breaker."""
        self.waiting: set[object] = set()
        """Attempts that are backing off or paused."""

    def backend_breaker(self, route: int) -> Breaker | None:
        return self._of_backends[route]

    def evaluation_breaker(self, job: Job, evaluation: Evaluation) -> Breaker | None:
        # A fallback may have the same name as the evaluation that it stands in for.
        name = f"{evaluation.name} (fallback)" if job.is_fallback else evaluation.name
        if name in self._of_evaluations:
            return self._of_evaluations[name]
        return self._of_evaluations.setdefault(name, self._new_breaker(name))

    def has_second_route(self, job: Job) -> bool:
        return self._has_spare or (job.is_fallback and self._is_remote)

    def is_gated(self, job: Job) -> bool:
        # Under a deadline, the gate tells time in a queue from time in a call.
        return not job.is_fallback and (self.bucket is not None or self.config.deadline_seconds is not None)

    def health(self) -> dict[str, Any]:
        return {
            "backends": {each.name: each.health() for each in self._of_backends if each},
            "evaluations": {each.name: each.health() for each in list(self._of_evaluations.values()) if each},
            "counters": dict(self.counters),
            "rate_limit": self.bucket
            and {
                "waiting": self.gate.waiting,
                "shared": isinstance(self.bucket, SharedBucket) and not self.bucket.is_away,
            },
        }

    def _new_breaker(self, name: str) -> Breaker | None:
        config = self.config.circuit_breaker
        return Breaker(name, config, self.clock.now) if config else None
