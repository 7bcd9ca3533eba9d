"""A seeded simulation of how often comparisons raise false alarms, and how often their intervals are right.

It feeds simulated scores to the code that compares and summarises real runs. See docs/statistics.md.
"""

import math
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

from evalmesh.core.outcome import Status
from evalmesh.results.clusters import GroupedScores, allow_for_clusters
from evalmesh.results.comparison import Comparison
from evalmesh.results.evidence import Unpaired
from evalmesh.results.gates import Limits
from evalmesh.results.items import Item
from evalmesh.results.matching import Criteria, Match
from evalmesh.results.roles import Roles
from evalmesh.results.runs import Step
from evalmesh.results.scores import MetricColumn, ScoreTable
from evalmesh.results.sequential import AHEAD, SequentialTest
from evalmesh.results.sides import Origin, Side
from evalmesh.results.statistics import ALPHA, holm
from evalmesh.results.summary import summarise
from evalmesh.results.tally import MetricTally, Tally

TRIALS = {20: 2000, 100: 1000, 1000: 500, 10_000: 300}
DESIGNS = ("independent", "repeats", "clusters")
METRICS = ("verdict", "grade", "score")
REPEATS, LARGEST_CLUSTER, SHIFT, GRADE_STEP = 3, 7, 0.3, 0.6

normal = NormalDist()


class Simulated(Side):
    """A run that is only scores. The metric named `verdict` passes or fails, and the others are measured."""

    def __init__(self, items: list[int], clusters: list[int], scores: dict[str, list[float]]) -> None:
        size = len(items)
        positions, nothing = list(range(size)), [0] * size
        self.page = ScoreTable(positions, items, nothing, [], nothing, [1] * size, [], clusters)
        tally = Tally({Status.MEASURED: size})
        for name, values in scores.items():
            letters = "".join("fp"[int(each)] for each in values) if name == "verdict" else "m" * size
            self.page.metrics.append(MetricColumn(name, name, positions, list(values), letters))
            counts = {
                each: letters.count(each[0]) for each in (Status.PASSED, Status.FAILED, Status.MEASURED)
            }
            tally.metrics.append(MetricTally(name, name, counts))
            tally.metrics[-1].values.add(values)
        self.origin = Origin(cluster="cluster" if any(clusters) else None)
        self.summary = summarise(tally, [Step(name, "") for name in scores])

    def items(self) -> Iterator[Item]:
        return iter(())

    def score_pages(self, roles: Roles) -> Iterator[ScoreTable]:
        yield self.page


class Dataset:
    """A score rests on a standard normal sum of effects: the cluster's, the item's and the try's.

    Each effect is the same in every run for 70% of its variance, and is drawn again for the rest.
    """

    def __init__(self, chance: random.Random, size: int, design: str) -> None:
        self._chance = chance
        sizes = [1] * size
        if design == "clusters":
            sizes = [chance.randint(1, LARGEST_CLUSTER) for _ in range(size)]
        cluster_of = [cluster for cluster, members in enumerate(sizes, 1) for _ in range(members)][:size]
        self.items = [
            item for item in range(1, size + 1) for _ in range(REPEATS if design == "repeats" else 1)
        ]
        self.clusters = [cluster_of[item - 1] * (design == "clusters") for item in self.items]
        self._groups = self.clusters if design == "clusters" else self.items
        self._lasting = {name: self._effects(0.7) for name in METRICS}

    def _effects(self, variance: float) -> list[float]:
        gauss, spread = self._chance.gauss, math.sqrt(variance / 2)
        shared = [gauss(0, spread) for _ in range(self._groups[-1] + 1)]
        return [shared[group] + gauss(0, spread) for group in self._groups]

    def run(self, level: float) -> Simulated:
        verdict, grade, score = (
            [level + kept + new for kept, new in zip(self._lasting[name], self._effects(0.3), strict=True)]
            for name in METRICS
        )
        scores = {
            "verdict": [float(each > 0) for each in verdict],
            "grade": [((each > 0) + (each > GRADE_STEP)) / 2 for each in grade],
            "score": list(map(normal.cdf, score)),
        }
        return Simulated(self.items, self.clusters, scores)


def true_means(level: float) -> list[float]:
    rate = normal.cdf(level)
    return [rate, (rate + normal.cdf(level - GRADE_STEP)) / 2, normal.cdf(level / math.sqrt(2))]


class Calibration(NamedTuple):
    """Shares of the trials. Those of intervals are for each metric."""

    false_alarms: float
    unpaired_false_alarms: float
    summary_covers: list[float]
    change_covers: list[float]


