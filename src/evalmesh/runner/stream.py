"""`run_many`: one loop over a window of records, with a thin shell each for `for` and `async for`."""

import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import closing
from time import monotonic
from typing import Any

from evalmesh.core.batch import BatchEvalResult
from evalmesh.runner.window import LOOK_SECONDS, Window

_BREATHE_SECONDS = 0.005


class BatchStream:
    """An iterator of batches, for `for` and `async for`. Dropping or closing it stops the work."""

    def __init__(self, window: Window, records: Iterable[Any] | AsyncIterable[Any]) -> None:
        self._window, self._records = window, records
        self._results: Generator[BatchEvalResult, None, None] | None = None
        self._async_results: AsyncIterator[BatchEvalResult] | None = None

    def __iter__(self) -> Iterator[BatchEvalResult]:
        if self._results is None:
            if not isinstance(self._records, Iterable):
                raise TypeError("These records are asynchronous. Use `async for`.")
            self._results = _drive(self._window, iter(self._records))
        return self._results

    def __next__(self) -> BatchEvalResult:
        return next(iter(self))

    def __aiter__(self) -> AsyncIterator[BatchEvalResult]:
        if self._async_results is None:
            self._async_results = _drive_async(self._window, self._records)
        return self._async_results

    async def __anext__(self) -> BatchEvalResult:
        return await anext(aiter(self))

    def close(self) -> None:
        self._window.bulk.abandoned = True
        if self._results is not None:
            self._results.close()


def _steps(window: Window, source: Iterator[Any], waiting: Callable[[], bool]) -> Generator[Any, None, None]:
    """Yield batches, and None whenever there is nothing to do but wait.

    `waiting` says whether a source that has run dry will have more. If the source raises, the
    records that it gave before are still delivered.
    """
    more, failure = True, None
    try:
        while True:
            window.bulk.expects_more = more
            yield from window.ready()
            if more and (room := window.room()):
                try:
                    if not window.fill(source, room) and (more := waiting()):
                        yield None
                except Exception as error:
                    more, failure = False, error
            elif window:
                yield None
            else:
                break
    finally:
        window.bulk.abandoned = True
    window.raise_if_stopped()
    if failure is not None:
        raise failure


def _drive(window: Window, source: Iterator[Any]) -> Generator[BatchEvalResult, None, None]:
    news = threading.Event()
    window.wake = news.set
    with closing(_steps(window, source, lambda: False)) as steps:
        for step in steps:
            if step is None:
                news.wait(LOOK_SECONDS)
                news.clear()
            else:
                yield step


async def _drive_async(window: Window, records: Any) -> AsyncIterator[BatchEvalResult]:
    import asyncio

    from evalmesh.runner.async_source import AsyncSource, waker

    news = asyncio.Event()
    window.wake = waker(news)
    feed = AsyncSource(records, news.set) if isinstance(records, AsyncIterable) else None
    steps = _steps(window, feed, feed.is_open) if feed else _steps(window, iter(records), lambda: False)
    breathe_at = monotonic() + _BREATHE_SECONDS
    try:
        for step in steps:
            if step is None:
                look_again = asyncio.get_running_loop().call_later(LOOK_SECONDS, news.set)
                await news.wait()
                look_again.cancel()
                news.clear()
                continue
            yield step
            if monotonic() >= breathe_at:  # Results that are always ready must not starve the host's loop.
                await asyncio.sleep(0)
                breathe_at = monotonic() + _BREATHE_SECONDS
    finally:
        steps.close()
        if feed:
            feed.close()
