"""A worker process on Ray. It keeps each evaluation that it is sent, and so whatever that has loaded."""

import asyncio
import os

from evalmesh.backends.ray.shipping import unpack
from evalmesh.backends.remote.wire import encode_failure
from evalmesh.backends.worker.registry import Registry
from evalmesh.backends.worker.scorer import Scorer, flush_spans
from evalmesh.core.errors import ErrorInfo


class Actor:
    def __init__(self, home: str | None) -> None:
        if home is not None:  # A Ray that we started has a scratch home, where no model or credential is.
            os.environ["HOME"] = home
        self._registry = Registry()
        self._scorer = Scorer(self._registry, replaceable=True)
        self._unpacked: set[str] = set()

    async def ready(self) -> None:
        pass

    async def score(self, body: bytes, shipped: dict[str, bytes]) -> tuple[bytes, bool]:
        """Return the reply, and whether this actor now has the evaluations."""
        try:
            for key in shipped.keys() - self._unpacked:
                self._registry.add(unpack(shipped[key]), key)
                self._unpacked.add(key)
        except Exception as error:
            message = (
                f"A Ray worker could not load the evaluation: {error}. "
                "Modules that it imports must be on the cluster, or in runtime_env."
            )
            return encode_failure(ErrorInfo("cannot_travel", message, fatal=True)), False
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[bytes] = loop.create_future()
        self._scorer.start(body, lambda answer: loop.call_soon_threadsafe(reply.set_result, answer))
        return await reply, True

    async def flush(self) -> None:
        flush_spans()
