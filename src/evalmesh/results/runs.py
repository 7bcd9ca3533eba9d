"""What a run is, apart from its items."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from evalmesh.core.usage import Usage
from evalmesh.results.figures import RunFigures, Summary
from evalmesh.results.items import Position

now = partial(datetime.now, UTC)


class Step(msgspec.Struct):
    """A run's task, or one of its evaluations."""

    name: str
    fingerprint: str
    """An evaluation's begins with its own code and settings, and ends with the columns that it reads."""
    version: str = ""
    threshold: float | None = None
    higher_is_better: bool = True
    ranked: bool = True
    """False for a classifier, whose value is only its confidence: no change in it is a regression."""
    bindings: dict[str, str] = {}
    """Where each parameter came from, such as `outputs.reply`."""
    changed_at: datetime | None = None
    """In a live run, when its fingerprint last changed. Earlier scores are another version's."""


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
    copied_from: str | None = None
    """The run that was resumed, if an edit would have voided its results, and it was left as it was."""


class RunStatus(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    INTERRUPTED = "interrupted"
    STOPPED = "stopped"
    """It ended early, since its comparison with a baseline was settled."""
    FAILED = "failed"
    LIVE = "live"
    """A run with no end, to which any number of processes add."""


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
    repeats: int = 1
    """How often each item was run. Its repeats have neighbouring positions."""
    cluster: str | None = None
    """The field that related items share, such as a conversation's id."""
    grouped: bool = False
    """Some items are repeats of one another, or share a cluster, so the summary must allow for that."""
    roles: dict[str, str] = {}
    """Where an item has its input, output, context and expected output, such as `inputs.question`."""
    answer_fields: list[str] = []
    """The inputs or columns that hold an answer, under test or expected. Pairing ignores them."""
    command: dict[str, Any] | None = None
    """The options of `evalmesh run`, without secrets."""
    judges_pairs: bool = False
    """It holds a judge's verdicts on two other runs, and so is never the `latest`."""
    figures: list[RunFigures] = []
    """Its summary evaluators'. Whatever changes the run's items must first take their values away."""
    reused: Reuse | None = None
    replaced_usage: Usage = Usage()
    """What its scores cost that have since been replaced."""
    created_at: datetime = msgspec.field(default_factory=now)
    seconds: float = 0.0
    """Time spent running, over all attempts that ended."""

    # The store keeps the rest, and ignores what it is sent.
    updated_at: datetime = msgspec.field(default_factory=now)
    """Changes with every write, so it can key a cache."""
    lease: Lease | None = None
    since: datetime | None = None
    until: datetime | None = None
    """The window of a live run that `total` and `summary` are of, if `Store.within` gave it."""
    summary: Summary = msgspec.field(default_factory=Summary)

    def count_as_replaced(self, evaluations: Collection[str], summary: Summary) -> None:
        """Keep what these evaluations have cost, before their scores are dropped."""
        spent = (each.usage for each in summary.metrics if each.evaluation in evaluations)
        self.replaced_usage = sum((replace(each, reused=0) for each in spent), self.replaced_usage)

    def notes_on_edits(self) -> Iterator[str]:
        """Say which evaluations of a live run changed within the time that is shown."""
        for step in self.evaluations:
            if (time := step.changed_at) and time > (self.since or self.created_at):
                when = f"{time.astimezone():%Y-%m-%d %H:%M %Z}"
                yield f"{step.name} changed at {when}. Scores from before then are another version's."
