"""Summaries of the items that match a query. They tally columns, which costs far less than whole items."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import nullcontext

from evalmesh.core.outcome import ERROR, Outcome, Status
from evalmesh.results.breakdown import Parts, needs_grouping, value_of
from evalmesh.results.clusters import GroupedScores
from evalmesh.results.figures import Summary
from evalmesh.results.items import Item
from evalmesh.results.roles import roles_of
from evalmesh.results.runs import Run
from evalmesh.results.spread import add_counts
from evalmesh.store import rows
from evalmesh.store.database import Connection, Row, at_positions
from evalmesh.store.metrics import TASK, MetricNumbers
from evalmesh.store.scores import score_table

_Part = str | None


def summarise(
    connection: Connection, numbers: MetricNumbers, run: Run, pages: Iterable[list[int]], by: str | None
) -> dict[_Part, Summary]:
    """Return a summary for each value of `by` among the items at these positions, or one under None."""
    parts = Parts(run, by or "", run.summary.metrics)
    with GroupedScores(roles_of(run)) if needs_grouping(run) else nullcontext() as scores:
        for positions in pages:
            part_at: dict[int, _Part] = {}
            for (part, status), members in _divide(connection, numbers.run, positions, by).items():
                add_counts(parts[part].statuses, {Status(status): len(members)})
                part_at |= dict.fromkeys(members, part)
                if scores is not None:
                    scores.add(score_table(connection, numbers.run, at_positions(members)), part)
            _add_plain(connection, numbers, parts, part_at)
            _add_detailed(connection, numbers, parts, part_at)
        return parts.summaries(scores)


def _divide(
    connection: Connection, run: int, positions: list[int], by: str | None
) -> dict[tuple[_Part, str], list[int]]:
    """Return the positions of each part's items, by their status."""
    members: dict[tuple[_Part, str], list[int]] = defaultdict(list)
    if by is None:
        statuses = f"SELECT position, status FROM evalmesh_items WHERE run = ? AND {at_positions(positions)}"
        for position, status in connection.execute(statuses, run):
            members[None, status].append(position)
    else:
        part_of = value_of(by)
        for item in rows.read_fields(connection, run, positions):
            members[part_of(item), item.status].append(item.position)
    return members


def _add_plain(
    connection: Connection, numbers: MetricNumbers, parts: Parts, part_at: Mapping[int, _Part]
) -> None:
    """Count in the outcomes that are only a verdict, a value and a time."""
    these = f"run = {numbers.run} AND source = '' AND {at_positions(part_at)} AND {rows.IS_PLAIN}"
    for (evaluation, metric), number in numbers.items():
        alike: dict[tuple[_Part, str], list[Row]] = defaultdict(list)
        for row in connection.execute(
            f"SELECT position, status, value, latency_ms FROM evalmesh_outcomes WHERE {these} AND metric = ?",
            number,
        ):
            alike[part_at[row[0]], row[1]].append(row)
        for (part, status), found in alike.items():
            _, _, values, latencies = zip(*found, strict=True)
            if metric == TASK:
                parts[part].task_latency.add(latencies)
            else:
                [tally] = parts[part].of_metrics([(evaluation, metric)])
                tally.add(Status(status), values, latencies)


def _add_detailed(
    connection: Connection, numbers: MetricNumbers, parts: Parts, part_at: Mapping[int, _Part]
) -> None:
    """Count in the other outcomes. An item is read whole only if it has an error or a fallback's answer."""
    tasks: dict[_Part, list[Outcome]] = defaultdict(list)
    outcomes: dict[_Part, list[Outcome]] = defaultdict(list)
    positions = set()
    for position, is_task, each in rows.read_outcomes(connection, numbers, part_at, f"NOT {rows.IS_PLAIN}"):
        (tasks if is_task else outcomes)[part_at[position]].append(each)
        if each.status is ERROR or each.degraded:
            positions.add(position)
    unscored: dict[_Part, list[Item]] = defaultdict(list)
    for item in rows.read_items(connection, numbers, sorted(positions)):
        unscored[part_at[item.position]].append(item)
    for part in {*tasks, *outcomes}:
        parts[part].add_tasks(tasks[part])
        parts[part].add_outcomes(outcomes[part])
        parts[part].add_unscored(unscored[part])
