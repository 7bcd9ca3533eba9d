"""What `run` returns."""

from collections.abc import Generator
from concurrent.futures import Future, InvalidStateError
from typing import Any

import msgspec

from evalmesh.core.batch import BatchEvalResult


class BatchEvalFuture(Future[BatchEvalResult]):
    """A standard future. It counts as running from the start, so `cancel()` never drops a score."""


class EvaluatorResult(msgspec.Struct, eq=False, weakref=True):
    """Most callers never wait, and a future costs more than a cheap check, so it is made on demand."""

    _batch: BatchEvalResult | None = None
    _futures: list[BatchEvalFuture] | None = None
    """None in blocking mode. If threads race to add one, the first counts."""

    @property
    def is_future(self) -> bool:
        return self._futures is not None

    @property
    def batch(self) -> BatchEvalResult:
        return self._batch or self.wait()

    def wait(self, timeout: float | None = None) -> BatchEvalResult:
        """Return the batch, or raise `TimeoutError` and leave the work running."""
        return self._batch or self.future.result(timeout)

    def __await__(self) -> Generator[Any, None, BatchEvalResult]:
        import asyncio

        return self._batch or (yield from asyncio.wrap_future(self.future).__await__())

    @property
    def future(self) -> BatchEvalFuture:
        futures = [] if self._futures is None else self._futures
        if not futures:
            future = BatchEvalFuture()
            future.set_running_or_notify_cancel()
            futures.append(future)
            if self._batch is not None:
                _settle(futures[0], self._batch)
        return futures[0]

    def store(self, batch: BatchEvalResult) -> None:
        self._batch = batch

    def announce(self) -> None:
        """Wake the waiters. Apart from `store`, so that they find the counts already up to date."""
        if self._futures and self._batch is not None:
            _settle(self._futures[0], self._batch)

    def __repr__(self) -> str:
        return f"EvaluatorResult({self._batch or 'pending'})"


def _settle(future: BatchEvalFuture, batch: BatchEvalResult) -> None:
    try:  # noqa: SIM105 (suppress is slow)
        future.set_result(batch)
    except InvalidStateError:  # The waiter and the worker both saw the other's write.
        pass
