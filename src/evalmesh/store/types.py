"""What a store takes and gives. All of it is JSON, so a store can be on the far side of HTTP."""

from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from evalmesh.core.errors import ErrorInfo, Usage
from evalmesh.core.outcome import Outcome, Status

MAX_PAGE = 10_000

Kind = Literal["project", "application", "dataset"]
Interval = tuple[float, float]
Position = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Limit = Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)]

now = partial(datetime.now, UTC)


class Entry(msgspec.Struct):
    """A project, an application in a project, or a dataset, which may be in an application."""

    kind: Kind
    id: str
    name: str
    parent_id: str | None = None
    description: str | None = None
    metadata: dict[str, Any] = {}
    created_at: datetime = msgspec.field(default_factory=now)
    item_count: int = 0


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
        """Return what to group, filter or pair by: from the metadata, else the inputs, else the extras."""
        if name == "id" and self.id is not None:
            return self.id
        for section in (self.metadata, self.inputs, self.extras):
            if name in section:
                return section[name]
        return None


class ExperimentItemStatus(StrEnum):
    """How the task ended."""

    SUCCESS = "success"
    FAILED = "failed"
    SKIPPED = "skipped"


class ItemStatus(StrEnum):
    """The first of these that holds for an item's task or any of its outcomes."""

    PENDING = "pending"
    ERROR = "error"
    FAILED = "failed"
    PASSED = "passed"
    MEASURED = "measured"
    SKIPPED = "skipped"


class Item(DatasetItem, omit_defaults=True, gc=False):
    """A run's own copy of a dataset item, with all that has happened to it."""

    position: Position = 0
    status: ItemStatus = ItemStatus.PENDING
    task_status: ExperimentItemStatus | None = None
    """None if the run has no task, or it has yet to run."""
    error: ErrorInfo | None = None
    """Why the task failed or was skipped."""
    duration_ms: float = 0.0
    outcomes: list[Outcome] = []
    trace_id: str | None = None
    enrichment: dict[str, dict[str, Any]] = {}
    """The `metrics` and `metadata` that were given to `enrich_span`."""
    key_digest: int = 0
    """Of the run's key field, or 0 if the item has none. Comparisons pair by it."""
    inputs_digest: int = 0
    """Of the inputs without the answer under test, or 0 if nothing else is left."""


class Latency(msgspec.Struct):
    """In milliseconds. The percentiles are good to two digits, and to a whole millisecond."""

    mean: float
    p50: float
    p95: float


class Bin(msgspec.Struct):
    low: float
    high: float
    count: int


class MetricSummary(msgspec.Struct, kw_only=True):
    """The six counts add up to the run's total."""

    name: str
    """The evaluation's name, followed by `.metric` if it has several."""
    evaluation: str
    metric: str
    higher_is_better: bool
    passed: int
    failed: int
    measured: int
    skipped: int
    errors: int
    not_run: int
    mean: float | None
    mean_interval: Interval | None
    pass_rate: float | None
    """Passed over passed and failed."""
    pass_rate_interval: Interval | None
    histogram: list[Bin]
    labels: dict[str, int]
    latency_ms: Latency | None
    usage: Usage

    @property
    def scored(self) -> int:
        return self.passed + self.failed + self.measured

    @property
    def coverage(self) -> str:
        """Such as "2 of 10 scored, 8 errors". It belongs beside every mean."""
        total = self.scored + self.skipped + self.errors + self.not_run
        rest = {"error" + "s" * (self.errors != 1): self.errors, "skipped": self.skipped}
        parts = [f"{count:,} {word}" for word, count in {**rest, "not run": self.not_run}.items() if count]
        return ", ".join([f"{self.scored:,} of {total:,} scored", *parts])


class Summary(msgspec.Struct, kw_only=True):
    total: int = 0
    done: int = 0
    """Items with nothing left to run."""
    statuses: dict[ItemStatus, int] = {}
    task_errors: int = 0
    task_latency_ms: Latency | None = None
    usage: Usage = Usage()
    metrics: list[MetricSummary] = []
    fields: list[str] = []
    """Some of the names that `DatasetItem.field` finds, to offer as filters."""


