"""Runs jobs on Ray actors, on this machine or on a cluster."""

from importlib.util import find_spec
from typing import Any

from evalmesh.backends.ray.config import MAX_BYTES, RayConfig
from evalmesh.backends.remote.backend import EngineBackend
from evalmesh.backends.remote.transport import Events, Transport
from evalmesh.core.extras import require

__all__ = ["RayBackend", "RayConfig", "from_url"]


class RayBackend(EngineBackend):
    def __init__(self, config: RayConfig | None = None) -> None:
        require("cloudpickle" if find_spec("ray") else "ray", "ray")  # Only the driver process imports Ray.
        from evalmesh.backends.ray.transport import RayTransport

        self.config, self._transport = config or RayConfig(), RayTransport
        super().__init__(self.config, MAX_BYTES)

    def connect(self, events: Events) -> Transport:
        return self._transport(self.config, events)


def from_url(url: str, **settings: Any) -> RayBackend:
    return RayBackend(RayConfig.from_url(url, **settings))
