"""A backend on an engine."""

import atexit
import threading
from abc import abstractmethod
from typing import Any, ClassVar

from evalmesh.backends.remote.config import EngineConfig
from evalmesh.backends.remote.courier import Courier
from evalmesh.backends.remote.lines import Sizing
from evalmesh.backends.remote.transport import Events, Transport
from evalmesh.core.backend import Backend, Profile
from evalmesh.core.job import Job, Report
from evalmesh.runtime.forks import start_now_and_after_fork


class EngineBackend(Backend):
    """Connects when the first job arrives, and again in a forked child."""

    job_seconds: ClassVar[float] = 0.2
    """How much work is worth one task."""
    max_overlap: ClassVar[int] = 32
    """Coroutines in one parcel. It is answered when its slowest ends, so more would leave places idle."""

    def __init__(self, config: EngineConfig, max_bytes: int) -> None:
        self._config = config
        self._sizing = Sizing(config, self.job_seconds, self.max_overlap, max_bytes)
        self._courier: Courier | None = None
        # Closing a parent's connections in its child would close them for the parent too.
        self._inherited: list[Courier | None] = []
        start_now_and_after_fork(self)

    @abstractmethod
    def connect(self, events: Events) -> Transport:
        """Return at once."""

    def start_afresh(self) -> None:
        self._inherited.append(self._courier)
        self._courier, self._lock = None, threading.Lock()

    @property
    def profile(self) -> Profile:  # type: ignore[override]
        courier = self._courier
        return self._sizing.profile(courier.outlook.processes if courier else 0)

    def submit(self, job: Job, report: Report) -> None:
        with self._lock:
            if self._courier is None:
                self._courier = Courier(self._config, self._sizing, self.connect)
                atexit.register(self.close)
            self._courier.submit(job, report)

    def health(self) -> dict[str, Any]:
        courier = self._courier
        connected, processes = (courier.outlook.is_up, courier.outlook.processes) if courier else (False, 0)
        return {"engine": {"url": self._config.location, "connected": connected, "processes": processes}}

    def close(self) -> None:
        with self._lock:
            courier, self._courier = self._courier, None
            atexit.unregister(self.close)
        if courier is not None:
            courier.close()
