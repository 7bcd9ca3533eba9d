"""The event loops that coroutines run on. The host's own loop is never touched."""

import asyncio
import contextlib
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from evalmesh.runtime.forks import start_now_and_after_fork
from evalmesh.runtime.nesting import depth, one_deeper
from evalmesh.runtime.threads import shared_threads

T = TypeVar("T")


class _DaemonExecutor(ThreadPoolExecutor):
    """Keeps a hung `asyncio.to_thread` from holding the process open. asyncio demands this base class."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        shared_threads.start(call)
        return future


class LoopThread:
    """An event loop on a daemon thread, which can tell when a coroutine is blocking it."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_DaemonExecutor())
        self.is_aside = False
        self._unanswered: tuple[object, float] | None = None
        self.thread = threading.Thread(target=self._serve, name="evalmesh-loop", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # Raised by a task; its waiter gets it.
                self.loop.run_forever()

    def call_soon(self, function: Callable[..., object], *args: Any) -> None:
        if threading.get_ident() == self.thread.ident:
            self.loop.call_soon(function, *args)
        else:
            self.loop.call_soon_threadsafe(function, *args)

    def set_aside(self) -> None:
        """A coroutine is blocking the loop, so send new work to another until it answers again."""
        self.is_aside = True
        self.loop.call_soon_threadsafe(setattr, self, "is_aside", False)

    def current_task(self) -> object:
        return asyncio.current_task(self.loop)

    def blocked_for(self, now: float) -> float:
        """Return how long one task has kept the loop from answering. Call it at intervals."""
        task, unanswered = self.current_task(), self._unanswered
        if task is not None and unanswered is not None and unanswered[0] is task:
            return now - unanswered[1]
        self._unanswered = (task, now)
        self.loop.call_soon_threadsafe(setattr, self, "_unanswered", None)
        return 0.0


class _Loops:
    def __init__(self) -> None:
        # Closing an inherited loop would unregister the parent's sockets, so none is ever dropped.
        self._all: list[LoopThread] = []
        start_now_and_after_fork(self)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._by_level: defaultdict[int, list[LoopThread]] = defaultdict(list)

    def at(self, level: int) -> LoopThread:
        with self._lock:
            for found in self._by_level[level]:
                if not found.is_aside:
                    return found
            self._all.append(LoopThread())
            self._by_level[level].append(self._all[-1])
            return self._all[-1]


loop_at = _Loops().at


def start_coroutine(awaitable: Awaitable[T]) -> Future[T]:
    """Run it on a loop that the caller cannot be blocking, with the caller's context variables."""
    level = depth.get()
    if loop_at(level).thread is threading.current_thread():
        level += 1

    async def as_coroutine() -> T:
        return await awaitable

    context = one_deeper(copy_context(), level)
    return context.run(asyncio.run_coroutine_threadsafe, as_coroutine(), loop_at(level).loop)


def wait_for(awaitable: Awaitable[T], timeout: float | None = None) -> T:
    """Block until it is done. Safe in sync code, in a running loop and in another evaluation."""
    future = start_coroutine(awaitable)
    try:
        return future.result(timeout)
    finally:
        future.cancel()
