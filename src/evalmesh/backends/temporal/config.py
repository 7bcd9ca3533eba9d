"""Where the Temporal server is, and how to reach it."""

from typing import Any, Self
from urllib.parse import urlsplit

from evalmesh.backends.remote.config import EngineConfig

DEFAULT_QUEUE = "evalmesh"
MAX_BYTES = 2_000_000
"""The server refuses a payload over 2 MiB."""


class TemporalConfig(EngineConfig, frozen=True, kw_only=True):
    host: str = "127.0.0.1:7233"
    namespace: str = "default"
    task_queue: str = DEFAULT_QUEUE
    api_key: str | None = None
    """Left out, it is read from TEMPORAL_API_KEY."""
    tls: bool | None = None
    """Left out, it is on when there is an API key or a certificate."""
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    secret_fields = ("api_key",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if "/" in self.host or "@" in self.host:
            raise ValueError("host must be HOST:PORT. A key goes in api_key or TEMPORAL_API_KEY.")
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("Give cert_file and key_file together.")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("ca_file and cert_file need TLS, but tls is off.")

    @classmethod
    def from_url(cls, url: str, **settings: Any) -> Self:
        parts = urlsplit(url if "://" in url else url.replace("temporal", "temporal://", 1))
        if parts.netloc:
            settings["host"] = parts.netloc if parts.port else f"{parts.netloc}:7233"
        if namespace := parts.path.strip("/"):
            settings["namespace"] = namespace
        return cls.from_query(parts.query, **settings)

    @property
    def location(self) -> str:
        query = "" if self.task_queue == DEFAULT_QUEUE else f"?task_queue={self.task_queue}"
        return f"temporal://{self.host}/{self.namespace}{query}"
