"""Runs jobs on Celery workers, through Redis or RabbitMQ."""

from typing import Any

from evalmesh.backends.celery.config import DEFAULT_QUEUE, CeleryConfig
from evalmesh.backends.remote.backend import EngineBackend
from evalmesh.backends.remote.transport import Events, Transport
from evalmesh.core.extras import require

__all__ = ["CeleryBackend", "CeleryConfig", "from_url", "register"]


class CeleryBackend(EngineBackend):
    def __init__(self, config: CeleryConfig | None = None) -> None:
        require("celery", "celery")
        from evalmesh.backends.celery.transport import CeleryTransport

        self.config, self._transport = config or CeleryConfig(), CeleryTransport
        super().__init__(self.config, self.config.max_bytes)

    def connect(self, events: Events) -> Transport:
        return self._transport(self.config, events)


def from_url(url: str, **settings: Any) -> CeleryBackend:
    return CeleryBackend(CeleryConfig.from_url(url, **settings))


def register(app: Any, *evaluations: object, queue: str = DEFAULT_QUEUE) -> None:
    """Let the workers of your own Celery app run these evaluations."""
    from evalmesh.backends.celery.worker import Service
    from evalmesh.backends.worker.registry import Registry

    Service(app, Registry(evaluations), queue)
