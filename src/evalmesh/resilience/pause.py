"""How long a batch waits for a service that may be down, when no other record's success can tell.

A refused connection or an HTTP 503 points at the service, and is waited out. Any other error is the
more likely an outage, the more records meet it in a row.
"""

import threading
from collections import deque

from evalmesh.core.errors import ErrorInfo
from evalmesh.resilience.breaker import FIRST_PROBE_SECONDS, Breaker
from evalmesh.resilience.evidence import wording
from evalmesh.resilience.fault_source import BACKEND_FAULTS

SECONDS_PER_RECORD = 1.0
"""How long a batch waits for each record, beyond `failure_threshold`, that fails in a row."""


class Pause:
    """Holds the records of batches at one breaker."""

    def __init__(self, breaker: Breaker) -> None:
        self._breaker = breaker
        self._errors_of_bad_records: deque[str] = deque(maxlen=64)
        self._lock = threading.Lock()
        # The records that have failed or been refused since the last success, and since when each waits.
        self._failing: dict[int, float | None] = {}
        self._success_at, self._saw_outage = 0, False

    def add_failing_record(self, recovery_id: int, error: ErrorInfo | None) -> None:
        with self._lock:
            self._forget_before_last_success()
            self._failing.setdefault(recovery_id, None)
            self._saw_outage |= self._points_at_service(error)

    def add_bad_record(self, error: ErrorInfo) -> None:
        """A record kept meeting this error while others succeeded, so it is no sign of an outage."""
        if wording(error) not in self._errors_of_bad_records:
            self._errors_of_bad_records.append(wording(error))

    def suspects_outage(self, error: ErrorInfo) -> bool:
        """Return whether this error points at the service, as others have since its last success."""
        with self._lock:
            self._forget_before_last_success()
            return self._saw_outage and self._points_at_service(error)

    def max_wait(self, error: ErrorInfo | None) -> float:
        """Return the seconds for which to hold a record that met this error, or that was never tried."""
        breaker, limit = self._breaker, self._breaker.config.max_pause_seconds
        with self._lock:
            self._forget_before_last_success()
            if self._points_at_service(error) or (self._saw_outage and breaker.state != "closed"):
                return limit
            return min(limit, self._wait_by_count())

    def is_outage(self, error: ErrorInfo | None) -> bool:
        """Once the wait is over, return whether the service is to blame for this record's error."""
        if error is None and self._saw_outage:
            return True
        return (
            self._points_at_service(error) or self._wait_by_count() >= self._breaker.config.max_pause_seconds
        )

    async def wait(self, recovery_id: int, error: ErrorInfo | None) -> bool:
        """Return True when the breaker is closed or wants a probe, and False after `max_wait`."""
        breaker, now = self._breaker, self._breaker.clock.now
        self.add_failing_record(recovery_id, error)
        with self._lock:
            since = self._failing.get(recovery_id)
            since = self._failing[recovery_id] = now() if since is None else since
        # Untried records stand at the back. The newest is the likeliest to be good, so it probes; and once
        # the breaker closes they go last, so that their success can show which of the others are bad.
        place = None if error is None else 0
        while True:
            end = since + self.max_wait(error)
            if now() >= end:
                if breaker.state == "closed" or breaker.last_failure_time >= end:
                    return False
                breaker.probe_now()  # The outage may have ended since the last probe.
            if await breaker.waiters.wait(place, timeout=max(end - now(), FIRST_PROBE_SECONDS)):
                return True

    def _wait_by_count(self) -> float:
        return SECONDS_PER_RECORD * max(0, len(self._failing) - self._breaker.config.failure_threshold)

    def _points_at_service(self, error: ErrorInfo | None) -> bool:
        if error is None or not (error.outage or error.kind in BACKEND_FAULTS):
            return False
        return wording(error) not in self._errors_of_bad_records

    def _forget_before_last_success(self) -> None:
        if self._success_at != self._breaker.last_success_at:
            self._success_at, self._failing, self._saw_outage = self._breaker.last_success_at, {}, False
