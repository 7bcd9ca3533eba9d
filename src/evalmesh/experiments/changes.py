"""How one metric changed between two runs, over the items that both of them scored."""

import math
from operator import itemgetter
from typing import Literal

import msgspec

from evalmesh.experiments.pairing import Pair
from evalmesh.store.statistics import Z_95, sign_test, t_interval, t_test
from evalmesh.store.types import Interval, MetricColumn

Verdict = Literal["regressed", "improved", "no clear change", "too few pairs", "not tested"]


class MetricChange(msgspec.Struct, kw_only=True):
    name: str
    evaluation: str
    metric: str
    higher_is_better: bool
    measure: Literal["pass rate", "mean"] = "mean"
    """What `baseline`, `candidate` and `change` are: the pass rate if every pair has verdicts."""
    pairs: int = 0
    baseline: float | None = None
    candidate: float | None = None
    change: float | None = None
    interval: Interval | None = None
    test: Literal["McNemar", "sign", "paired t"] | None = None
    p_value: float | None = None
    p_corrected: float | None = None
    """Corrected across the metrics by Holm's method. The verdict rests on this one."""
    verdict: Verdict = "not tested"
    worse: list[Pair] = []
    """The largest change first."""
    better: list[Pair] = []

    @property
    def got_worse(self) -> bool:
        return ((self.change or 0) < 0) == (self.higher_is_better or self.measure == "pass rate")


def measure(
    change: MetricChange, baseline: MetricColumn, candidate: MetricColumn, partners: dict[int, int]
) -> None:
    """Fill in `change`, but for the correction and the verdict."""
    index_of = {position: index for index, position in enumerate(baseline.positions)}
    olds = list(map(index_of.get, map(partners.get, candidate.positions)))  # type: ignore[arg-type]
    news = [new for new, old in enumerate(olds) if old is not None]
    kept = [old for old in olds if old is not None]
    verdicts = [baseline.verdicts[old] for old in kept], [candidate.verdicts[new] for new in news]
    before: list[float]
    after: list[float]
    if kept and "m" not in verdicts[0] and "m" not in verdicts[1]:
        change.measure = "pass rate"
        before, after = ([1.0 if letter == "p" else 0.0 for letter in each] for each in verdicts)
    else:
        change.pairs = len(kept)
        values = zip(
            kept,
            news,
            map(baseline.values.__getitem__, kept),
            map(candidate.values.__getitem__, news),
            strict=True,
        )
        numeric = [
            (old, new, was, now) for old, new, was, now in values if was is not None and now is not None
        ]
        kept, news, before, after = (list(map(itemgetter(part), numeric)) for part in range(4))
    if not kept:
        return
    count = change.pairs = len(kept)
    change.baseline, change.candidate = sum(before) / count, sum(after) / count
    direction = 1 if change.higher_is_better or change.measure == "pass rate" else -1
    moved = [
        ((now - was) * direction, baseline.positions[old], candidate.positions[new])
        for old, new, was, now in zip(kept, news, before, after, strict=True)
        # Rounding noise, were it always in one direction, would count as significant.
        if was != now and not math.isclose(was, now)
    ]
    change.worse = [(old, new) for gain, old, new in sorted(moved, key=itemgetter(0)) if gain < 0]
    change.better = [
        (old, new) for gain, old, new in sorted(moved, key=itemgetter(0), reverse=True) if gain > 0
    ]
    _test(change, [gain * direction for gain, _, _ in moved])


def _test(change: MetricChange, differences: list[float]) -> None:
    """`differences` leaves out those that are zero."""
    count = change.pairs
    mean = change.change = sum(differences) / count
    if change.measure == "pass rate":
        change.test, change.interval = "McNemar", _rate_interval(sum(differences), len(differences), count)
    else:
        spread = (
            sum((each - mean) * (each - mean) for each in differences)
            + (count - len(differences)) * mean * mean
        )
        variance = spread / (count - 1) if count > 1 else 0.0
        change.interval = t_interval(mean, variance, count) if count > 1 else None
        sizes = list(map(abs, differences))
        # Steps of one size, as between 0 and 1, are verdicts in all but name, and the exact test holds.
        if sizes and 0 < variance < math.inf and not math.isclose(min(sizes), max(sizes)):
            change.test, change.p_value = "paired t", t_test(mean / math.sqrt(variance / count), count - 1)
            return
        change.test = "sign"
    change.p_value = sign_test(len(change.worse), len(change.better))


def _rate_interval(net: float, changed: int, count: int) -> Interval:
    """Agresti and Min's interval for paired rates, which adds half an item to each of the four cells."""
    centre = net / (count + 2)
    half = Z_95 * math.sqrt(changed + 1 - net * centre) / (count + 2)
    return max(-1.0, centre - half), min(1.0, centre + half)
