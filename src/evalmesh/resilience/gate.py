"""Where attempts wait for a token, holding no worker.

An attempt also waits here for a free worker. If it took its token first and then queued on the
backend, the calls could start in a bunch later, above the limit.
"""

import itertools
import math
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

from evalmesh.core.backend import Backend
from evalmesh.core.job import Job
from evalmesh.resilience.bucket import TokenBucket
from evalmesh.runtime.forks import start_now_and_after_fork
from evalmesh.runtime.nesting import depth
from evalmesh.runtime.threads import shared_threads
from evalmesh.runtime.timers import Clock

POLL_SECONDS = 0.25
"""How often waiting work checks whether anyone still wants it."""

Release = Callable[[], None]


class Waiter(Protocol):
    job: Job

    def withdraws(self) -> bool: ...
    def split_off(self, records: int) -> "Waiter": ...
    def send(self, release: Release) -> None: ...


class _Line:
    def __init__(self) -> None:
        self.waiting: deque[tuple[int, Waiter]] = deque()
        self.running = 0


class Gate:
    def __init__(self, bucket: TokenBucket | None, backend: Backend, clock: Clock) -> None:
        self._bucket, self._backend, self._clock = bucket, backend, clock
        self._is_remote = bucket is not None and bucket.is_remote
        start_now_and_after_fork(self)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._lines = self._plain, self._coroutines, self._unbounded = _Line(), _Line(), _Line()
        self._order = itertools.count()
        self._pumping = False
        self.waiting = 0

    def try_pass(self, job: Job) -> Release | None:
        """Let a whole job through if it need not wait at all."""
        line = self._line_for(job, True)
        with self._lock:
            if self.waiting or self._is_remote or self._room(line) < max(1, self._places(job)):
                return None
            if self._bucket and self._bucket.take(len(job.records) * len(job.evaluations)):
                return None
            return self._occupy(line, job)

    def enter(self, waiter: Waiter, on_primary: bool) -> None:
        with self._lock:
            self._line_for(waiter.job, on_primary).waiting.append((next(self._order), waiter))
            self.waiting += 1
        self._wake()

    def _line_for(self, job: Job, on_primary: bool) -> _Line:
        if (
            not on_primary or job.context.get(depth, 0) > 0
        ):  # A nested call must not wait for its caller's place.
            return self._unbounded
        return self._coroutines if job.evaluations[0].is_async else self._plain

    def _room(self, line: _Line) -> float:
        if line is self._unbounded:
            return math.inf
        profile = self._backend.profile
        return (profile.workers if line is self._plain else profile.concurrency) - line.running

    def _places(self, job: Job) -> int:
        if job.cheap:  # Single cheap records hold no worker for long, and an engine sends many together.
            return 0 if job.bulk is None else 1
        return len(job.records) if job.evaluations[0].is_async else 1

    def _occupy(self, line: _Line, job: Job) -> Release:
        places = self._places(job)
        line.running += places
        return partial(self._release, line, places)

    def _release(self, line: _Line, places: int) -> None:
        with self._lock:
            line.running -= places
        if self.waiting:
            self._wake()

    def _wake(self) -> None:
        with self._lock:
            if self._pumping:
                return
            self._pumping = True
        self._resume()

    def _resume(self) -> None:
        if self._is_remote:  # Neither the caller nor the timer thread may wait for Redis.
            shared_threads.start(self._pump)
        else:
            self._pump()

    def _pump(self) -> None:
        """Send waiters, oldest first. One thread at a time does this, and it alone takes from the lines."""
        while line := self._next_line():
            waiter = line.waiting[0][1]
            if waiter.withdraws():
                self._pop(line)
                continue
            records = len(waiter.job.records)
            granted, wait = self._tokens(records)
            if wait:
                self._clock.call_later(min(wait, POLL_SECONDS), self._resume)
                return
            if granted < records:
                waiter = waiter.split_off(granted)
            else:
                self._pop(line)
            with self._lock:
                release = self._occupy(line, waiter.job)
            waiter.send(release)

    def _next_line(self) -> _Line | None:
        with self._lock:
            ready = [line for line in self._lines if line.waiting and self._room(line) > 0]
            self._pumping = bool(ready)
            return min(ready, key=lambda line: line.waiting[0][0], default=None)

    def _pop(self, line: _Line) -> None:
        with self._lock:
            line.waiting.popleft()
            self.waiting -= 1

    def _tokens(self, wanted: int) -> tuple[int, float]:
        """Return how many tokens were taken, or else how long to wait for one."""
        if self._bucket is None:
            return wanted, 0.0
        wanted = min(wanted, self._bucket.burst)
        while (wait := self._bucket.take(wanted)) and wanted > 1:
            wanted = max(1, wanted // 4)
        return wanted, wait
