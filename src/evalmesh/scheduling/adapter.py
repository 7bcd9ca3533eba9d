"""Puts a scheduler in front of a backend that has only `submit`."""

import math
import threading
from typing import Any

import msgspec

from evalmesh.core.backend import Backend, Profile, ScheduledBackend
from evalmesh.core.errors import ErrorInfo, describe
from evalmesh.core.job import Deliver, Job
from evalmesh.runtime import timers
from evalmesh.runtime.forks import PerProcess
from evalmesh.scheduling.queue import UNBOUNDED
from evalmesh.scheduling.running import RunningJob
from evalmesh.scheduling.scheduler import Scheduler


def scheduled(backend: Backend, clock: timers.Clock = timers.clock) -> ScheduledBackend:
    """Return the backend itself if it has a scheduler, or else one that sizes and sends its jobs."""
    # A subclass that overrides `submit` expects to see every job there.
    if isinstance(backend, ScheduledBackend) and type(backend).submit is ScheduledBackend.submit:
        return backend
    adapter: ScheduledBackend = vars(backend).setdefault("_scheduled", _Adapter(backend, clock))
    return adapter


class _Adapter(ScheduledBackend):
    def __init__(self, backend: Backend, clock: timers.Clock) -> None:
        self._backend, self.deadline_seconds = backend, backend.deadline_seconds
        self._executor = PerProcess(lambda: _SubmitExecutor(backend, clock))

    @property
    def profile(self) -> Profile:  # type: ignore[override]
        return self._backend.profile

    def schedule(self, job: Job, deliver: Deliver) -> None:
        self._executor.get().scheduler.schedule(job, deliver)

    def room(self, job: Job) -> int:
        return self._executor.get().scheduler.room(job)

    def health(self) -> dict[str, Any]:
        return self._backend.health()


class _SubmitExecutor:
    def __init__(self, backend: Backend, clock: timers.Clock) -> None:
        self._backend = backend
        self._thread = threading.local()
        self.scheduler = Scheduler(self, clock, _overbooking)

    @property
    def profile(self) -> Profile:
        # The backend may have copied the profile of one that it wraps, which sees to these itself.
        return msgspec.structs.replace(
            self._backend.profile, in_process=False, passes_hung_calls=False, joins_calls=False
        )

    def wake(self) -> None:
        if getattr(self._thread, "is_submitting", False):  # The backend reported inside `submit`.
            return
        self._thread.is_submitting = True
        try:
            while running := self.scheduler.take():
                self._submit(running)
        finally:
            self._thread.is_submitting = False

    def split(self, running: RunningJob) -> None:
        """The backend reports a job only as a whole."""

    def stop(self, running: RunningJob, error: ErrorInfo) -> None:
        """The backend learns of it from `job.reason_to_stop`."""

    def _submit(self, running: RunningJob) -> None:
        try:
            self._backend.submit(running.job, running.finish)
        except Exception as error:
            running.fail(ErrorInfo("backend_unavailable", describe(error).message, retryable=True))


def _overbooking(job: Job) -> int:
    """The backend has its own queue. Keep a job out of it only where waiting there would do harm."""
    if job.gate is not None or min(job.deadline, job.time_limit) < math.inf:
        return 1
    return UNBOUNDED if job.batch is None else 2
