"""A dataset's items, and a run's own copies of them."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Annotated, Any

import msgspec

from evalmesh.core import fields as core_fields
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.outcome import Outcome, Status

Position = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class DatasetItem(msgspec.Struct, omit_defaults=True, gc=False):
    """One case to run. A row of a plain table is all `inputs`."""

    inputs: dict[str, Any]
    expected_outputs: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    extras: dict[str, Any] = {}
    id: str | None = None
    outputs: Any = None
    """The task's value or, without a task, an answer that was recorded with the item."""

    def field(self, name: str) -> Any:
        """Return what to group, filter or pair by: from the metadata, else the inputs, else the extras.

        Dots reach into nested values, as in `item.field("user.plan")`.
        """
        if name == "id" and self.id is not None:
            return self.id
        for section in (self.metadata, self.inputs, self.extras):
            if section and (value := value_in(section, name)) is not None:
                return value
        return None


SECTIONS = tuple(name for name in DatasetItem.__struct_fields__ if name in core_fields.SECTIONS)
"""In the order in which an item has them, and an export shows them."""


class Item(DatasetItem, omit_defaults=True, gc=False):
    """A run's own copy of a dataset item, with all that has happened to it."""

    position: Position = 0
    status: Status = Status.PENDING
    task: Outcome | None = None
    """How the task ended: measured if it gave `outputs`, else skipped or error. None if no task has run."""
    outcomes: list[Outcome] = []
    trace_id: str | None = None
    enrichment: dict[str, dict[str, Any]] = {}
    """The `metrics` and `metadata` that were given to `enrich_span`."""
    key_digest: int = 0
    """Of the run's key field, or 0 if the item has none. Comparisons pair by it."""
    inputs_digest: int = 0
    """Of the inputs without the answer under test, or 0 if nothing else is left."""
    question_digest: int = 0
    """Of the fields that say what was asked, or 0 if the run's roles name none."""
    expected_digest: int = 0
    """Of the expected output. It is 0 only in an item of an earlier release, whose digests are not used."""
    cluster_digest: int = 0
    """Of the run's cluster field, or 0 if the item has none."""
    record_id: str | None = None
    """In a live run, what tells a record from a second delivery of it."""
    created_at: datetime | None = None
    """In a live run, when the record was made."""

    def field(self, name: str) -> Any:
        """The metadata that was given to `enrich_span` comes last."""
        value = DatasetItem.field(self, name)
        return value_in(self.enrichment.get("metadata"), name) if value is None and self.enrichment else value

    @property
    def error(self) -> ErrorInfo | None:
        """Why the task gave no output."""
        if self.task is not None and self.task.status is Status.SKIPPED:
            return ErrorInfo("skipped", self.task.value.reasoning or "")
        return None if self.task is None else self.task.error

    @property
    def duration_ms(self) -> float:
        return 0.0 if self.task is None else self.task.latency_ms


def value_in(fields: object, name: str) -> Any:
    """Return the value of a key, or of a dotted path of keys. None if there is none."""
    if not isinstance(fields, dict):
        return None
    if name in fields or "." not in name:  # A name may have a dot in it.
        return fields.get(name)
    first, _, rest = name.partition(".")
    return value_in(fields.get(first), rest)


def in_batches(items: Iterable[Item], size: int = 5000) -> Iterator[list[Item]]:
    source = iter(items)
    while batch := list(islice(source, size)):
        yield batch
