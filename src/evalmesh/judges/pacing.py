"""Find an endpoint's quota, and keep to it. This only decides; `Gate` does the waiting.

Requests are spaced evenly at a rate that keeps rising. A 429 pauses everyone for as long as the
endpoint asks. Then the rate restarts from what the endpoint had been accepting, lingers there, and
rises again, so a quota that is raised or no longer shared is soon used.
"""

import math
from bisect import bisect_left
from collections import deque

from evalmesh.resilience.retry import backoff

FIRST_BURST = 12
"""Few enough that a bad key or a small quota shows before much is sent."""
FIRST_RATE = 50.0
RATE_PER_ANSWER = 30.0
DOUBLING_SECONDS = 0.3
MAX_RATE = 50_000.0
SLACK_SECONDS = 0.01
"""How far sending may catch up after a late timer."""
MIN_PAUSE = 0.25
MIN_LINGER, MAX_LINGER = 2.0, 12.0
MAX_BARREN_PAUSES = 6
"""Pauses in a row with nothing accepted, after which waiting longer is pointless."""


class Pacer:
    def __init__(self) -> None:
        self._sent: deque[float] = deque(maxlen=20_000)
        self._refused: deque[float] = deque(maxlen=20_000)
        self.start_over()

    def start_over(self) -> None:
        self._sent.clear()
        self._refused.clear()
        self._rate, self._tokens, self._counted_at = FIRST_RATE, float(FIRST_BURST), math.inf
        self._quota: float | None = None
        self._linger = MIN_LINGER
        self._paused = False
        self._paused_at = self._last_paused_at = self._resumes_at = -math.inf
        self._barren = 0

    @property
    def is_hopeless(self) -> bool:
        return self._barren >= MAX_BARREN_PAUSES

    def take(self, now: float) -> float:
        """Return 0 if a request may go now, or else the seconds until one may."""
        if now < self._resumes_at:
            return self._resumes_at - now
        if self._paused:
            self._resume(now)
        elapsed, self._counted_at = max(now - self._counted_at, 0.0), now
        if self._quota is None:
            if self._tokens < 1:  # Slow answers must not mean a slow start.
                self._rate = min(self._rate * 2 ** min(elapsed / DOUBLING_SECONDS, 1), MAX_RATE)
            burst = float(FIRST_BURST)
        else:
            self._rate = min(self._quota * self._growth(now - self._resumes_at), MAX_RATE)
            burst = 1.0
        self._tokens = min(self._tokens + elapsed * self._rate, burst + self._rate * SLACK_SECONDS)
        if self._tokens < 1:
            return min(max((1 - self._tokens) / self._rate, 0.001), 0.1)
        self._tokens -= 1
        self._sent.append(now)
        return 0.0

    def accepted(self) -> None:
        self._barren = 0
        if self._quota is None:
            self._rate = min(self._rate + RATE_PER_ANSWER, MAX_RATE)

    def throttled(self, now: float, sent_at: float, retry_after: float | None) -> None:
        self._refused.append(now)
        if not self._paused and sent_at >= self._resumes_at:  # Not an echo of the last pause's cause.
            self._paused, self._last_paused_at, self._paused_at = True, self._paused_at, now
            self._barren += 1
        if retry_after is None:
            retry_after = backoff(max(self._barren, 1), 1.0, 2.0, 30.0, False) if self._paused else 0.0
        if self._paused:
            self._resumes_at = max(self._resumes_at, now + max(retry_after, MIN_PAUSE))

    def _resume(self, now: float) -> None:
        """Estimate the quota, now that the requests that were under way have been refused or not."""
        cycle = self._paused_at - self._last_paused_at
        span = min(max(self._resumes_at - self._paused_at, 1.0), cycle)
        recent = max(self._accepted_since(self._paused_at - span), 1) / span
        # From one 429 to the next, an endpoint accepts its quota at most; just before one, at least.
        average = self._accepted_since(self._last_paused_at) / cycle
        quota = max(average, 0.85 * recent)
        confirmed = self._quota is not None and 0.6 < quota / self._quota < 1.6
        self._linger = min(self._linger * 2, MAX_LINGER) if confirmed else MIN_LINGER
        self._quota, self._paused, self._tokens, self._counted_at = quota, False, 1.0, now

    def _accepted_since(self, time: float) -> int:
        sent, refused = (len(times) - bisect_left(times, time) for times in (self._sent, self._refused))
        return sent - refused

    def _growth(self, seconds: float) -> float:
        """Return a factor that creeps up to 2 while it lingers, and then doubles ever faster."""
        share = min(seconds / self._linger, 1.0)
        doublings = 0.2 * share + 0.8 * share**4 + max(seconds - self._linger, 0.0) / DOUBLING_SECONDS / 2
        return float(2 ** min(doublings, 32))
