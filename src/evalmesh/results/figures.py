"""The figures of a summary."""

from typing import Any

import msgspec

from evalmesh.core.outcome import Status
from evalmesh.core.usage import Usage

Interval = tuple[float, float]
Matrix = dict[str, dict[str, int]]
"""For each expected class, how often each class was predicted."""


class Latency(msgspec.Struct):
    """In milliseconds. The percentiles are good to two digits, and to a whole millisecond."""

    mean: float
    p50: float
    p95: float


class Bin(msgspec.Struct):
    low: float
    high: float
    count: int


class Flip(msgspec.Struct):
    """An item that passed on some of its repeats and failed on others."""

    passed: list[int]
    """The positions of those repeats."""
    failed: list[int]


class MetricSummary(msgspec.Struct, kw_only=True):
    """One metric over a run. The seven counts add up to the run's total."""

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
    fallbacks: int = 0
    """Items that a fallback answered. They take no part in the other counts, the mean or the rate."""
    not_run: int
    mean: float | None = None
    mean_interval: Interval | None = None
    pass_rate: float | None = None
    """Passed over passed and failed."""
    pass_rate_interval: Interval | None = None
    standard_error: float | None = None
    """Of the mean. Like the intervals, it allows for repeats and clusters."""
    pass_rate_standard_error: float | None = None
    pass_at_k: dict[int, float] = {}
    """With repeats: for each k, the chance that any of k tries at an item passes."""
    pass_all_k: dict[int, float] = {}
    """The chance that all of k tries pass."""
    flipped: int = 0
    """Items that passed on some repeats and failed on others."""
    first_flips: list[Flip] = []
    histogram: list[Bin]
    labels: dict[str, int]
    """The commonest first."""
    labels_exact: bool = True
    """False if there were too many different labels to count, and these counts are lower bounds."""
    latency_ms: Latency | None
    usage: Usage

    @property
    def scored(self) -> int:
        return self.passed + self.failed + self.measured

    @property
    def total(self) -> int:
        return self.scored + self.skipped + self.errors + self.fallbacks + self.not_run

    @property
    def coverage(self) -> str:
        """Such as "2 of 10 scored, 8 errors". It belongs beside every mean."""
        rest = {
            "error" if self.errors == 1 else "errors": self.errors,
            "by a fallback": self.fallbacks,
            "skipped": self.skipped,
            "not run": self.not_run,
        }
        parts = [f"{count:,} {words}" for words, count in rest.items() if count]
        return ", ".join([f"{self.scored:,} of {self.total:,} scored", *parts])


class RunFigures(msgspec.Struct, omit_defaults=True):
    """What a summary evaluator, or a `Classification`, says of a run as a whole."""

    name: str
    values: dict[str, float] = {}
    """By their full names, such as `Classification.macro_f1`."""
    higher_is_better: bool = True
    coverage: str = ""
    """What the values are of, such as "100 items, 3 with errors". It belongs beside each."""
    problem: str | None = None
    """Why values are missing."""
    has_erred: bool = False
    confusion: Matrix | None = None
    """Only a `Classification` has one. It is empty if there were too many classes to count."""


class Summary(msgspec.Struct, kw_only=True):
    """The figures of a run, or of a group of its items."""

    total: int = 0
    done: int = 0
    """Items with nothing left to run."""
    distinct_items: int | None = None
    """Set if the items have repeats or clusters, as `clusters` is: how many independent groups they form."""
    clusters: int | None = None
    statuses: dict[Status, int] = {}
    task_errors: int = 0
    fallbacks: int = 0
    """Items on which a fallback answered for any evaluation, whatever their status."""
    task_latency_ms: Latency | None = None
    usage: Usage = Usage()
    """Of the evaluations."""
    task_usage: Usage = Usage()
    """What the task reported."""
    replaced_usage: Usage = Usage()
    """Of the scores that have been replaced, as by a rescore."""
    metrics: list[MetricSummary] = []
    figures: list[RunFigures] = []
    fields: list[str] = []
    """Some of the names that `DatasetItem.field` finds, to offer as filters."""

    @property
    def spent(self) -> Usage:
        return self.usage + self.task_usage + self.replaced_usage

    @property
    def cost(self) -> float | None:
        """All that the run has cost, in dollars. None if a price is unknown, or if no model was used."""
        return self.spent.cost

    @property
    def run_metrics(self) -> dict[str, Any]:
        """The figures of the run as a whole, by name: its summary evaluators' and its classifications'."""
        found: dict[str, Any] = {}
        for each in self.figures:
            found |= each.values
            if each.confusion:
                found[f"{each.name}.confusion_matrix"] = each.confusion
        return found
