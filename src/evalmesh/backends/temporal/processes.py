"""A Temporal worker's scoring processes. One that dies is replaced."""

import threading
from collections.abc import Callable
from typing import Self

from evalmesh.backends.remote.child import Child
from evalmesh.backends.worker.pool import ProcessPool
from evalmesh.runtime.logs import logger
from evalmesh.runtime.threads import Threads


class _Process:
    def __init__(self, child: Child) -> None:
        self._child, self._sender = child, Threads(limit=1)  # The pipe to a frozen process fills up.

    def start_job(self, job_id: str, body: bytes) -> None:
        self._sender.start(self._child.send, job_id, body)

    def kill(self) -> None:
        self._child.kill()


class Supervisor:
    """Keeps `count` processes in the pool."""

    def __init__(self, pool: ProcessPool, spawn: Callable[[], Child], count: int) -> None:
        self._pool, self._spawn, self._count = pool, spawn, count
        self._children: set[Child] = set()
        self._closed = threading.Event()
        for _ in range(count):
            threading.Thread(target=self._keep_one_running, daemon=True).start()

    @property
    def is_ready(self) -> bool:
        return len(self._pool.processes) == self._count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        for child in self._children.copy():
            child.end(grace_seconds=10)

    def _keep_one_running(self) -> None:
        while not self._closed.is_set():
            child = self._spawn()
            self._children.add(child)
            if loaded := child.receive():
                self._pool.add(process := _Process(child))
                for job_id, reply, last in child:
                    self._pool.replied(process, job_id, reply, last)
                self._pool.remove(process)
            child.end(grace_seconds=1)
            child.close()
            self._children.discard(child)
            if not self._closed.wait(0 if loaded else 2):
                logger.warning("A scoring process died. Starting another.")
