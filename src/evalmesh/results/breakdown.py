"""Summaries of parts of a run, such as one for each value of a field."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from evalmesh.results.clusters import GroupedScores
from evalmesh.results.figures import MetricSummary, Summary
from evalmesh.results.identity import as_text
from evalmesh.results.items import Item, in_batches
from evalmesh.results.runs import Run, RunStatus
from evalmesh.results.summary import summarise
from evalmesh.results.tally import MetricTally, Tally

MAX_GROUPS = 1000

PartOf = Callable[[Item], str | None]

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")


class Parts(dict[str | None, Tally]):
    """A tally for each part of a run, made when it is first asked for. `key` is what an error calls them.

    Each part has all these `metrics`, under the same names, even if it has no score for some.
    """

    def __init__(self, run: Run, key: str, metrics: Sequence[MetricSummary] = ()) -> None:
        self._run, self._key, self._metrics = run, key, metrics

    def __missing__(self, part: str | None) -> Tally:
        if len(self) == MAX_GROUPS:
            raise ValueError(f"{self._key!r} has more than {MAX_GROUPS:,} values, too many to group by.")
        metrics = [MetricTally(each.evaluation, each.metric) for each in self._metrics]
        return self.setdefault(part, Tally(metrics=metrics, fields=self._run.summary.fields))

    def summaries(self, scores: GroupedScores | None) -> dict[str | None, Summary]:
        summaries = {part: summarise(tally, self._run.evaluations) for part, tally in self.items()}
        if scores is not None:
            for part, summary in summaries.items():
                scores.revise(summary, part)
        return summaries


def needs_grouping(run: Run) -> bool:
    """Say whether some of the run's items may be repeats, or share a cluster."""
    if run.status is RunStatus.LIVE:
        return not {run.cluster, run.key}.isdisjoint(run.summary.fields)
    return run.grouped or run.cluster is not None


def summarise_parts(
    run: Run, items: Iterable[Item], part_of: PartOf, scores: GroupedScores, key: str
) -> dict[str | None, Summary]:
    """Return the parts in the order in which they first occur."""
    parts = Parts(run, key)
    for batch in in_batches(items):
        divided: dict[str | None, list[Item]] = defaultdict(list)
        for item in batch:
            divided[part_of(item)].append(item)
        for part, members in divided.items():
            parts[part].add(members)
            scores.add_items(members, part)
    return parts.summaries(scores)


def in_natural_order(run: Run, key: str, groups: dict[str | None, Summary]) -> dict[str | None, Summary]:
    """Raises `ValueError` if no item has the key, which is then probably misspelled."""
    if groups.keys() <= {None}:
        raise ValueError(f"No item has {key!r}. They have: {', '.join(run.summary.fields)}.")
    return {group: groups[group] for group in sorted(groups, key=_natural)}


def value_of(key: str) -> PartOf:
    """Return a function that names an item's group. Breakdowns, filters and charts all go by it."""

    def value(item: Item) -> str | None:
        found = item.field(key)
        found = item.expected_outputs.get(key) if found is None else found
        return None if found is None else as_text(found)

    return value


def _natural(group: str | None) -> tuple[int, float, list[str], str]:
    """Numbers by size, then texts, in which `v2` comes before `v10`, and then the items with no value."""
    if group is None:
        return 2, 0, [], ""
    if _NUMBER.fullmatch(group):
        return 0, float(group), [], group
    return 1, 0, [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", group)], group
