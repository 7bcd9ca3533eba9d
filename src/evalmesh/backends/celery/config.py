"""Where the broker is, and how to reach it."""

import ssl
from typing import Any, Self
from urllib.parse import urlsplit

from evalmesh.backends.remote.config import EngineConfig, without_password

DEFAULT_QUEUE = "evalmesh"
SCHEMES = ("redis", "rediss", "amqp", "amqps", "pyamqp")


class CeleryConfig(EngineConfig, frozen=True, kw_only=True):
    broker_url: str = "redis://127.0.0.1:6379/0"
    result_backend: str | None = None
    """Another Redis or RabbitMQ for the replies of workers that are given the same one."""
    queue: str = DEFAULT_QUEUE
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, url in (("broker_url", self.broker_url), ("result_backend", self.results_url)):
            if url is not None and not is_supported(url):
                starts = ", ".join(f"{scheme}://" for scheme in SCHEMES[:4])
                raise ValueError(f"{name} must start with one of {starts}, not {without_password(url)!r}.")
            try:
                urlsplit(url or "").port  # noqa: B018
            except ValueError:
                raise ValueError(f"The port in {name} is not a number from 0 to 65535.") from None
        if (self.ca_file or self.cert_file or self.key_file) and not self.tls_for(self.broker_url):
            raise ValueError("ca_file, cert_file and key_file need a rediss:// or amqps:// broker.")

    @classmethod
    def from_url(cls, url: str, **settings: Any) -> Self:
        broker, _, query = url.removeprefix("celery").removeprefix("+").partition("?")
        return cls.from_query(query, **({"broker_url": broker} if broker else {}), **settings)

    @property
    def location(self) -> str:
        query = "" if self.queue == DEFAULT_QUEUE else f"?queue={self.queue}"
        return f"celery+{without_password(self.broker_url)}{query}"

    @property
    def results_url(self) -> str | None:
        """Where replies go, if not through the broker."""
        through_broker = self.result_backend in (None, "rpc", "rpc://", self.broker_url)
        return None if through_broker else self.result_backend

    @property
    def max_bytes(self) -> int:
        # RabbitMQ refuses messages over 16 MiB, and Celery's own JSON can triple a request.
        on_redis = is_redis(self.broker_url) and is_redis(self.results_url or "redis")
        return 64_000_000 if on_redis else 5_000_000

    def tls_for(self, url: str) -> dict[str, Any] | None:
        """Return Celery's `broker_use_ssl`. Left to itself, Celery would not check the certificate."""
        given = {"ca_certs": self.ca_file, "certfile": self.cert_file, "keyfile": self.key_file}
        options = {"cert_reqs": ssl.CERT_REQUIRED} | {name: file for name, file in given.items() if file}
        if url.startswith("rediss:"):
            return {f"ssl_{name}": value for name, value in options.items()}
        return {**options, "server_hostname": urlsplit(url).hostname} if url.startswith("amqps:") else None


def is_redis(url: str) -> bool:
    return url.startswith("redis")


def is_supported(url: str) -> bool:
    return url.partition("://")[0] in SCHEMES
