"""What holds a request back: the bounds that the user set, and the endpoint's own quota."""

import functools
import math
from time import monotonic

from evalmesh.judges.errors import JudgeError
from evalmesh.judges.gate import Gate
from evalmesh.judges.pacing import Pacer
from evalmesh.resilience.bucket import TokenBucket
from evalmesh.runtime.forks import start_now_and_after_fork

HALT_SECONDS = 2.0


class Slots:
    """At most `count` callers at once. Each `gate.enter` is followed by a `leave`."""

    def __init__(self, count: int) -> None:
        self._count = count
        start_now_and_after_fork(self)

    def start_afresh(self) -> None:
        self._free, self.gate = self._count, Gate(self._admit, self.leave)

    def _admit(self) -> float:
        if not self._free:
            return math.inf
        self._free -= 1
        return 0.0

    def leave(self) -> None:
        with self.gate.lock:
            self._free += 1
            self.gate.look_again()


class Rate:
    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second, self._burst = per_second, burst
        start_now_and_after_fork(self)

    def start_afresh(self) -> None:
        self.gate = Gate(TokenBucket(self._per_second, self._burst).take)


class Quota:
    """What this process knows of one endpoint and key."""

    def __init__(self) -> None:
        start_now_and_after_fork(self)

    def start_afresh(self) -> None:
        self._pacer = Pacer()
        self._gate = Gate(lambda: self._pacer.take(monotonic()))
        self._halts: dict[object, tuple[float, JudgeError]] = {}

    async def wait_turn(self, asker: object, place: int | None) -> float:
        """Return the time, once a request may be sent."""
        self.raise_if_halted(asker)
        while True:
            admitted = await self._gate.enter(place)
            self.raise_if_halted(asker)
            with self._gate.lock:
                if admitted and self._pacer.sending(now := monotonic()):
                    return now

    def accepted(self) -> None:
        with self._gate.lock:
            self._pacer.accepted()
        self._gate.look_again()

    def throttled(self, asker: object, sent_at: float, error: JudgeError) -> bool:
        """Slow everyone down, and return whether others are getting through. Raise if it is hopeless."""
        with self._gate.lock:
            self._pacer.throttled(monotonic(), sent_at, error.retry_after)
            if self._pacer.is_hopeless:
                self._pacer = Pacer()
                self.halt(asker, error)
                raise error
            return not self._pacer.is_barren

    def halt(self, asker: object, error: JudgeError) -> None:
        """For a moment, fail this asker's calls without a request. After that the cause may be mended."""
        now = monotonic()
        with self._gate.lock:
            self._halts = {each: halt for each, halt in self._halts.items() if halt[0] > now}
            self._halts[asker] = now + max(HALT_SECONDS, min(error.retry_after or 0, 60)), error
            self._gate.turn_away()

    def raise_if_halted(self, asker: object) -> None:
        if self._halts and (halt := self._halts.get(asker)) and halt[0] > monotonic():
            error = halt[1]
            raise type(error)(str(error), error.reply, error.retry_after)


@functools.lru_cache(maxsize=1024)
def quota_of(url: str, key: str) -> Quota:
    return Quota()
