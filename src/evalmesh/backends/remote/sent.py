"""A job from the moment that it is sent to an engine until its last reply."""

import msgspec

from evalmesh.backends.remote.wire import EvaluationRef
from evalmesh.core.job import Job
from evalmesh.core.saving import HandOff, LiveRun
from evalmesh.scheduling import RunningJob


class Losses(msgspec.Struct, frozen=True):
    """What happened each time that these cells were sent before."""

    first: float
    """When they were first lost."""
    count: int = 0
    crashes: int = 0
    isolated: bool = False
    """One of them may be what kills or freezes processes, so each is to run in a process of its own."""


class SentJob(msgspec.Struct, eq=False):
    id: str
    running: RunningJob
    refs: list[EvaluationRef]
    version: str
    """Only workers with this version of the code may take it. If it is empty, any may."""
    shares_process: bool
    """It mostly waits, so it should not keep a worker process to itself."""
    time: float
    is_over: bool = False
    """The engine no longer has it, or its worker did not see it through."""

    @property
    def job(self) -> Job:
        return self.running.job

    @property
    def scope(self) -> str | None:
        return self.job.batch.scope if self.job.batch else None

    @property
    def losses(self) -> Losses | None:
        losses: Losses | None = self.running.note
        return losses

    @property
    def is_isolated(self) -> bool:
        return self.losses is not None and self.losses.isolated

    @property
    def live_run(self) -> LiveRun | None:
        """Where its worker is to save its records, if they are handed off."""
        return None if self.is_isolated else self.job.live_run

    def accepted(self) -> None:
        """The engine has taken it. A transport that takes hand-offs calls this."""
        for hand_off in self._hand_offs():
            hand_off.is_with_engine = not self.is_over

    def take_back(self) -> None:
        """Saving its records falls to the caller again."""
        self.is_over = True
        for hand_off in self._hand_offs():
            hand_off.take_back()

    def _hand_offs(self) -> list[HandOff]:
        return [part.hand_off for part in self.running.parts if part.hand_off] if self.live_run else []
