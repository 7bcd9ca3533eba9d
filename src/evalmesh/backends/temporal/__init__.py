"""Runs jobs as standalone activities on Temporal."""

from typing import Any

from evalmesh.backends.remote.backend import EngineBackend
from evalmesh.backends.remote.transport import Events, Transport
from evalmesh.backends.temporal.config import MAX_BYTES, TemporalConfig
from evalmesh.core.extras import require

__all__ = ["TemporalBackend", "TemporalConfig", "from_url"]


class TemporalBackend(EngineBackend):
    # A hand-off is several writes to the server's database, so jobs are larger.
    job_seconds = 0.8
    max_overlap = 64

    def __init__(self, config: TemporalConfig | None = None) -> None:
        require("temporalio", "temporal")
        from evalmesh.backends.temporal.transport import TemporalTransport

        self.config, self._transport = config or TemporalConfig(), TemporalTransport
        super().__init__(self.config, MAX_BYTES)

    def connect(self, events: Events) -> Transport:
        return self._transport(self.config, events)


def from_url(url: str, **settings: Any) -> TemporalBackend:
    return TemporalBackend(TemporalConfig.from_url(url, **settings))
