"""What evaluators and workers know of live runs. `evalmesh.live`, which lies above the store, saves them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import msgspec

from evalmesh.core.evaluation import Evaluation
from evalmesh.core.outcome import Outcome
from evalmesh.core.records import Record
from evalmesh.core.redaction import Finder, finders_of
from evalmesh.core.usage import Usage
from evalmesh.runtime.once import Once

MAX_ID_LENGTH = 500


class Origin(msgspec.Struct, gc=False, omit_defaults=True):
    """What the caller says about a record, beside its fields."""

    attributes: dict[str, Any]
    time: float
    """In seconds since 1970."""
    id: str | None = None
    """Records with one id are saved once. The saver makes one up for a record that only it has seen."""
    trace_id: str | None = None
    spent: dict[str, Usage] | None = None
    """By each evaluation before this call, on the parts of a streamed reply."""


class LiveRun(msgspec.Struct, eq=False, dict=True):
    """The live run that records are saved to, and how they are scored."""

    name: str
    evaluations: tuple[Evaluation, ...]
    fail_fast: bool = False
    has_worker_without_store: bool = False

    @cached_property
    def finders(self) -> list[Finder]:
        """What they find is kept out of the store and of telemetry."""
        return finders_of(self.evaluations)


class HandOff(msgspec.Struct, eq=False):
    """Marks the job of a record that goes to one worker whole, for that worker to score and save."""

    run: LiveRun
    origin: Origin
    is_with_engine: bool = False
    """The engine has taken it, and will see it through whatever becomes of the caller."""

    _save_here: Once[Callable[[], None]] | None = None

    @property
    def is_saved_by_worker(self) -> bool:
        return self.is_with_engine and not self.run.has_worker_without_store

    def if_taken_back(self, save_here: Callable[[], None]) -> None:
        """A worker sends its scores before it has saved them, and may die in between."""
        self._save_here = Once(save_here)
        if not self.is_with_engine:
            self.take_back()

    def take_back(self) -> None:
        """Saving the record falls to the caller again."""
        self.is_with_engine = False
        if save_here := self._save_here and self._save_here.take():
            save_here()


class ScoredRecord(msgspec.Struct, gc=False):
    run: LiveRun
    record: Record
    outcomes: Sequence[Outcome]
    origin: Origin
    size: int
    """Of the record, roughly, in bytes."""
    done: Callable[[], object] | None = None
    """Called once it is saved or dropped."""


class SaveCounts(msgspec.Struct, frozen=True):
    saved: int = 0
    unsaved: int = 0
    dropped: int = 0


class Saver(Protocol):
    """Adds records to live runs in the background. See `evalmesh.live.StoreSaver`."""

    @property
    def counts(self) -> SaveCounts: ...
    @property
    def room(self) -> int: ...
    def health(self) -> dict[str, Any]: ...
    def connect(self) -> None: ...
    def save(self, scored: ScoredRecord) -> None: ...
    def keep_pace(self) -> None: ...
    def flush(self, timeout: float) -> bool: ...
    def drop_unsaved(self) -> None: ...
