"""How often a judge prefers the candidate's output to the baseline's."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from evalmesh.core.usage import Usage
from evalmesh.results.changes import Finding, Measured, MetricChange, too_few
from evalmesh.results.evidence import Paired
from evalmesh.results.figures import Interval
from evalmesh.results.gates import Limits
from evalmesh.results.matching import Match, PairJudge
from evalmesh.results.statistics import ALPHA, Sample

WIN, TIE, LOSS = 1.0, 0.5, 0.0


class Wins(msgspec.Struct, kw_only=True):
    """What a judge made of the pairs. A run whose task gave no output loses to one that did."""

    wins: int
    ties: int
    losses: int
    unjudged: int
    """Pairs on which the judge erred, or which a run has yet to answer. They are not in the rate."""
    rate: float | None = None
    """The candidate's share of the judged pairs, with a tie as half a win."""
    interval: Interval | None = None
    run_id: str | None = None
    """The run that holds the judge's verdicts and reasons."""
    usage: Usage = Usage()


def measure_wins(match: Match, judge: PairJudge, margins: Limits) -> tuple[Wins, Measured]:
    """The change is the win rate's distance from an even contest."""
    (shares, run), name = judge.ask(match), judge.name
    change = MetricChange.named(name, name, name, margins)
    change.measure = "win rate"
    judged = []
    for (was, now), share in zip(match.pairing.pairs, shares, strict=True):
        if math.isnan(share):
            change.unscored.append(was, now)
            continue
        judged.append((was, share))
        if share != TIE:
            (change.better if share == WIN else change.worse).append(was, now)
    change.pairs, won, lost = len(judged), len(change.better), len(change.worse)
    wins = Wins(wins=won, ties=len(judged) - won - lost, losses=lost, unjudged=len(change.unscored))
    if run is not None:
        wins.run_id, wins.usage = run.id, run.summary.usage
    if not match.is_enough(len(judged)):
        return wins, too_few(change)
    seen = _evidence(match, judged)
    change.baseline, change.candidate, change.change = TIE, TIE + seen.change, seen.change
    wins.rate, around = change.candidate, seen.interval(ALPHA)
    wins.interval = around and (TIE + around[0], TIE + around[1])
    left_out = [(was, LOSS) for was in (*change.unscored.olds, *match.pairing.not_compared())]
    items = max(1, len(judged) // match.sides[1].origin.repeats)
    return wins, (change, Finding(change, seen, _evidence(match, judged + left_out), items))


def _evidence(match: Match, shares: Iterable[tuple[int, float]]) -> Paired:
    sizes, totals = Counter[int](), defaultdict[int, float](float)
    for was, share in shares:
        cluster = was if match.clusters is None else match.clusters[was]
        sizes[cluster] += 1
        totals[cluster] += share - TIE
    sample = Sample()
    for size, total in zip(sizes.values(), totals.values(), strict=True):
        sample += Sample(size, total, 1, size * size, size * total, total * total)
    return Paired(sample, list(filter(None, totals.values())), is_rate=True, step=WIN - TIE)