class Step(msgspec.Struct):
    """A run's task, or one of its evaluations."""

    name: str
    fingerprint: str
    version: str = ""
    threshold: float | None = None
    higher_is_better: bool = True
    ranked: bool = True
    """False for a classifier, whose value is only its confidence: no change in it is a regression."""
    bindings: dict[str, str] = {}
    """Where each parameter came from, such as `outputs.reply`."""


class Lease(msgspec.Struct):
    """The right to write a run. Each write renews it."""

    token: str
    host: str
    pid: int


class Reuse(msgspec.Struct):
    """What the latest resume kept."""

    outputs: int = 0
    outcomes: int = 0
    edited: list[str] = []
    """What had changed, in words."""


class RunStatus(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


class Run(msgspec.Struct, kw_only=True):
    id: str
    name: str
    total: Position
    evaluations: list[Step]
    task: Step | None = None
    status: RunStatus = RunStatus.RUNNING
    """A run whose process has gone reads as interrupted."""
    error: str | None = None
    suite: str = ""
    description: str | None = None
    metadata: dict[str, Any] = {}
    project_id: str | None = None
    application_id: str | None = None
    dataset_id: str = ""
    """A stored dataset's id, or else `content_digest`."""
    dataset_name: str = ""
    content_digest: str = ""
    flat: bool = False
    """The items were the rows of a plain table."""
    key: str = "id"
    answer_fields: list[str] = []
    """The inputs or columns that hold an answer, under test or expected. Pairing ignores them."""
    command: dict[str, Any] | None = None
    """The options of `evalmesh run`, without secrets."""
    reused: Reuse | None = None
    created_at: datetime = msgspec.field(default_factory=now)
    seconds: float = 0.0
    """Time spent running, over all attempts that ended."""

    # The store keeps the rest, and ignores what it is sent.
    updated_at: datetime = msgspec.field(default_factory=now)
    """Changes with every write, so it can key a cache."""
    lease: Lease | None = None
    summary: Summary = msgspec.field(default_factory=Summary)


class Revision(msgspec.Struct):
    """What an edit before a resume makes void."""

    id: str
    """Sent twice, a revision is applied once."""
    moves: list[tuple[Position, Position, Position]] | None = None
    """If the dataset changed, the stretches that remain: old start, new start and length."""
    evaluations: list[str] = []
    task: bool = False


class RunQuery(msgspec.Struct, kw_only=True):
    id_prefix: str | None = None
    name: str | None = None
    suite: str | None = None
    project_id: str | None = None
    application_id: str | None = None
    dataset_id: str | None = None
    offset: Position = 0
    limit: Limit = 100


class ItemQuery(msgspec.Struct, kw_only=True):
    """An item must meet all the conditions that are given."""

    status: ItemStatus | None = None
    metric: str | None = None
    """A `MetricSummary.name`: the item has an outcome for it, which the next three describe."""
    metric_status: Status | None = None
    min_value: float | None = None
    max_value: float | None = None
    fields: dict[str, str] = {}
    """`DatasetItem.field` has these values, with numbers and booleans as JSON spells them."""
    text: str | None = None
    """Occurs, in any letter case, in the item, its output, a reason or an error."""
    positions: list[Position] | None = None
    start: Position = 0
    """The least position. Unlike `offset`, it costs nothing."""
    sort: Literal["position", "duration", "value"] = "position"
    """`value` is that of `metric`; items without one come last."""
    descending: bool = False
    offset: Position = 0
    limit: Limit = 50
    count: bool = True


class ItemPage(msgspec.Struct):
    items: list[Item]
    total: int | None
    """How many items match, if `count` was set."""


class MetricColumn(msgspec.Struct):
    """A metric's scores, leaving out errors and skips. The lists run in step."""

    evaluation: str
    metric: str
    positions: list[int] = []
    values: list[float | None] = []
    verdicts: str = ""
    """A letter each: `p` passed, `f` failed, `m` measured."""


class ScoreTable(msgspec.Struct):
    """All that a comparison needs of a run, and none of its text. The first three lists run in step."""

    positions: list[int] = []
    key_digests: list[int] = []
    inputs_digests: list[int] = []
    metrics: list[MetricColumn] = []
