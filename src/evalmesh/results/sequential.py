"""A test that may be looked at after every item, so that a run can stop once its verdict is settled.

It bets on each cluster in turn, in a shuffled order that is fixed beforehand. If a claim is true, the
chance that bets against it ever multiply their stake by 1 / alpha is at most alpha (Ville's inequality).
"""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from evalmesh.results.changes import MetricChange, now_crashes, untested
from evalmesh.results.figures import MetricSummary
from evalmesh.results.gates import missing_scores
from evalmesh.results.identity import digest
from evalmesh.results.items import Item
from evalmesh.results.matching import Criteria, Match
from evalmesh.results.paired import CRASHED, MEASURED, RATE_OF_VERDICT
from evalmesh.results.pairing import Pair, Pairs
from evalmesh.results.scores import table_of
from evalmesh.results.sides import Column

EARLY_ALPHA = 0.005
"""Small, so that the ordinary test can still be used on a run that goes to its end."""
AHEAD = 64
"""How many items may be started beyond the one that the test awaits, unless there are more workers."""

_AIMS = (0.01, 0.03, 0.1)
_LARGEST_STAKE = 0.5
_NO_PARTNER = -1


class Bets:
    """Bets that the mean of numbers from -1 to 1 is above `floor`. A cluster has at most `most` of them.

    Each of `aims` gets an equal share, and stakes what would grow fastest were the mean that far above.
    """

    def __init__(self, floor: float, most: int, aims: Sequence[float] = _AIMS) -> None:
        self._floor, self._most, self._aims = floor, most, aims
        self._log_gains = [0.0] * len(aims)
        self._weight, self._squares = 1.0, 0.25
        self._totals, self._sizes = array("d"), array("i")

    def add(self, total: float, size: int) -> None:
        won, spread = (total - self._floor * size) / self._most, self._squares / self._weight
        for at, aim in enumerate(self._aims):  # A stake may depend only on the clusters before this one.
            self._log_gains[at] += math.log1p(min(_LARGEST_STAKE, aim / (spread + aim * aim)) * won)
        self._weight += size / self._most
        self._squares += (total / self._most) ** 2
        self._totals.append(total)
        self._sizes.append(size)

    def have_won(self, alpha: float) -> bool:
        return sum(math.exp(min(gain, 100)) for gain in self._log_gains) * alpha >= len(self._aims)

    def bound(self, alpha: float, sign: int = 1) -> float:
        """Return the highest floor that the mean is shown to exceed, or with -1 the lowest ceiling."""
        low, high = self._floor if sign > 0 and self.have_won(alpha) else -1.0, 1.0
        while high - low > 1e-4:
            bets = Bets((low + high) / 2, self._most, self._aims)
            for total, size in zip(self._totals, self._sizes, strict=True):
                bets.add(sign * total, size)
            low, high = (bets._floor, high) if bets.have_won(alpha) else (low, bets._floor)
        return sign * low


class _Watch:
    """One metric. Its gains are changes for the better."""

    def __init__(self, match: Match, metric: MetricSummary | None, criteria: Criteria, most: int) -> None:
        self.change = change = MetricChange.of(metric, criteria.margins)
        self._old, self._new, self._crashes = match.old.task, match.new.task, match.old.task.verdicts
        self._baseline_has_gaps = self.has_lost = False
        if metric is not None:
            self._old, self._new = (
                each.columns[metric.evaluation, metric.metric] for each in (match.old, match.new)
            )
            summary = match.sides[0].summary
            self._baseline_has_gaps = missing_scores(metric, summary) > summary.task_errors
        change.measure = "mean" if MEASURED in self._old.verdicts else "pass rate"
        self.is_bounded = change.measure == "pass rate" or not any(x < 0 or x > 1 for x in self._old.values)
        if change.evaluation in match.new_thresholds:  # Only all its verdicts show what is to be compared.
            self.is_bounded = False
        margin = min(change.margin or 0.0, 0.999)
        self.gains_at_worst = Bets(-margin, most, [margin] if margin else _AIMS)
        # A drop well inside the margin is left to go on, since it may yet pass.
        self.losses = Bets(margin / 2, most)

    def add(self, pairs: Iterable[Pair]) -> None:
        seen, left_out = [], []
        for was, now in pairs:
            before = self._goodness(self._old, was)
            after = math.nan if now == _NO_PARTNER else self._goodness(self._new, now)
            if not math.isnan(after - before):
                seen.append(after - before)
            elif not math.isnan(before):
                left_out.append(-before)
            elif self._baseline_has_gaps and self._crashes[was] != CRASHED:
                left_out.append(-1.0 if math.isnan(after) else after - 1)
        self.has_lost = self.has_lost or sum(seen) < 0
        if self.is_bounded:
            self.losses.add(-sum(seen), len(seen))
            self.gains_at_worst.add(sum(seen) + sum(left_out), len(seen) + len(left_out))

    def _goodness(self, column: Column, at: int) -> float:
        if self.change.measure == "pass rate":
            return RATE_OF_VERDICT[column.verdicts[at]]
        value = column.values[at]
        self.is_bounded = self.is_bounded and not (value < 0 or value > 1)
        return value if self.change.higher_is_better else 1 - value


