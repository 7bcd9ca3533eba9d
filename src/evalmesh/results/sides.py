"""One side of a comparison, and its scores packed into arrays."""

import math
from abc import ABC, abstractmethod
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import msgspec

from evalmesh.core.outcome import PENDING
from evalmesh.results.figures import RunFigures, Summary
from evalmesh.results.identity import identifier, item_marks
from evalmesh.results.items import Item, in_batches
from evalmesh.results.roles import Roles, roles_of
from evalmesh.results.runs import Run, RunStatus
from evalmesh.results.scores import ScoreTable, table_of


class Origin(Roles, kw_only=True, omit_defaults=True):
    """What a comparison needs to know about a run. Each row of an export carries it."""

    id: str = ""
    name: str = ""
    unfinished: int = 0
    stopped_early: bool = False
    lower_is_better: list[str] = msgspec.field(default_factory=list)
    unranked: list[str] = msgspec.field(default_factory=list)
    fingerprints: dict[str, str] = msgspec.field(default_factory=dict)
    """Only their beginnings, since a check that reads a column in one run may read a task in the other."""
    thresholds: dict[str, float] = msgspec.field(default_factory=dict)
    figures: list[RunFigures] = msgspec.field(default_factory=list)
    check_reads: list[str] = msgspec.field(default_factory=list)
    """With a task: the paths of the inputs that its evaluations name, such as `inputs.gold`."""

    @classmethod
    def of(cls, run: Run) -> "Origin":
        read = {path for step in run.evaluations for path in step.bindings.values() if run.task}
        return cls(
            **msgspec.structs.asdict(roles_of(run)),
            id=run.id,
            name=run.name,
            stopped_early=run.status is RunStatus.STOPPED,
            unfinished=run.summary.total - run.summary.done,
            lower_is_better=[step.name for step in run.evaluations if not step.higher_is_better],
            unranked=[step.name for step in run.evaluations if not step.ranked],
            fingerprints={step.name: step.fingerprint[:12] for step in run.evaluations},
            thresholds={step.name: step.threshold for step in run.evaluations if step.threshold is not None},
            figures=run.figures,
            check_reads=sorted(path for path in read if path.startswith("inputs.")),
        )


class Column:
    """One metric, by position. An item without a score has the verdict 0 and the value NaN."""

    def __init__(self, size: int) -> None:
        self.verdicts = bytearray(size)
        self.values = array("d", [math.nan]) * size


class Scores:
    """All that a comparison reads of a run, by position: 33 bytes an item, and 9 more for each metric."""

    def __init__(self, size: int, roles: Roles, pages: Iterable[ScoreTable]) -> None:
        zeros = array("q", [0])
        self.size, self._roles = size, roles
        self.inputs, self.questions, self.expected = (zeros * size for _ in range(3))
        self.keys, self.clusters = array("q"), zeros * (size if roles.cluster else 0)
        """These two are empty if no item has one."""
        self.task = Column(0)
        """`p` if the item was saved with an answer, `f` if its task erred, and 0 if it was not saved."""
        self.task.verdicts = bytearray(size)
        self.columns: dict[tuple[str, str], Column] = defaultdict(partial(Column, size))
        for page in pages:
            if any(page.key_digests):
                self.keys = self.keys or zeros * size
                _place(self.keys, page.positions, array("q", page.key_digests))
            _place(self.inputs, page.positions, array("q", page.inputs_digests))
            _place(self.questions, page.positions, array("q", page.question_digests))
            _place(self.expected, page.positions, array("q", page.expected_digests))
            if roles.cluster:
                _place(self.clusters, page.positions, array("q", page.cluster_digests))
            self.add_outcomes(page)

    @cached_property
    def items(self) -> "array[int]":
        """A number for each item, which its repeats share."""
        keys = self.keys or repeat(0, self.size)
        return array(
            "q", item_marks(self._roles, range(self.size), keys, self.inputs, self.questions, self.expected)
        )

    def add_outcomes(self, page: ScoreTable) -> None:
        _place(self.task.verdicts, page.positions, b"p" * len(page.positions))
        _place(self.task.verdicts, page.task_errors, b"f" * len(page.task_errors))
        for metric in page.metrics:
            column = self.columns[metric.evaluation, metric.metric]
            values = array("d", [math.nan if value is None else value for value in metric.values])
            _place(column.values, metric.positions, values)
            _place(column.verdicts, metric.positions, metric.verdicts.encode())


class Side(ABC):
    """A saved run, or a file that was exported from one."""

    origin: Origin
    summary: Summary
    content_digest = ""
    may_repeat = True
    """False if the scores that were last read are known to be of different items."""

    @abstractmethod
    def items(self) -> Iterator[Item]: ...

    def items_at(self, positions: Sequence[int]) -> dict[int, Item]:
        wanted = set(positions)
        return {item.position: item for item in self.items() if item.position in wanted} if wanted else {}

    def pending(self) -> Iterator[int]:
        """Yield the positions of the items that were saved, and have work left."""
        return (item.position for item in self.items() if item.status is PENDING)

    def score_pages(self, roles: Roles) -> Iterator[ScoreTable]:
        """Yield the scores, with the digests that these roles give."""
        identify = identifier(roles)
        for items in in_batches(self.items()):
            for item in items:
                identify(item)
            yield table_of(items)


def _place(target: MutableSequence[Any], positions: list[int], values: Sequence[Any]) -> None:
    if positions and positions[-1] - positions[0] + 1 == len(values):  # They have no gaps.
        target[positions[0] : positions[-1] + 1] = values
    else:
        for position, value in zip(positions, values, strict=True):
            target[position] = value
