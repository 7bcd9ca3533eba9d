"""What is known of the engine's health, and how long each kind of job waits for it."""

import math

from evalmesh.backends.remote.config import EngineConfig
from evalmesh.backends.remote.errand import Errand
from evalmesh.core.errors import ErrorInfo

SILENCE_SECONDS = 10.0
"""How long an engine may say nothing before a job that is not part of a running batch fails."""
SECONDS_BEFORE_FALLBACK = 1.5


class Outlook:
    def __init__(self, config: EngineConfig, now: float) -> None:
        self.processes = 0
        self.is_up = False
        self._config = config
        self._heard = self._staffed = now
        self._refused = -math.inf
        self._reason: str | None = None
        self._was_up = False

    def starting(self, now: float) -> None:
        if self._reason is None:
            self._heard = now

    def reached(self, processes: int, now: float) -> None:
        if processes or not self.is_up:
            self._staffed = now
        self.processes, self._heard, self._reason = processes, now, None
        self.is_up = self._was_up = True

    def unreachable(self, reason: str, now: float) -> None:
        self.processes, self.is_up, self._reason, self._refused = 0, False, reason, now

    def excuse(self, seconds: float) -> None:
        """This process stood still for so long, which is not the engine's silence."""
        self._heard += seconds
        self._staffed += seconds

    def reason_to_give_up(self, errand: Errand, now: float) -> ErrorInfo | None:
        job, config = errand.job, self._config
        hurried = job.has_fallback_backend
        stays = job.bulk is not None and not hurried  # A batch sits out a restart.
        if hurried:
            patience = SECONDS_BEFORE_FALLBACK
        else:
            patience = config.outage_seconds if stays and self._was_up else SILENCE_SECONDS
        refused = self._reason is not None and self._refused >= errand.since and not stays
        if refused or now - max(self._heard, errand.since) > patience:
            reason = (self._reason or "it does not answer").rstrip(".")
            message = f"{config.location} cannot be reached: {reason}."
            return ErrorInfo("backend_unavailable", message, retryable=True, fatal=stays)
        patience = SECONDS_BEFORE_FALLBACK if hurried and self.is_up else config.no_worker_seconds
        if self._reason is None and not self.processes and now - max(self._staffed, errand.since) > patience:
            advice = config.how_to_start_workers(job.evaluations[0])
            message = f"No worker has served {config.location} for {patience:g} s. {advice}"
            return ErrorInfo("no_worker", message, fatal=not hurried)
        return None
