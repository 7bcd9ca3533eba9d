"""What holds a request back: the bounds that the user set, and the endpoint's own quota."""

import asyncio
import functools
import math
from collections import defaultdict

from evalmesh.judges.pacing import FIRST_BURST, Pacer
from evalmesh.resilience.breaker import Breaker
from evalmesh.resilience.bucket import TokenBucket
from evalmesh.resilience.config import CircuitBreakerConfig
from evalmesh.resilience.waiting import WaitQueue
from evalmesh.runtime.forks import PerProcess
from evalmesh.runtime.timers import clock

# A judge's retries last only seconds, so its breaker must notice a recovery at once.
_BREAKER = CircuitBreakerConfig(timeout_seconds=0.25)

SILENT_TICKS, TICK_SECONDS = 20, 0.025
"""A refusal comes quickly, so after this much silence the model is taken to be at work."""


class Slots:
    """At most `count` callers at once. Use `async with`, or `queue.wait` and then `release`."""

    def __init__(self, count: int) -> None:
        self._free: float = count
        self.queue = WaitQueue(self._take, clock, self.release)

    async def __aenter__(self) -> None:
        if self._free != math.inf:
            await self.queue.wait()

    async def __aexit__(self, *error: object) -> None:
        if self._free != math.inf:
            self.release()

    def release(self) -> None:
        with self.queue.lock:
            self._free += 1
            self.queue.wake()

    def open(self) -> None:
        """Let everyone through, from now on."""
        if self._free != math.inf:
            with self.queue.lock:
                self._free = math.inf
                self.queue.wake()

    def _take(self) -> float:
        if not self._free:
            return math.inf
        self._free -= 1
        return 0.0


class SlowStart(Slots):
    """Few requests at once to a model that has not answered yet, so that a bad key costs only those.

    Silence is counted in turns of the loop that would read a refusal. A clock would run on while a busy
    machine left the refusal unread.
    """

    def __init__(self) -> None:
        super().__init__(FIRST_BURST)
        self._is_listening = False

    def sending(self) -> None:
        if not self._is_listening:
            self._is_listening = True
            self._listen(SILENT_TICKS)

    def _listen(self, ticks: int) -> None:
        if ticks:
            asyncio.get_running_loop().call_later(TICK_SECONDS, self._listen, ticks - 1)
        else:
            self.open()


class ClientLimits:
    """One judge's `max_concurrency` and `rate_limit`, in one process."""

    def __init__(self, concurrency: int | None, rate_and_burst: tuple[float, int] | None) -> None:
        self.slots = Slots(concurrency) if concurrency else None
        self.tokens = WaitQueue(TokenBucket(*rate_and_burst).take, clock) if rate_and_burst else None


class Quota:
    """What this process knows of one endpoint and key. It makes requests wait as its `Pacer` says."""

    def __init__(self) -> None:
        self._pacer = Pacer()
        self._queue = WaitQueue(lambda: self._pacer.take(clock.now()), clock)
        self._breakers: dict[object, Breaker] = {}
        self.slow_starts: defaultdict[object, SlowStart] = defaultdict(SlowStart)

    def breaker(self, model: object, who: str) -> Breaker:
        """Return the breaker for one model and its settings, which may fail while others work."""
        return self._breakers.get(model) or self._breakers.setdefault(
            model, Breaker(who.replace("The", "the", 1), _BREAKER, clock)
        )

    async def wait_turn(self, place: int | None) -> float:
        """Return the time, once a request may be sent."""
        while True:
            await self._queue.wait(place)
            with self._queue.lock:
                if self._pacer.sending(now := clock.now()):
                    return now

    def accepted(self) -> None:
        with self._queue.lock:
            self._pacer.accepted()
            self._queue.wake()

    def throttled(self, sent_at: float, retry_after: float | None) -> Pacer:
        """Slow everyone down. Return the pacer, which knows whether anything is still being accepted."""
        with self._queue.lock:
            pacer = self._pacer
            pacer.throttled(clock.now(), sent_at, retry_after)
            if pacer.is_exhausted:
                self._pacer = Pacer()
                self._queue.wake()
            return pacer


@functools.lru_cache(maxsize=1024)
def quota_of(url: str, *credentials: object) -> PerProcess[Quota]:
    return PerProcess(Quota)
