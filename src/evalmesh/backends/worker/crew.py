"""Scoring processes for an engine that brings none of its own. One that dies is replaced."""

import itertools
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Self

from evalmesh.backends.remote.child import Child, parent
from evalmesh.backends.worker.registry import Registry
from evalmesh.backends.worker.scorer import Scorer, flush_spans
from evalmesh.runtime.threads import shared_threads

Reply = Future[bytes | None]
"""None, if the process died first."""

logger = logging.getLogger("evalmesh")


class Crew:
    def __init__(self, load: Callable[[], Iterable[object]], processes: int) -> None:
        """Each process calls `load`, which must be picklable, for its evaluations."""
        self._load, self._size = load, processes
        self._changed = threading.Condition()
        self._ready: dict[Child, dict[int, Reply]] = {}
        self._tickets = itertools.count()
        self._closed = threading.Event()
        for _ in range(processes):
            threading.Thread(target=self._keep_one_running, daemon=True).start()

    def wait_until_ready(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._ready) == self._size)

    def start(self, body: bytes) -> Reply:
        reply = Reply()
        reply.set_running_or_notify_cancel()
        shared_threads.start(self._hand_over, body, reply)
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        for child in self._ready.copy():
            child.end(grace_seconds=10)

    def _hand_over(self, body: bytes, reply: Reply) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._ready)
            child, ticket = min(self._ready, key=lambda each: len(self._ready[each])), next(self._tickets)
            self._ready[child][ticket] = reply
        child.send(ticket, body)

    def _keep_one_running(self) -> None:
        while not self._closed.is_set():
            child = Child(__name__)
            child.send(self._load)
            held: dict[int, Reply] = {}
            for ticket, answer in child:
                with self._changed:
                    if ticket is None:
                        self._ready[child] = held
                        self._changed.notify_all()
                    else:
                        held.pop(ticket).set_result(answer)
            with self._changed:
                was_ready = self._ready.pop(child, None) is not None
            for reply in held.values():
                reply.set_result(None)
            child.end(grace_seconds=1)
            if not self._closed.wait(0 if was_ready else 2):
                logger.warning("A scoring process died. Starting another.")


def _work() -> None:
    pipe = parent()
    messages = iter(pipe)
    (load,) = next(messages)
    scorer = Scorer(Registry(load()), replaceable=True)
    pipe.send(None, None)
    for ticket, body in messages:
        scorer.start(body, partial(pipe.send, ticket))
    flush_spans()
    sys.stdout.flush()
    os._exit(0)  # Nobody is left to answer, and an evaluation's threads must not keep the process.


if __name__ == "__main__":
    _work()
