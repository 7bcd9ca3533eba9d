"""The state that all attempts on one resilient backend share."""

from collections import Counter
from typing import Any

from evalmesh.core.backend import Backend
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.job import Job
from evalmesh.resilience.breaker import Breaker
from evalmesh.resilience.bucket import SharedBucket, TokenBucket
from evalmesh.resilience.config import ResilienceConfig
from evalmesh.resilience.gate import Gate
from evalmesh.runtime.timers import Clock


class Guard:
    def __init__(self, backends: list[Backend], config: ResilienceConfig, clock: Clock) -> None:
        self.backends, self.config, self.clock = backends, config, clock
        self.bucket: TokenBucket | None = None
        if (limit := config.rate_limit) and limit.store_url:
            self.bucket = SharedBucket(limit, clock.now)
        elif limit:
            self.bucket = TokenBucket(limit.requests_per_second, limit.burst_size, clock.now)
        self.gate = Gate(self.bucket, backends[0], clock)
        self._of_backends = [
            self._new_breaker(name) for name in ("backend", "fallback backend")[: len(backends)]
        ]
        self._of_evaluations: dict[str, Breaker | None] = {}
        self.counters = Counter(
            retries=0, refused_by_breaker=0, deadlines_missed=0, sent_to_fallback_backend=0
        )
        self.running: set[object] = set()
        """The work of batches whose result could still open or clear a breaker."""
        self.backing_off: set[object] = set()

    def backend_breaker(self, route: int) -> Breaker | None:
        return self._of_backends[route]

    def evaluation_breaker(self, evaluation: Evaluation) -> Breaker | None:
        name = evaluation.name
        if name in self._of_evaluations:
            return self._of_evaluations[name]
        return self._of_evaluations.setdefault(name, self._new_breaker(name))

    def is_gated(self, job: Job) -> bool:
        # In a batch, a record's deadline starts when it leaves the gate, and so not while it queues.
        timed = job.bulk is not None and self.config.deadline_seconds is not None
        return not job.is_fallback and (self.bucket is not None or timed)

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
