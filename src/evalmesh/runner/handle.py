"""What `run` returns."""

from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from threading import TIMEOUT_MAX, Lock
from typing import Any

import msgspec

from evalmesh.core.batch import BatchEvalResult


class BatchEvalFuture(Future[BatchEvalResult]):
    """A standard future. It counts as running from the start, so `cancel()` never drops a score."""


class EvaluatorResult(msgspec.Struct, eq=False, weakref=True):
    """A future costs more than a cheap check and most callers need none, so it is made on demand."""

    _batch: BatchEvalResult | None = None
    is_future: bool = False
    _waiters: list[Callable[[], None]] = []
    _future: BatchEvalFuture | None = None

    @property
    def batch(self) -> BatchEvalResult:
        return self._batch or self.wait()

    def wait(self, timeout: float | None = None) -> BatchEvalResult:
        """Return the batch, or raise `TimeoutError` and leave the work running."""
        if self._batch is None:
            done = Lock()
            done.acquire()
            self._when_done(done.release)
            done.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), TIMEOUT_MAX))
            if self._batch is None:
                with suppress(ValueError):
                    self._waiters.remove(done.release)
        if self._batch is None:
            raise TimeoutError(f"The record was not scored within {timeout} s. It is still being worked on.")
        return self._batch

    def __await__(self) -> Generator[Any, None, BatchEvalResult]:
        import asyncio

        return self._batch or (yield from asyncio.wrap_future(self.future).__await__())

    @property
    def future(self) -> BatchEvalFuture:
        if self._future is None:
            future = BatchEvalFuture()
            future.set_running_or_notify_cancel()
            self._future = future
            self._when_done(lambda: future.set_result(self.batch))
        return self._future

    def store(self, batch: BatchEvalResult) -> bool:
        """Keep the batch, and return whether a future is waiting for it."""
        self._batch = batch
        return self._future is not None

    def announce(self) -> None:
        """Wake the waiters. Apart from `store`, so that they find the counts already up to date."""
        while self._waiters:
            try:
                wake = self._waiters.pop()
            except IndexError:  # A waiter that came late is announcing too.
                return
            wake()

    def _when_done(self, wake: Callable[[], None]) -> None:
        self._waiters.append(wake)
        if self._batch is not None:
            self.announce()

    def __repr__(self) -> str:
        return f"EvaluatorResult({self._batch or 'pending'})"
