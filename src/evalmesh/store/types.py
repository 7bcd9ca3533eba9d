"""What a store takes and gives. All of it is JSON, so a store can be on the far side of HTTP."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from evalmesh.core.outcome import Status
from evalmesh.results.figures import Summary
from evalmesh.results.items import Item, Position
from evalmesh.results.runs import now
from evalmesh.results.tally import Tally

MAX_PAGE = 10_000
SPAN_COUNT = "span_count"
"""In a live item's metadata. A trace that is scored again, with more of its spans, replaces the item."""

Kind = Literal["project", "application", "dataset"]
Time = Annotated[datetime, msgspec.Meta(tz=True)]
Limit = Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)]


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    """A project, an application in a project, or a dataset, which may be in an application."""

    kind: Kind
    id: str
    name: str
    parent_id: str | None = None
    description: str | None = None
    metadata: dict[str, Any] = {}
    created_at: datetime = msgspec.field(default_factory=now)
    item_count: int = 0


class RunQuery(msgspec.Struct, kw_only=True):
    """A run must meet all the conditions that are given, as in `RunQuery(name="nightly", limit=5)`."""

    id_prefix: str | None = None
    name: str | None = None
    text: str | None = None
    """Occurs, in any letter case, in its name."""
    suite: str | None = None
    project_id: str | None = None
    application_id: str | None = None
    dataset_id: str | None = None
    since: Time | None = None
    until: Time | None = None
    """It began at or after `since`, and before `until`."""
    same_data_as: str | None = None
    """A run's id. Both had one stored dataset, one file's name in one project, or one list of questions."""
    ends_trend: bool = False
    """It is the newest of two or more that match and had the same data."""
    offset: Position = 0
    limit: Limit = 100


class ScoreFilter(msgspec.Struct, forbid_unknown_fields=True):
    """The item has an outcome for this metric, which meets all that is given.

    ScoreFilter("overlap", statuses=["passed", "failed"], min_value=0.4, below=0.5)
    """

    metric: str
    """A `MetricSummary.name`."""
    statuses: list[Status] = []
    label: str | None = None
    expected: str | None = None
    """The class that a `Classification` expected. Its label is the one that was predicted."""
    min_value: float | None = None
    max_value: float | None = None
    below: float | None = None


class ItemQuery(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """An item must meet all the conditions that are given.

    ItemQuery(metric="overlap", metric_status="failed", fields={"topic": "refunds"}, sort="value")
    """

    status: Status | None = None
    metric: str | None = None
    """A `MetricSummary.name`, which the next three describe, and which `sort` may go by."""
    metric_status: Status | None = None
    min_value: float | None = None
    max_value: float | None = None
    scores: list[ScoreFilter] = []
    """Conditions on any number of metrics."""
    has_fallback: bool = False
    """A fallback answered for any of its evaluations, whatever its status."""
    fields: dict[str, str | None] = {}
    """`Item.field` has these values. What is not text is spelled as JSON, and None means that it has none."""
    text: str | None = None
    """Occurs, in any letter case, in one of its values, labels, reasons or errors; or is its trace id."""
    since: Time | None = None
    until: Time | None = None
    """In a live run, the item was made at or after `since`, and before `until`."""
    positions: list[Position] | None = None
    start: Position = 0
    stop: Position | None = None
    """The item's position is at least `start`, and less than `stop`. Unlike `offset`, they cost nothing."""
    sort: Literal["position", "duration", "value"] = "position"
    """`value` is that of `metric`; items without one come last."""
    descending: bool = False
    offset: Position = 0
    limit: Limit = 50
    count: bool = True

    def unsorted(self) -> "ItemQuery":
        return msgspec.structs.replace(self, sort="position", descending=False)


class Window(msgspec.Struct, forbid_unknown_fields=True):
    """A stretch of a live run's time, from `since` to just before `until`. Either end may be open."""

    since: Time | None = None
    until: Time | None = None
    period: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None
    """Divide it into periods of this many seconds. Whole minutes are fast."""


class Period(msgspec.Struct):
    """The totals of the items in one period of a `Window`."""

    start: datetime
    tally: Tally


class Group(msgspec.Struct):
    """The items that have one value of a field, or that lack the field."""

    value: str | None
    summary: Summary


class ItemPage(msgspec.Struct):
    """One page of the items that match an `ItemQuery`."""

    items: list[Item]
    total: int | None
    """How many items match, if `count` was set."""