def calibrate(size: int, design: str, trials: int) -> Calibration:
    chance, found = random.Random(f"{size} {design}"), Counter[object]()
    for _ in range(trials):
        dataset, level = Dataset(chance, size, design), normal.inv_cdf(chance.uniform(0.5, 0.95))
        baseline, truths = dataset.run(level), true_means(level)
        [unchanged] = Comparison.between(baseline, [dataset.run(level)], Criteria())
        found["alarm"] += not unchanged.passed
        [worse] = Comparison.between(baseline, [dataset.run(level - SHIFT)], Criteria())
        found["unpaired"] += _unpaired_alarm(baseline, Dataset(chance, size, design).run(level))
        if design != "independent":
            allow_for_clusters(baseline.summary, baseline.origin, [baseline.page])
        for at, lower in enumerate(true_means(level - SHIFT)):
            found["summary", at] += _covers(baseline.summary.metrics[at].mean_interval, truths[at])
            found["change", at] += _covers(worse.metrics[at].interval, lower - truths[at])
    covers = ([found[kind, at] / trials for at in range(len(METRICS))] for kind in ("summary", "change"))
    return Calibration(found["alarm"] / trials, found["unpaired"] / trials, *covers)


def change_coverage(size: int, design: str, trials: int) -> list[float]:
    """The last column of the table by itself, on fresh trials. It is quicker, so there can be more."""
    chance, found = random.Random(f"{size} {design} again"), Counter[int]()
    for _ in range(trials):
        dataset, level = Dataset(chance, size, design), normal.inv_cdf(chance.uniform(0.5, 0.95))
        [worse] = Comparison.between(dataset.run(level), [dataset.run(level - SHIFT)], Criteria())
        for at, (truth, lower) in enumerate(zip(true_means(level), true_means(level - SHIFT), strict=True)):
            found[at] += _covers(worse.metrics[at].interval, lower - truth)
    return [found[at] / trials for at in range(len(METRICS))]


def _unpaired_alarm(*sides: Simulated) -> bool:
    with GroupedScores(sides[0].origin) as scores:
        for part, side in enumerate(sides):
            scores.add(side.page, part)
        tests = [
            Unpaired(
                scores.sample("value", metric, 0), scores.sample("value", metric, 1), metric.name == "verdict"
            )
            for metric in sides[0].summary.metrics
        ]
    corrected = holm([each.test()[1] for each in tests])
    return any(each.change < 0 and p_value < ALPHA for each, p_value in zip(tests, corrected, strict=True))


def _covers(interval: tuple[float, float] | None, truth: float) -> bool:
    return interval is not None and interval[0] <= truth <= interval[1]


class Stopping(NamedTuple):
    share_of_calls: float
    early: Counter[str]
    """How often each verdict came out, with early stopping."""
    whole: Counter[str]


def stop_early(drop: float, trials: int, size: int = 5000, margin: float = 0.03) -> Stopping:
    """A twentieth of the items flip each way by noise, and a further `drop` of them go from pass to fail."""
    chance, calls, early, whole = random.Random(f"{drop}"), 0, Counter[str](), Counter[str]()
    criteria, items = Criteria(margins=Limits.of("margin", margin)), list(range(1, size + 1))
    for _ in range(trials):
        pairs = chance.choices(
            [(1, 0), (0, 1), (1, 1), (0, 0)], [0.05 + drop, 0.05, 0.75 - drop, 0.15], k=size
        )
        old, new = (
            Simulated(items, [0] * size, {"verdict": list(map(float, each))})
            for each in zip(*pairs, strict=True)
        )
        whole[verdict := Comparison.between(old, [new], criteria)[0].verdict] += 1
        test = SequentialTest(Match(old, new, criteria), criteria)
        calls += (made := min(size, test.pairs_used + AHEAD))
        if made < size:
            new.origin.stopped_early = True
            verdict = Comparison.between(old, [new], criteria)[0].verdict
        early[verdict] += 1
    return Stopping(calls / trials / size, early, whole)


def _shares(verdicts: Counter[str]) -> str:
    return ", ".join(f"{verdicts[each] / verdicts.total():.1%}" for each in ("passed", "regressed"))


def main(parts: Sequence[str]) -> None:
    """Print the tables of docs/statistics.md. The arguments choose among the sizes and `stopping`."""
    for size in (each for each in TRIALS if not parts or str(each) in parts):
        for design in DESIGNS:
            found = calibrate(size, design, TRIALS[size])
            alarms = (f"{each:.1%}" for each in found[:2])
            covers = (", ".join(f"{each:.1%}" for each in shares) for shares in found[2:])
            _print_row(f"{size:,}", design, f"{TRIALS[size]:,}", *alarms, *covers)
    for drop in (0, 0.01, 0.02, 0.03, 0.05, 0.1) if not parts or "stopping" in parts else ():
        stopping = stop_early(drop, 200)
        _print_row(f"{100 * drop:g}", f"{stopping.share_of_calls:.1%}", *map(_shares, stopping[1:]))


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
