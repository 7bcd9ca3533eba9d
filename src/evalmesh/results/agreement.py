"""How well a judge agrees with people, and the pass rate that people would have given."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec

from evalmesh.results.figures import Interval
from evalmesh.results.items import Item
from evalmesh.results.statistics import ALPHA, Sample, critical, rate_interval, sign_test

FEWEST_LABELS = 10
"""For a corrected rate."""

Passed = bool | None
"""Whether the judge passed an item. None if the judge erred, skipped or fell back."""

_PREDICTIONS = {True: 1.0, False: 0.0, None: 0.5}


class Judged(msgspec.Struct):
    """An item with a person's label and the judge's verdict."""

    item: Item
    label: bool
    verdict: Passed
    note: str = ""
    reasoning: str | None = None


class Agreement(msgspec.Struct, kw_only=True):
    """A judge beside people. A figure that the labels cannot give is None."""

    metric: str
    labelled: int
    no_verdict: int
    """Labelled items on which the judge gave no verdict. They count only in the corrected rate."""
    outdated: int = 0
    """Labels that do not count, since their item or its output has changed."""
    agreement: float | None = None
    agreement_interval: Interval | None = None
    kappa: float | None = None
    """Cohen's: 1 is perfect agreement, and 0 is what chance would give."""
    false_pass_rate: float | None = None
    """Of the items that people failed, the share that the judge passed."""
    false_pass_interval: Interval | None = None
    false_fail_rate: float | None = None
    """Of the items that people passed, the share that the judge failed."""
    false_fail_interval: Interval | None = None
    judge_rate: float | None = None
    """The judge's own pass rate over the run."""
    corrected_rate: float | None = None
    """The share of the run's outputs that people would pass."""
    corrected_interval: Interval | None = None
    random_labels: int = 0
    """The labels that the corrected rate rests on."""
    why_uncorrected: str | None = None
    disagreements: list[Judged] = []


class JudgeDifference(msgspec.Struct):
    """Two judges on the labelled items to which both gave a verdict."""

    only_first_agrees: int
    only_second_agrees: int
    p_value: float
    """McNemar's."""


def measure(metric: str, judged: list[Judged]) -> Agreement:
    """Return all the figures that need no random sample."""
    cells = Counter((each.label, each.verdict) for each in judged if each.verdict is not None)
    total, agreed = cells.total(), cells[True, True] + cells[False, False]
    passes, failures = (cells[label, True] + cells[label, False] for label in (True, False))
    judge_passes = cells[True, True] + cells[False, True]
    by_chance = passes * judge_passes + failures * (total - judge_passes)

    report = Agreement(metric=metric, labelled=len(judged), no_verdict=len(judged) - total)
    report.agreement, report.agreement_interval = _rate(agreed, total)
    report.false_pass_rate, report.false_pass_interval = _rate(cells[False, True], failures)
    report.false_fail_rate, report.false_fail_interval = _rate(cells[True, False], passes)
    if by_chance < total * total:
        report.kappa = (agreed * total - by_chance) / (total * total - by_chance)
    report.disagreements = [each for each in judged if each.verdict not in (None, each.label)]
    return report


def difference(first: Iterable[Judged], second: Iterable[Judged]) -> JudgeDifference:
    verdicts = {each.item.position: each.verdict for each in second}
    pairs = [(each.label, each.verdict, verdicts.get(each.item.position)) for each in first]
    wins = Counter(one == label for label, one, other in pairs if {one, other} == {True, False})
    return JudgeDifference(wins[True], wins[False], sign_test(wins[True], wins[False]))


def corrected_rate(
    sample: Iterable[tuple[bool, Passed]], verdicts: Mapping[Passed, int], clusters: int | None = None
) -> tuple[float, Interval]:
    """Estimate people's pass rate by prediction-powered inference (PPI++), with its interval.

    `sample` has the label and the verdict of items drawn at random, and `verdicts` counts the whole run's.
    The judge's mean is moved by its error on the sample, and is trusted only as far as it predicts the
    labels. An item with no verdict stays in, as a prediction of one half.
    """
    cells: dict[tuple[bool, Passed], float] = dict(Counter(sample))
    unlabelled = Counter(verdicts)
    for (_, verdict), count in cells.items():
        unlabelled[verdict] -= int(count)
    rate, variance = _powered(cells, +unlabelled)
    centre, corners = rate, [(label, verdict) for label in (True, False) for verdict in (True, False)]
    if sum(cells.values()) < 50 or min(cells.get(each, 0) for each in corners) < 5:
        # A mistake that the sample happens to lack would look impossible, so each kind gets half a count.
        centre, variance = _powered(cells | {each: cells.get(each, 0) + 0.5 for each in corners}, +unlabelled)
    if clusters:  # At worst, people pass or fail whole clusters.
        variance += max(0.0, centre * (1 - centre) * (1 / clusters - 1 / sum(verdicts.values())))
    rate, half = min(max(rate, 0.0), 1.0), critical(ALPHA) * math.sqrt(variance)
    return rate, (max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half)))


def _powered(cells: Mapping[tuple[bool, Passed], float], unlabelled: Counter[Passed]) -> tuple[float, float]:
    """Return the estimate and its variance."""
    labelled = [(float(label), _PREDICTIONS[verdict], count) for (label, verdict), count in cells.items()]
    others = [(_PREDICTIONS[verdict], float(count)) for verdict, count in unlabelled.items()]
    size, rest = sum(cells.values()), unlabelled.total()
    mean_label, _ = _moments([(label, count) for label, _, count in labelled])
    _, spread = _moments([*others, *((predicted, count) for _, predicted, count in labelled)])
    covariance = sum((label - mean_label) * predicted * count for label, predicted, count in labelled) / size
    trust = min(max(covariance / (spread * (1 + size / rest)), 0.0), 1.0) if rest and spread else 0.0
    error, variance = _moments([(label - trust * predicted, count) for label, predicted, count in labelled])
    if not trust:
        return error, variance / size
    mean, spread = _moments(others)
    return trust * mean + error, trust * trust * spread / rest + variance / size


def _moments(counted: list[tuple[float, float]]) -> tuple[float, float]:
    """Return the mean and the variance of values that each come with a count."""
    total = sum(count for _, count in counted)
    mean = sum(value * count for value, count in counted) / total
    return mean, sum((value - mean) ** 2 * count for value, count in counted) / total


def _rate(count: int, total: int) -> tuple[float | None, Interval | None]:
    return (count / total, rate_interval(Sample.independent(total, count, count))) if total else (None, None)
