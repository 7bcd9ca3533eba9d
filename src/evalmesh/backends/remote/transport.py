"""What an engine has to provide, and what it tells the courier."""

from abc import ABC, abstractmethod
from concurrent.futures import Future
from typing import Protocol

import msgspec

from evalmesh.core.evaluation import Evaluation

Exchange = tuple[bytes, bytes]
"""A request and its reply."""


class Parcel(msgspec.Struct, frozen=True):
    """One task on the engine."""

    id: str
    body: bytes
    evaluations: tuple[Evaluation, ...]
    scope: str | None
    shares_process: bool
    """It mostly waits, so it should not keep a worker process to itself."""


class Events(Protocol):
    """Any thread may call these."""

    def answered(self, parcel_id: str, reply: bytes) -> None: ...

    def lost(self, parcel_id: str, crashed: bool) -> None:
        """No reply will come. `crashed` says that a process died while it held the parcel."""

    def starting(self) -> None:
        """The engine is there, and its workers are on their way."""

    def reached(self, processes: int) -> None:
        """The engine has just answered, and has this many worker processes."""

    def unreachable(self, reason: str) -> None: ...


class CannotTravel(Exception):
    """An evaluation cannot be sent to workers."""


class Transport(ABC):
    """Connects in the background, and from then on reports the engine's state a few times a second."""

    @abstractmethod
    def send(self, parcel: Parcel) -> None:
        """Start the parcel. If this raises, the engine counts as unreachable."""

    @abstractmethod
    def withdraw(self, parcel_id: str) -> None:
        """Nobody waits for this parcel any longer. Must not block."""

    @abstractmethod
    def close(self) -> None: ...

    def identify(self, evaluation: Evaluation) -> str:
        """Return what a worker looks the evaluation up by."""
        return evaluation.fingerprint

    def recall(self, scope: str) -> "Future[list[Exchange]] | None":
        """Fetch what was sent under this scope and never read, if the engine keeps such things."""
        return None
