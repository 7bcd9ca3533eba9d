"""Tells from workers' beats which tasks will never be answered.

Celery's own answer on Redis is a timeout, which either waits long after a crash or runs a slow task twice.
"""

import math
from collections.abc import Iterable

import msgspec

from evalmesh.backends.celery.mailbox import SILENT_SECONDS, Beat, Note

IDLE_SECONDS = 5.0
"""A task that a worker with room has not taken in this long is not in the queue."""


class Task(msgspec.Struct):
    since: float
    started: Note | None = None
    last_beat: int = -1
    beats_without_it: int = 0


class _Worker(msgspec.Struct):
    beat: Beat
    heard: float
    idle_since: float


class Roster:
    def __init__(self, returns_tasks: bool) -> None:
        self._returns_tasks = returns_tasks
        self._workers: dict[str, _Worker] = {}
        self._last_departure = -math.inf

    @property
    def processes(self) -> int:
        return sum(len(worker.beat.pids) for worker in self._workers.values())

    def update(self, beats: Iterable[Beat], now: float) -> list[str]:
        """Return the workers that have fallen silent."""
        for beat in beats:
            known = self._workers.get(beat.worker)
            if known is None or known.beat.count != beat.count:
                was_idle = known is not None and known.beat.has_room and beat.has_room
                self._workers[beat.worker] = _Worker(
                    beat, now, known.idle_since if known and was_idle else now
                )
        gone = [name for name, worker in self._workers.items() if now - worker.heard > SILENT_SECONDS]
        for name in gone:
            del self._workers[name]
            self._last_departure = now
        return gone

    def has_crashed(self, task: Task, now: float) -> bool:
        if task.started is None:
            return False
        if (worker := self._workers.get(task.started.worker)) is None:
            return now - task.since > SILENT_SECONDS
        if worker.beat.count != task.last_beat:
            task.last_beat = worker.beat.count
            task.beats_without_it = 0 if task.started.pid in worker.beat.pids else task.beats_without_it + 1
        return task.beats_without_it > 2  # The first two may be older than a new process.

    def has_vanished(self, name: str, task: Task) -> bool:
        workers = self._workers.values()
        if task.started is not None or any(name in worker.beat.held for worker in workers):
            return False
        if task.since < self._last_departure and not self._returns_tasks:
            return True
        return any(worker.heard - max(worker.idle_since, task.since) > IDLE_SECONDS for worker in workers)
