"""Which Ray to use, and what each actor needs of it."""

from typing import Any, Self
from urllib.parse import urlsplit

from evalmesh.backends.remote.config import EngineConfig
from evalmesh.core.backend import check_count
from evalmesh.core.evaluation import Evaluation

MAX_BYTES = 64_000_000


class RayConfig(EngineConfig, frozen=True, kw_only=True):
    address: str | None = None
    """A head node or a Ray Client server. Left out: the Ray that is running here, or else a new one."""
    actors: int | None = None
    """Worker processes. Left out, as many as the cluster has room for, and at most one for each CPU."""
    num_cpus: float = 0
    """Reserved for each actor. None by default, so that idle actors keep nobody else waiting."""
    num_gpus: float = 0
    resources: dict[str, float] | None = None
    runtime_env: dict[str, Any] | None = None
    no_worker_seconds: float = 120.0  # A runtime environment may have packages to install.

    secret_fields = ("runtime_env",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.actors is not None:
            check_count("actors", self.actors)
        if min(self.needs.values()) < 0:
            raise ValueError("num_cpus, num_gpus and resources cannot be negative.")
        if self.address not in (None, "auto", "local"):
            host_and_port(self.address)

    @classmethod
    def from_url(cls, url: str, **settings: Any) -> Self:
        where, _, query = url.partition("?")
        if where not in ("ray", "ray://"):
            settings["address"] = where
        return cls.from_query(query, **settings)

    @property
    def needs(self) -> dict[str, float]:
        return {"CPU": self.num_cpus, "GPU": self.num_gpus, **(self.resources or {})}

    @property
    def location(self) -> str:
        return (
            "ray"
            if self.address in (None, "auto", "local")
            else f"ray://{self.address.removeprefix('ray://')}"
        )

    def how_to_start_workers(self, evaluation: Evaluation) -> str:
        needs = {name: amount for name, amount in self.needs.items() if amount}
        return f"Ray has not started an actor{f' with {needs}' if needs else ''}. Run: ray status"


def host_and_port(address: str) -> tuple[str, int]:
    parts = urlsplit(f"//{address.removeprefix('ray://')}")
    if not parts.hostname or not parts.port:
        raise ValueError(f"A Ray address is HOST:PORT or ray://HOST:PORT, not {address!r}.")
    return parts.hostname, parts.port
