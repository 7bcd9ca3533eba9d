"""Lets a window read an asynchronous source without waiting on it."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterable, Callable
from typing import Any, Self

from evalmesh.core.records import snapshot

_READ_AHEAD_BYTES = 1_000_000


class AsyncSource:
    """An iterator over the records that have arrived so far. It can run dry and then have more."""

    def __init__(self, records: AsyncIterable[Any], on_news: Callable[[], None]) -> None:
        self._arrived: deque[Any] = deque()
        self._drained = asyncio.Event()
        self._task = asyncio.create_task(self._read(records, on_news))
        self._task.add_done_callback(lambda _: on_news())

    async def _read(self, records: AsyncIterable[Any], on_news: Callable[[], None]) -> None:
        ahead = 0
        async for given in records:
            record, size = snapshot(given)  # The source may reuse its object for the next record.
            self._arrived.append(record)
            on_news()
            if (ahead := ahead + size) >= _READ_AHEAD_BYTES:
                self._drained.clear()
                await self._drained.wait()
                ahead = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._arrived:
            return self._arrived.popleft()
        self._drained.set()
        raise StopIteration

    def is_open(self) -> bool:
        """Return whether more may come, or raise what the source raised."""
        return not self._task.done() or bool(self._task.result())

    def close(self) -> None:
        self._task.cancel()


def waker(event: asyncio.Event) -> Callable[[], None]:
    """Return a function that sets the event from any thread."""
    loop = asyncio.get_running_loop()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is listening.
            loop.call_soon_threadsafe(event.set)

    return wake
