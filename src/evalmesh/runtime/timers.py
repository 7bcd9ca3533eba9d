"""One thread for timeouts, deadlines and backoffs. It runs no evaluation, so none can delay it."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable

from evalmesh.runtime.forks import start_now_and_after_fork
from evalmesh.runtime.threads import call_logged

_LONGEST_SLEEP = 3600.0


class Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class Clock:
    """Tells the time and calls back later. Callbacks must be quick. Tests inject their own clock."""

    now: Callable[[], float] = staticmethod(time.monotonic)

    def __init__(self) -> None:
        start_now_and_after_fork(self)

    def start_afresh(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._due: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._thread: threading.Thread | None = None

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(callback)
        with self._changed:
            heapq.heappush(self._due, (self.now() + seconds, next(self._order), timer))
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="evalmesh-timers", daemon=True)
                self._thread.start()
            elif self._due[0][2] is timer:
                self._changed.notify()
        return timer

    def is_current_thread(self) -> bool:
        return self._thread is not None and self._thread.ident == threading.get_ident()

    def _serve(self) -> None:
        while True:
            if callback := self._wait_for_next().callback:
                call_logged(callback)
                del callback

    def _wait_for_next(self) -> Timer:
        with self._changed:
            while (wait := self._due[0][0] - self.now() if self._due else _LONGEST_SLEEP) > 0:
                self._changed.wait(min(wait, _LONGEST_SLEEP))
            return heapq.heappop(self._due)[2]


clock = Clock()
