"""Compare parts of one run whose items are not the same, such as the traffic before and after a release."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from evalmesh.results.breakdown import summarise_parts, value_of
from evalmesh.results.changes import TASK_METRIC, Finding, Measured, MetricChange, give_verdicts, untested
from evalmesh.results.clusters import GroupedScores
from evalmesh.results.comparison import Comparison
from evalmesh.results.evidence import Unpaired
from evalmesh.results.figures import MetricSummary, Summary
from evalmesh.results.gates import missing_scores
from evalmesh.results.items import Item
from evalmesh.results.matching import Criteria, field_name, no_such_field
from evalmesh.results.metrics import counterpart
from evalmesh.results.runs import Run
from evalmesh.results.sides import Origin, Side
from evalmesh.results.statistics import ALPHA, Sample

CONVERSATION = "conversation_id"

Kind = TypeVar("Kind", bound=Comparison)


class Split(msgspec.Struct, kw_only=True):
    """Either a time, or a field with the values to compare. The first is the baseline."""

    at: datetime | None = None
    by: str | None = None
    values: Sequence[str] = ()

    def part_of(self, item: Item) -> str | None:
        if self.at is None:
            part = value_of(self.by or "")(item)
            return part if not self.values or part in self.values else None
        return None if item.created_at is None else "before" if item.created_at < self.at else "after"


class Part(Side):
    """Some of a run's items. Only their summary is kept."""

    def __init__(self, run: Run, name: str, summary: Summary) -> None:
        self.origin, self.summary = replace(Origin.of(run), id=name, name=name), summary

    def items(self) -> Iterator[Item]:
        return iter(())


def compare_parts(
    kind: type[Kind], run: Run, items: Iterable[Item], split: Split, criteria: Criteria
) -> list[Kind]:
    """Hold each later part against the first."""
    whole = Part(run, run.id, run.summary)
    criteria.margins.check_names(run.summary.metrics, TASK_METRIC)
    roles = replace(whole.origin, cluster=field_name(whole, criteria.cluster or run.cluster or CONVERSATION))
    with GroupedScores(roles) as scores:
        summaries = summarise_parts(run, items, split.part_of, scores, split.by or "")
        if criteria.cluster and not scores.has_clusters:
            raise no_such_field(whole, criteria.cluster)
        first, *others = _names(run, split, [name for name in summaries if name is not None])
        findings: list[Finding] = []
        comparisons = []
        for name in others:
            old, new = (Part(run, each, summaries[each]) for each in (first, name))
            measured = list(_measure_all(scores, old, new, criteria))
            findings += [finding for _, finding in measured if finding]
            comparison = kind(
                baseline=old,
                candidate=new,
                total=max(old.summary.total, new.summary.total),
                cluster=roles.cluster if scores.has_clusters else None,
                metrics=[change for change, _ in measured],
                notes=list(_notes(run, split, summaries.get(None))),
            )
            comparisons.append(comparison)
    give_verdicts(findings, len(others))
    return comparisons


def _names(run: Run, split: Split, found: list[str]) -> Sequence[str]:
    if split.at is not None:
        if not found:
            raise ValueError(
                f"Run {run.id} has no items with a time in that period. Only a live run's have one."
            )
        for name in {"before", "after"} - set(found):
            raise ValueError(
                f"Run {run.id} has no items {name} {split.at.astimezone():%Y-%m-%d %H:%M:%S %Z}."
            )
        return "before", "after"
    for name in set(split.values) - set(found):
        raise ValueError(f"No item of run {run.id} has {split.by} = {name!r}.")
    if len(names := list(dict.fromkeys(split.values or found))) < 2:
        fields = f" The items have: {', '.join(run.summary.fields)}." * (not found)
        raise ValueError(
            f"It takes two values of {split.by!r} to compare, and there are {len(names)}.{fields}"
        )
    return names


def _measure_all(scores: GroupedScores, old: Part, new: Part, criteria: Criteria) -> Iterator[Measured]:
    parts = old.origin.id, new.origin.id
    if old.summary.task_errors or new.summary.task_errors:
        change = MetricChange.of(None, criteria.margins)
        change.measure = "pass rate"
        before, after = (scores.sample("passed", None, part) for part in parts)
        yield change, _finding(change, Unpaired(before, after, True), 0, 0, (0, 1))
    for was in old.summary.metrics:
        change, now = MetricChange.of(was, criteria.margins), counterpart(new.summary, was)
        if now is None or (was.scored and not now.scored):
            if was.scored:
                yield untested(change, f"the candidate lacks {was.name}", "missing")
            continue
        if not was.measured and not now.measured:
            change.measure = "pass rate"
        column = "passed" if change.measure == "pass rate" else "value"
        before, after = (scores.sample(column, was, part) for part in parts)
        is_rate = column == "passed" or all(scores.is_binary(was, part) for part in parts)
        lost_before, lost_now = missing_scores(was, old.summary), missing_scores(now, new.summary)
        finding = None
        if before.count and after.count and (column == "passed" or was.evaluation not in old.origin.unranked):
            ends = (0.0, 1.0) if is_rate else _range(was, now)
            lost = max(0, lost_before - old.summary.task_errors), lost_now + _newly_skipped(was, now)
            finding = _finding(change, Unpaired(before, after, is_rate), *lost, ends)
        if lost_before > was.scored or lost_now > now.scored:
            yield untested(change, f"{was.name} has no score on most of the items")
        else:
            yield change, finding


def _finding(
    change: MetricChange, seen: Unpaired, lost_before: int, lost_now: int, ends: tuple[float, float]
) -> Finding:
    change.scored = int(seen.before.count), int(seen.after.count)
    change.baseline, change.candidate, change.change = seen.before.mean, seen.after.mean, seen.change
    worst, best = ends[:: change.direction]
    before = seen.before + Sample.independent(1, best, best * best) * lost_before
    after = seen.after + Sample.independent(1, worst, worst * worst) * lost_now
    return Finding(change, seen, Unpaired(before, after, seen.is_rate), sum(change.scored))


def _newly_skipped(was: MetricSummary, now: MetricSummary) -> int:
    """Count the skips beyond the baseline's share, if there are more than chance would give."""
    before, after = (Sample.independent(each.total, each.skipped, each.skipped) for each in (was, now))
    skips = Unpaired(before, after, is_rate=True)
    return round(skips.change * now.total) if skips.change > 0 and skips.test()[1] < ALPHA else 0


def _range(*metrics: MetricSummary) -> tuple[float, float]:
    ends = [0.0, *(end for each in metrics for bin in each.histogram for end in (bin.low, bin.high))]
    return min(ends), max(ends)


def _notes(run: Run, split: Split, unassigned: Summary | None) -> Iterator[str]:
    yield "The two sides have different items, so a change in what was asked can look like one in quality."
    if unassigned is not None and not split.values:
        yield f"{unassigned.total:,} items have no {split.by or 'time'}, and are on neither side."
    if run.summary.figures:
        yield "The figures of a whole run, such as macro F1, are compared only between paired runs."
    yield from run.notes_on_edits()