class SequentialTest:
    """Follows a candidate as it runs. Given a run that was stopped, it comes to the same point again."""

    def __init__(self, match: Match, criteria: Criteria) -> None:
        """Every item of the candidate must have been saved, if only as pending."""
        self._match, (old, new) = match, match.sides
        self._is_pending = bytearray(new.summary.total)
        for position in new.pending():
            self._is_pending[position] = True
        alone = array("i", match.pairing.not_compared())
        olds = match.pairing.pairs.olds + alone
        news = match.pairing.pairs.news + array("i", [_NO_PARTNER]) * len(alone)
        order = sorted(range(len(olds)), key=lambda at: digest(match.marks[olds[at]]))
        self._pairs = Pairs(map(olds.__getitem__, order), map(news.__getitem__, order))
        self._sizes = list(Counter(map(match.marks.__getitem__, self._pairs.olds)).values())
        self._clusters_used = self.pairs_used = 0
        self._most = max(self._sizes, default=1)
        ranked = [
            each
            for each in old.summary.metrics
            if each.pass_rate is not None
            or (each.mean is not None and each.evaluation not in old.origin.unranked)
        ]
        metrics = ranked if new.origin.task_reads is None else [*ranked, None]
        watches = [_Watch(match, each, criteria, self._most) for each in metrics]
        self._watches = {watch.change.name: watch for watch in watches}
        # The figures of a whole run are known only at its end.
        self._can_pass = bool(ranked) and not (old.summary.figures or criteria.functions)
        self._alpha = EARLY_ALPHA / criteria.candidates
        self.is_settled = False
        self._advance()

    def order(self) -> list[int]:
        """Return the candidate's pending positions, in the order in which they must be started."""
        positions = dict.fromkeys(chain(self._pairs.news, range(len(self._is_pending))))
        return [at for at in positions if at != _NO_PARTNER and self._is_pending[at]]

    def pending_within(self, ahead: int) -> int:
        """Count the unfinished items of the awaited cluster, and of the `ahead` pairs after it."""
        reach = self.pairs_used + self._most + ahead
        if reach >= len(self._pairs):
            return len(self._is_pending)
        near = set(self._pairs.news[self.pairs_used : reach]) - {_NO_PARTNER}
        return sum(map(self._is_pending.__getitem__, near))

    def finished(self, item: Item) -> None:
        self._match.new.add_outcomes(table_of([item]))
        self._is_pending[item.position] = False
        self._advance()

    def is_pending(self, position: int) -> bool:
        return bool(self._is_pending[position])

    def decide(self, change: MetricChange) -> None:
        """Give a measured change its verdict. The ordinary test fails on a run that chose its end."""
        change.test, watch = "sequential", self._watches.get(change.name)
        if watch is not None and watch.is_bounded and watch.change.measure == change.measure:
            ends = (-change.direction * watch.losses.bound(EARLY_ALPHA, sign) for sign in (1, -1))
            low, high = sorted(ends)
            change.interval = low, high
            change.largest_drop = max(0.0, -watch.gains_at_worst.bound(self._alpha))
            if change.margin is not None and self._is_within_margin(watch):
                change.verdict = "within margin"
                return
        if now_crashes(change) or (watch is not None and self._has_regressed(watch)):
            change.verdict = "regressed"
        elif change.is_task and change.margin is None and not change.worse:
            change.verdict = "no clear change"
        else:
            untested(change, f"the candidate stopped before {change.name} was settled")

    def _advance(self) -> None:
        while not self.is_settled and self._clusters_used < len(self._sizes):
            end = self.pairs_used + self._sizes[self._clusters_used]
            pairs = self._pairs[self.pairs_used : end]
            if any(now != _NO_PARTNER and self._is_pending[now] for _, now in pairs):
                return
            self._clusters_used, self.pairs_used = self._clusters_used + 1, end
            watches = self._watches.values()
            for watch in watches:
                watch.add(pairs)
            has_passed = self._can_pass and all(map(self._is_within_margin, watches))
            self.is_settled = has_passed or any(map(self._has_regressed, watches))

    def _is_within_margin(self, watch: _Watch) -> bool:
        if watch.change.is_task and watch.change.margin is None:  # Only a crash needs a margin to excuse it.
            return not watch.has_lost
        return (
            watch.is_bounded
            and watch.change.margin is not None
            and watch.gains_at_worst.have_won(self._alpha)
        )

    def _has_regressed(self, watch: _Watch) -> bool:
        return watch.is_bounded and watch.losses.have_won(self._alpha / len(self._watches))
