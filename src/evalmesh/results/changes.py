"""How one metric changed, and the verdict that follows."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec

from evalmesh.results.evidence import Evidence, TestName
from evalmesh.results.figures import Interval, MetricSummary
from evalmesh.results.gates import Limits
from evalmesh.results.pairing import Pairs
from evalmesh.results.statistics import ALPHA, holm

Verdict = Literal[
    "regressed",
    "inconclusive",
    "missing",
    "too few pairs",
    "improved",
    "within margin",
    "no clear change",
    "not tested",
]
"""The most urgent first."""

TASK_METRIC = "task succeeded"
LEFT_OUT = "the items that were left out could hide a regression"

_FOR_POWER = 1.43
"""An interval must be this much narrower than a gap, to clear it four times in five."""


class MetricChange(msgspec.Struct, kw_only=True):
    """One metric, over the pairs that both runs scored."""

    name: str
    evaluation: str
    metric: str
    higher_is_better: bool
    measure: Literal["pass rate", "mean", "run figure", "win rate"] = "mean"
    """What `baseline`, `candidate` and `change` are: the pass rate if every pair has verdicts."""
    pairs: int = 0
    scored: tuple[int, int] | None = None
    """In place of `pairs`, if items are not paired: how many were scored on each side."""
    baseline: float | None = None
    candidate: float | None = None
    change: float | None = None
    interval: Interval | None = None
    largest_drop: float | None = None
    """The largest change for the worse that cannot be ruled out, with all that was left out at its worst."""
    margin: float | None = None
    items_needed: int | None = None
    """About how many items would settle it, if there are too few to hold the drop against the margin."""
    test: TestName | None = None
    p_value: float | None = None
    p_corrected: float | None = None
    """Corrected across the metrics and candidates by Holm's method. The verdict rests on this one."""
    verdict: Verdict = "not tested"
    doubt: str | None = None
    """Why this metric keeps the comparison from passing, unless it has regressed."""
    note: str | None = None
    """What else a reader should know of it. It is among the comparison's notes."""
    worse: Pairs = msgspec.field(default_factory=Pairs)
    """The largest change first. An item with repeats is there once, if they got worse on the whole."""
    better: Pairs = msgspec.field(default_factory=Pairs)
    unscored: Pairs = msgspec.field(default_factory=Pairs)
    """Pairs that lack a score in either run, as after an error, a skip or a fallback's answer."""

    @classmethod
    def of(cls, metric: MetricSummary | None, margins: Limits) -> "MetricChange":
        """Return one that is yet to be measured. With no metric, it is whether the task succeeded."""
        if metric is None:
            return cls.named(TASK_METRIC, "", "", margins)
        return cls.named(metric.name, metric.evaluation, metric.metric, margins, metric.higher_is_better)

    @classmethod
    def named(
        cls, name: str, evaluation: str, metric: str, margins: Limits, up: bool = True
    ) -> "MetricChange":
        margin = margins.get(name, evaluation)
        return cls(name=name, evaluation=evaluation, metric=metric, higher_is_better=up, margin=margin)

    @property
    def is_task(self) -> bool:
        return not self.evaluation

    @property
    def is_rate(self) -> bool:
        return self.measure in ("pass rate", "win rate")

    @property
    def direction(self) -> int:
        """1 if a rise is good, and -1 if it is bad."""
        return 1 if self.higher_is_better or self.measure == "pass rate" else -1

    @property
    def got_worse(self) -> bool:
        return (self.change or 0) * self.direction < 0

    def drop_in(self, interval: Interval | None) -> float | None:
        return None if interval is None else max(0.0, *(-self.direction * end for end in interval))


class Finding(msgspec.Struct):
    """A change that has been measured, and awaits its verdict."""

    change: MetricChange
    observed: Evidence
    at_worst: Evidence
    """With the worst score wherever the candidate's is missing, and the best wherever the baseline's is."""
    items: int
    doubt: str | None = None


Measured = tuple[MetricChange, Finding | None]
"""A change, with its finding if it can be tested."""


def untested(change: MetricChange, doubt: str, verdict: Verdict = "inconclusive") -> Measured:
    change.verdict, change.doubt = verdict, doubt
    return change, None


def too_few(change: MetricChange) -> Measured:
    return untested(change, "fewer than half of the items can be compared", "too few pairs")


def give_verdicts(findings: Sequence[Finding], candidates: int) -> None:
    """Give each change its test and its verdict. The findings are those of all the candidates together."""
    at_worst = []
    for each in findings:
        change = each.change
        change.change, change.interval = each.observed.change, each.observed.interval(ALPHA)
        change.test, change.p_value = each.observed.test()
        p_value = change.p_value if each.at_worst is each.observed else each.at_worst.test()[1]
        at_worst.append(p_value if each.at_worst.change * change.direction < 0 else 1.0)
    corrected = holm([each.change.p_value or 0.0 for each in findings])
    for each, p_value, p_at_worst in zip(findings, corrected, holm(at_worst), strict=True):
        each.change.p_corrected = p_value
        # To pass, every metric must, so only the choice among candidates gives chance another try.
        _decide(each, p_value < ALPHA, p_at_worst < ALPHA, ALPHA / candidates)


def now_crashes(change: MetricChange) -> bool:
    """A task that fails where it did not, and nowhere the other way round, needs no test."""
    return change.is_task and bool(change.worse) and not change.better


def _decide(finding: Finding, is_significant: bool, could_hide: bool, alpha: float) -> None:
    change, margin = finding.change, finding.change.margin
    seen, drop = (change.drop_in(each.interval(alpha)) for each in (finding.observed, finding.at_worst))
    change.largest_drop = drop = None if drop is None else max(drop, seen or 0.0)
    has_improved = is_significant and not change.got_worse
    if margin is not None and drop is not None and drop < margin:
        change.verdict = "improved" if has_improved else "within margin"
    elif (is_significant and change.got_worse) or now_crashes(change):
        change.verdict = "regressed"
    elif change.is_task and change.worse:
        change.doubt = "the task now fails on items where it succeeded"
    elif could_hide or (margin is not None and seen is not None and seen < margin):
        change.doubt = LEFT_OUT
    elif finding.doubt:
        change.doubt = finding.doubt
    elif margin is not None:
        change.items_needed = _items_needed(finding, margin, alpha)
        change.doubt = f"there are too few items to show that {change.name} dropped by less than the margin"
    else:
        change.verdict = "improved" if has_improved else "no clear change"
    if change.doubt:
        change.verdict = "inconclusive"


def _items_needed(finding: Finding, margin: float, alpha: float) -> int | None:
    """Suppose that more items are like these. Enough of them clear either the margin, or no change at all."""
    evidence = finding.observed
    drop = max(0.0, -finding.change.direction * evidence.change)
    gap, growth = max(margin - drop, drop), 1.1
    while gap and growth < 1e9 and (interval := evidence.interval(alpha, growth)):
        if (interval[1] - interval[0]) / 2 * _FOR_POWER <= gap:
            items = growth * finding.items
            unit = 10 ** max(0, int(math.log10(items)) - 1)
            return int(math.ceil(items / unit) * unit)
        growth *= 1.1
    return None
