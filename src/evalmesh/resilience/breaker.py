"""A circuit breaker whose calls run in parallel.

pybreaker counts failures and keeps the state. It would hold its lock through each call and admit any
number of probes, so calls are admitted here, run unlocked, and reported to it afterwards.
"""

import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Any

from evalmesh import telemetry
from evalmesh.core.errors import ErrorInfo
from evalmesh.resilience.config import CircuitBreakerConfig
from evalmesh.runtime.forks import start_now_and_after_fork

logger = logging.getLogger("evalmesh")


class _Failure(Exception):
    pass


def _fail() -> None:
    raise _Failure


class Breaker:
    def __init__(self, name: str, config: CircuitBreakerConfig, now: Callable[[], float]) -> None:
        self.name, self.config, self._now = name, config, now
        start_now_and_after_fork(self)
        telemetry.breakers.add(self)

    def start_afresh(self) -> None:
        import pybreaker

        self._circuit = pybreaker.CircuitBreaker(self.config.failure_threshold, throw_new_error_on_trip=False)
        self._lock = threading.Lock()
        self.state = "closed"
        self.generation = 0
        """Goes up at each change of state. A call's ticket is the generation that admitted it."""
        self.successes = self._times_opened = 0
        self._failing = self._probing = False
        self._opened_at = 0.0
        self.last_error: ErrorInfo | None = None

    def admit(self, hold_back: float = 0.0) -> int | None:
        """Return a ticket, or None to refuse. A caller that holds back lets others probe first."""
        with self._lock:
            if self.state != "closed":
                if self._probing or self._now() < self._opened_at + self.config.timeout_seconds + hold_back:
                    return None
                self._circuit.half_open()
                self._probing = True
                self._note_state()
            return self.generation

    def record(self, ticket: int, succeeded: bool = False, failures: int = 0) -> None:
        """Hand in a ticket: first any success, then the failures since. Neither says nothing."""
        self.successes += succeeded
        if not (failures or self._failing):
            return
        with self._lock:
            if ticket != self.generation:  # The news is older than the state.
                return
            self._probing = False
            if succeeded:
                self._circuit.call(bool)
            for _ in range(failures):
                if self._circuit.current_state != "open":
                    with contextlib.suppress(_Failure):
                        self._circuit.call(_fail)
            self._failing = self._circuit.fail_counter > 0
            self._note_state()

    def poll_seconds(self) -> float:
        """Return how often paused work asks again."""
        return min(0.25, self.config.timeout_seconds / 10)

    def health(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "failures": self._circuit.fail_counter,
            "times_opened": self._times_opened,
        }

    def _note_state(self) -> None:
        state = self._circuit.current_state.replace("-", "_")
        if state == self.state:
            return
        self.state, self.generation = state, self.generation + 1
        if state == "open":
            self._opened_at, self._times_opened = self._now(), self._times_opened + 1
        level = logging.INFO if state == "half_open" else logging.WARNING
        logger.log(level, "The breaker for %s is now %s.", self.name, state.replace("_", " "))
        telemetry.count("breaker.changes", 1, {"breaker": self.name, "state": state})
