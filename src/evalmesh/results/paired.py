"""Measure each metric over the pairs of two runs, and again with all that was left out at its worst."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import mul

from evalmesh.core.outcome import PENDING
from evalmesh.results.changes import Finding, Measured, MetricChange, too_few, untested
from evalmesh.results.evidence import Paired
from evalmesh.results.figures import MetricSummary
from evalmesh.results.gates import Limits, missing_scores
from evalmesh.results.matching import Match
from evalmesh.results.metrics import counterpart
from evalmesh.results.pairing import Pairs
from evalmesh.results.sides import Column
from evalmesh.results.statistics import ALPHA, Sample

MEASURED, CRASHED = ord("m"), ord("f")
RATE_OF_VERDICT = [{"p": 1.0, "f": 0.0}.get(chr(letter), math.nan) for letter in range(128)]

_FEWEST_CLUSTERS = 6
"""With fewer, not even all of them getting worse is significant."""


def measure_all(match: Match, margins: Limits) -> Iterator[Measured]:
    """Yield the change in each of the baseline's metrics, with a finding if it can be tested."""
    old, new = (side.summary for side in match.sides)
    enough = match.is_enough(len(match.pairing.pairs))
    unranked = {name for side in match.sides for name in side.origin.unranked}
    if old.task_errors or new.task_errors:
        change = MetricChange.of(None, margins)
        measurement = _Measurement(change, match, match.old.task, match.new.task)
        finding = measurement.finding(0, new.statuses[PENDING])
        yield (change, finding) if enough else too_few(change)
    for was in old.metrics:
        change = MetricChange.of(was, margins)
        if (now := counterpart(new, was)) is None:
            if was.scored:
                yield untested(change, f"the candidate lacks {was.name}", "missing")
            continue
        change.higher_is_better = now.higher_is_better
        lost_before, lost_now = missing_scores(was, old), missing_scores(now, new)
        newly_skipped = max(0, _skipped(now, lost_now) - _skipped(was, lost_before) * new.total // old.total)
        columns = (each.columns[was.evaluation, was.metric] for each in (match.old, match.new))
        measurement = _Measurement(change, match, *columns)
        finding = measurement.finding(max(0, lost_before - old.task_errors), lost_now + newly_skipped)
        due = max(was.scored + lost_before, now.scored + lost_now)
        if not enough or (2 * change.pairs < due and not match.sides[1].origin.stopped_early):
            yield too_few(change)
        elif change.evaluation in unranked and change.measure == "mean":
            change.worse, change.better = Pairs(), Pairs()
            yield change, None
        else:
            yield change, finding


def _skipped(metric: MetricSummary, lost: int) -> int:
    return metric.total - metric.scored - lost


class _Measurement:
    def __init__(self, change: MetricChange, match: Match, old: Column, new: Column) -> None:
        """Fill in the figures of `change` that need no test."""
        self._change, self._match, pairs = change, match, match.pairing.pairs
        thresholds = match.new_thresholds.get(change.evaluation)
        if thresholds and all(map(_follows, (old, new), thresholds, [change.direction] * 2)):
            change.note = f"{change.evaluation} has another threshold now, so its scores are compared."
        elif _all_have_verdicts(old, new, pairs):
            change.measure = "pass rate"
        self._before, self._after = before, after = _numbers(old, change), _numbers(new, change)
        old_total, new_total = 0.0, 0.0
        self._moved, self._differences = Pairs(), array("d")
        for old_position, new_position in pairs:
            was, now = before[old_position], after[new_position]
            if was != now:
                if math.isnan(was) or math.isnan(now):
                    change.unscored.append(old_position, new_position)
                    continue
                # Rounding noise, were it always in one direction, would count as significant.
                if not math.isclose(was, now):
                    self._moved.append(old_position, new_position)
                    self._differences.append(now - was)
            old_total += was
            new_total += now
        self._count = change.pairs = count = len(pairs) - len(change.unscored)
        if not count:  # Labels alone have no value.
            change.pairs = sum(1 for _ in _scored(old, new, pairs))
            change.unscored = Pairs() if change.pairs else change.unscored
            return
        change.baseline, change.candidate = old_total / count, new_total / count
        change.change = math.fsum(self._differences) / count
        change.worse, change.better = map(self._largest_first, (-change.direction, change.direction))

    def finding(self, lost_before: int, lost_now: int) -> Finding | None:
        """The arguments say how many scores each run should have had, and has not."""
        if not self._count:
            return None
        change, match = self._change, self._match
        self._is_rate = change.measure == "pass rate"
        self._low, self._high = (0.0, 1.0) if self._is_rate else self._range()
        sizes = self._cluster_sizes()
        places, differences = array("i", self._moved.olds), array("d", self._differences)
        observed = self._evidence(self._count, sizes, places, differences)
        finding = Finding(change, observed, observed, max(1, self._count // match.sides[1].origin.repeats))
        if change.got_worse and self._looks_bad_on_too_few(observed):
            finding.doubt = "the rows got worse, but they are too few different items or clusters to test"
        count, differences = self._count, array("d", differences)
        for was, difference in self._left_out(lost_before, lost_now):
            count += 1
            if sizes and match.clusters:
                sizes[match.clusters[was]] += 1
            if difference:
                places.append(was)
                differences.append(difference)
        if count > self._count:
            finding.at_worst = self._evidence(count, sizes, places, differences)
        return finding

    def _looks_bad_on_too_few(self, observed: Paired) -> bool:
        """An exact test cannot fail on a few items or clusters, however bad they are."""
        clusters, direction = observed.differences.clusters, self._change.direction
        most_fell = 2 * len(observed.moves) >= clusters and all(
            each * direction < 0 for each in observed.moves
        )
        if clusters == self._count:
            return most_fell and observed.test()[0] != "paired t"
        as_rows = self._evidence(self._count, None, self._moved.olds, self._differences)
        return most_fell or (clusters < _FEWEST_CLUSTERS and as_rows.test()[1] < ALPHA / 10)

    def _range(self) -> tuple[float, float]:
        """Return the least and the most that a score is known to be able to be."""
        # NaN is neither less nor more than 0, so it is passed over.
        low, high = (extreme(chain([0.0], self._before, self._after)) for extreme in (min, max))
        return low, high if low or high else 1.0

    def _left_out(self, lost_before: int, lost_now: int) -> Iterator[tuple[int, float]]:
        """Yield the baseline's position and the worst difference for each item that was not compared."""
        before, after, sign = self._before, self._after, self._change.direction
        worst, best = (self._low, self._high) if sign > 0 else (max(self._high, 1.0), self._low)
        for was in self._match.pairing.not_compared():
            if not math.isnan(before[was]):
                yield was, worst - before[was]
        # The columns do not tell an error from a skip, so the errors are put where they would hide the most.
        only_before, only_after, neither = [], [], []
        for was, now in self._change.unscored:
            if not math.isnan(before[was]):
                only_before.append((was, worst - before[was]))
            elif self._match.old.task.verdicts[was] == CRASHED:
                continue  # Nothing is worse than that.
            elif math.isnan(after[now]):
                neither.append((was, worst - best))
            else:
                only_after.append((was, after[now] - best))
        # A partner may serve repeatedly.
        uses = len(self._match.pairing.pairs) / min(len(before), len(after))
        lost_before, lost_now = (math.ceil(each * max(1, uses)) for each in (lost_before, lost_now))
        yield from sorted(only_before, key=lambda each: sign * each[1])[:lost_now]
        yield from sorted(only_after, key=lambda each: sign * each[1])[:lost_before]
        yield from neither[: max(0, min(lost_now - len(only_before), lost_before - len(only_after)))]

    def _cluster_sizes(self) -> "array[int] | None":
        if (clusters := self._match.clusters) is None:
            return None
        sizes = array("i", [0]) * len(clusters)
        for pairs, step in ((self._match.pairing.pairs, 1), (self._change.unscored, -1)):
            for was in pairs.olds:
                sizes[clusters[was]] += step
        return sizes

    def _evidence(
        self, count: int, sizes: "array[int] | None", places: Sequence[int], differences: Sequence[float]
    ) -> Paired:
        """`differences` leaves out those that are zero, and `places` has their positions in the baseline."""
        moves, total = differences, math.fsum(differences)
        sample = Sample.independent(count, total, sum(map(mul, moves, moves)))
        if sizes and self._match.clusters:
            sums = _sums_by(self._match.clusters, places, differences)
            moves = array("d", sums.values())
            products = sum(sizes[cluster] * moved for cluster, moved in sums.items())
            size_squares, squares = (sum(map(mul, each, each)) for each in (sizes, moves))
            sample = Sample(count, total, len(sizes) - sizes.count(0), size_squares, products, squares)
        return Paired(sample, moves, self._is_rate, self._high - self._low)

    def _largest_first(self, sign: int) -> Pairs:
        moved, differences, items = self._moved, self._differences, self._match.items
        chosen = [at for at, difference in enumerate(differences) if difference * sign > 0]
        chosen.sort(key=differences.__getitem__, reverse=sign > 0)
        if items is not None:  # Which repeat meets which is chance, so only their sum says anything.
            sums, shown = _sums_by(items, moved.olds, differences), dict[int, int]()
            for at in chosen:
                shown.setdefault(items[moved.olds[at]], at)
            ranked = sorted(
                (item for item in shown if sums.get(item, 0) * sign > 0), key=lambda i: -abs(sums[i])
            )
            chosen = [shown[item] for item in ranked]
        return Pairs((moved.olds[at] for at in chosen), (moved.news[at] for at in chosen))


def _sums_by(groups: Sequence[int], places: Sequence[int], differences: Sequence[float]) -> dict[int, float]:
    """Return the summed difference of each group, unless it comes to nothing."""
    sums: dict[int, float] = defaultdict(float)
    for was, difference in zip(places, differences, strict=True):
        total = sums[groups[was]]
        sums[groups[was]] = 0.0 if math.isclose(total, -difference) else total + difference
    return {group: total for group, total in sums.items() if total}


def _scored(old: Column, new: Column, pairs: Pairs) -> Iterator[tuple[int, int]]:
    """Yield the two verdicts of each pair that both runs scored."""
    return filter(all, ((old.verdicts[was], new.verdicts[now]) for was, now in pairs))


def _follows(column: Column, threshold: float, direction: int) -> bool:
    """Return whether the threshold gave every verdict. A check may give its own, whatever its score."""
    return all(
        not math.isnan(value) and RATE_OF_VERDICT[verdict] == (direction * (value - threshold) >= 0)
        for verdict, value in zip(column.verdicts, column.values, strict=True)
        if verdict and verdict != MEASURED
    )


def _all_have_verdicts(old: Column, new: Column, pairs: Pairs) -> bool:
    if MEASURED not in old.verdicts and MEASURED not in new.verdicts:
        return any(_scored(old, new, pairs))
    return any(_scored(old, new, pairs)) and not any(MEASURED in each for each in _scored(old, new, pairs))


def _numbers(column: Column, change: MetricChange) -> Sequence[float]:
    if change.measure == "mean" and not change.is_task:
        return column.values
    return array("d", map(RATE_OF_VERDICT.__getitem__, column.verdicts))
