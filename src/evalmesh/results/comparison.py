"""Hold candidates against a baseline, and say of each whether it passed, regressed or cannot be judged."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, Literal, Self, get_args

import msgspec

from evalmesh.results.changes import Finding, MetricChange, give_verdicts
from evalmesh.results.figure_changes import measure_figures
from evalmesh.results.matching import Criteria, Match, field_name
from evalmesh.results.notes import notes_on_pairing, notes_on_runs
from evalmesh.results.paired import measure_all
from evalmesh.results.pairing import Pairs
from evalmesh.results.sequential import SequentialTest
from evalmesh.results.sides import Side
from evalmesh.results.wins import Wins, measure_wins

OverallVerdict = Literal["regressed", "inconclusive", "passed"]
"""The worst first."""


class Comparison(msgspec.Struct, kw_only=True):
    """How a candidate differs from its baseline. It is true if it passed. Items are named by position."""

    baseline: Side
    candidate: Side
    key: str = "id"
    ignored: list[str] = []
    """The inputs that pairing left out, such as the answer."""
    paired_by: str | None = None
    """The key, `inputs`, or `position` when both runs had the very same items. None if nothing is paired."""
    paired: int = 0
    total: int
    """Items in the larger run."""
    cluster: str | None = None
    clusters: int | None = None
    """How many independent groups the items form, if they have repeats or clusters."""
    changed_inputs: Pairs = msgspec.field(default_factory=Pairs)
    """Pairs with one key and different questions. They are never blamed on the candidate."""
    changed_expected: Pairs = msgspec.field(default_factory=Pairs)
    """Pairs whose expected output was edited. Nor are they."""
    only_baseline: list[int] = []
    only_candidate: list[int] = []
    metrics: list[MetricChange]
    wins: Wins | None = None
    """With a judge: how often it preferred the candidate's output. That is among the `metrics` too."""
    notes: list[str]

    @classmethod
    def between(cls, old: Side, candidates: Sequence[Side], criteria: Criteria) -> list[Self]:
        """Pair each candidate's items with the baseline's, and test all their metrics as one family."""
        criteria.check_margins(old)
        criteria = msgspec.structs.replace(criteria, candidates=len(candidates))
        findings: list[Finding] = []
        comparisons = [cls._measured(Match(old, new, criteria), criteria, findings) for new in candidates]
        give_verdicts(findings, len(candidates))
        return comparisons

    @classmethod
    def _measured(cls, match: Match, criteria: Criteria, findings: list[Finding]) -> Self:
        (old, new), pairing = match.sides, match.pairing
        key = field_name(new, match.key)
        early = SequentialTest(match, criteria) if new.origin.stopped_early else None
        if early is not None:
            for position in filter(early.is_pending, range(new.summary.total)):
                match.new.task.verdicts[position] = 0
        measured, wins = [*measure_all(match, criteria.margins), *measure_figures(match, criteria)], None
        if criteria.judge is not None:
            wins, judged = measure_wins(match, criteria.judge, criteria.margins)
            measured.append(judged)
        metrics = [change for change, _ in measured]
        for change, finding in measured:
            if early is not None:
                was_run = [not early.is_pending(now) for now in change.unscored.news]
                change.unscored = Pairs(
                    *(compress(at, was_run) for at in (change.unscored.olds, change.unscored.news))
                )
                if finding is not None:
                    early.decide(change)
            elif finding is not None:
                findings.append(finding)
        return cls(
            baseline=old,
            candidate=new,
            key=key,
            ignored=match.ignored,
            paired_by=key if pairing.by == "key" else pairing.by,
            paired=len(pairing.pairs),
            total=max(old.summary.total, new.summary.total, len(pairing.pairs)),
            cluster=match.cluster,
            clusters=match.count_clusters(),
            changed_inputs=pairing.changed_inputs,
            changed_expected=pairing.changed_expected,
            only_baseline=pairing.only_baseline,
            only_candidate=pairing.only_candidate,
            metrics=metrics,
            wins=wins,
            notes=[*notes_on_runs(old, new, metrics), *notes_on_pairing(match)],
        )

    @property
    def regressions(self) -> list[MetricChange]:
        return [metric for metric in self.metrics if metric.verdict == "regressed"]

    @property
    def doubt(self) -> str | None:
        """Why the comparison cannot vouch for the candidate, if it cannot."""
        checks = [metric for metric in self.metrics if not metric.is_task]
        if all(metric.verdict == "missing" for metric in checks):
            return "the runs have no metric in common"
        if self.candidate.summary.fallbacks:
            return "a fallback answered in place of a check"
        if all(metric.verdict == "not tested" for metric in checks):
            return "no metric has verdicts or scores that can be tested"
        # What more items would not cure comes first.
        doubtful = sorted(self.metrics, key=lambda metric: metric.items_needed is not None)
        return next((metric.doubt for metric in doubtful if metric.doubt), None)

    @property
    def conclusive(self) -> bool:
        return self.doubt is None

    @property
    def verdict(self) -> OverallVerdict:
        return "regressed" if self.regressions else "passed" if self.conclusive else "inconclusive"

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """Return every figure and every pair as plain values: what `evalmesh compare --json` prints."""
        ids = {"baseline": self.baseline.origin.id, "candidate": self.candidate.origin.id}
        verdicts = {"passed": self.passed, "conclusive": self.conclusive, "regressed": bool(self.regressions)}
        fields = (
            {"verdict": self.verdict, "doubt": self.doubt} | verdicts | msgspec.structs.asdict(self) | ids
        )
        plain: dict[str, Any] = msgspec.to_builtins(fields, enc_hook=list)
        return plain


def worst_verdict(comparisons: Sequence[Comparison]) -> OverallVerdict:
    return min((each.verdict for each in comparisons), key=get_args(OverallVerdict).index)
