"""A queue for coroutines that may be on different loops."""

import asyncio
import contextlib
import math
import threading
from collections import deque
from collections.abc import Callable

from evalmesh.runtime.timers import Timer, clock
from evalmesh.runtime.turns import waiting_for_turn


class Gate:
    """Lets callers through in order, whenever `admit` does.

    `admit` returns 0 for each caller that it lets in, or else the seconds to wait; infinity means
    until the next `look_again`. It runs under `lock`, which also guards whatever it reads.
    """

    def __init__(self, admit: Callable[[], float], give_back: Callable[[], None] = lambda: None) -> None:
        self.lock = threading.RLock()  # The collector may end a coroutine on a thread that holds it.
        self._admit, self._give_back = admit, give_back
        self._waiting: deque[asyncio.Future[bool]] = deque()
        self._timer: Timer | None = None
        self._due = math.inf

    async def enter(self, place: int | None = None) -> bool:
        """Wait to be let in, or return False if turned away. Only a retry may choose its place."""
        with self.lock:
            if not self._waiting:
                if not (wait := self._admit()):
                    return True
                self._look_in(wait)
            turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            self._waiting.insert(len(self._waiting) if place is None else place, turn)
        task = asyncio.current_task()
        if place is None:
            waiting_for_turn.add(task)
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                with self.lock, contextlib.suppress(ValueError):
                    self._waiting.remove(turn)
            elif turn.result():
                self._give_back()
            raise
        finally:
            waiting_for_turn.discard(task)

    def look_again(self) -> None:
        if not self._waiting:
            return
        with self.lock:
            while self._waiting:
                if wait := self._admit():
                    self._look_in(wait)
                    return
                self._wake(self._waiting.popleft(), True)

    def turn_away(self) -> None:
        with self.lock:
            while self._waiting:
                self._wake(self._waiting.popleft(), False)

    def _look_in(self, seconds: float) -> None:
        if (due := clock.now() + seconds) < self._due:
            if self._timer:
                self._timer.cancel()
            self._due, self._timer = due, clock.call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        with self.lock:
            self._due = math.inf
            self.look_again()

    def _wake(self, turn: asyncio.Future[bool], admitted: bool) -> None:
        def tell() -> None:
            if not turn.done():
                turn.set_result(admitted)
            elif admitted:
                self._give_back()

        try:
            turn.get_loop().call_soon_threadsafe(tell)
        except RuntimeError:  # Its loop has closed.
            if admitted:
                self._give_back()
