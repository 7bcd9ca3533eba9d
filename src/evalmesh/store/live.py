"""Adding records to a live run, and pruning it. The caller holds the lock of the run's row."""

import math
import os
from collections.abc import Sequence

from msgspec.structs import replace

from evalmesh.core.outcome import ERROR, FALLBACK, PENDING, SKIPPED, Outcome, status_of
from evalmesh.results.identity import field_digest
from evalmesh.results.items import Item
from evalmesh.results.metrics import item_status
from evalmesh.results.runs import Run, RunStatus, Step, now
from evalmesh.store import periods, rows
from evalmesh.store.base import StoreError
from evalmesh.store.database import Connection, among, as_column, at_positions, parts_of
from evalmesh.store.metrics import MetricNumbers
from evalmesh.store.types import SPAN_COUNT

CLUSTER = "conversation_id"
MAX_RECORD_ID = 500
_RANKS = {ERROR: 1, FALLBACK: 2, SKIPPED: 3}
_PRUNED_AT_ONCE = 5000


def new_run(name: str) -> Run:
    id = os.urandom(6).hex()
    return Run(id=id, name=name, total=0, evaluations=[], status=RunStatus.LIVE, cluster=CLUSTER)


def check_records(items: Sequence[Item]) -> None:
    for item in items:
        if not item.record_id or len(item.record_id) > MAX_RECORD_ID:
            raise StoreError(
                f"An item of a live run needs a record_id of at most {MAX_RECORD_ID} characters."
            )
        if item.created_at is None or item.created_at.tzinfo is None or item.created_at.timestamp() < 0:
            raise StoreError("An item of a live run needs a created_at with a time zone, from 1970 on.")


def with_steps(known: Sequence[Step], given: Sequence[Step], items: Sequence[Item]) -> list[Step]:
    """Return a run's evaluations, with those that are new or have changed."""
    steps = {step.name: step for step in known}
    for step in given:
        if (earlier := steps.setdefault(step.name, step).fingerprint) != step.fingerprint:
            steps[step.name] = replace(step, changed_at=now() if earlier else None)
    # A worker that lacks an evaluation cannot describe it, and yet its errors must be in the summary.
    for name in sorted({each.eval_name for item in items for each in item.outcomes} - steps.keys()):
        steps[name] = Step(name, "")
    return list(steps.values())


def add_records(connection: Connection, run: int, steps: Sequence[Step], given: Sequence[Item]) -> None:
    """Raises `NotJson` if an item needs repair."""
    numbers, wanted = MetricNumbers(connection, run), {step.name for step in steps}
    ids = [as_column(item.record_id or "") for item in given]
    records, changed = _saved_already(connection, numbers, ids), dict[str, Item]()
    first = position = connection.value("SELECT next_position FROM evalmesh_runs WHERE number = ?", run)
    for record_id, part in zip(ids, given, strict=True):
        if (item := records.get(record_id)) is None:
            item = records[record_id] = replace(part, position=position)
            position += 1
        elif _span_count(part) > _span_count(item):
            item = records[record_id] = replace(part, position=item.position, created_at=item.created_at)
        elif _span_count(part) == _span_count(item) and (better := _better(item.outcomes, part.outcomes)):
            kept = [each for each in item.outcomes if each.eval_name not in better]
            item.outcomes = kept + [each for each in part.outcomes if each.eval_name in better]
        else:
            continue
        item.status = item_status(item) if wanted <= {each.eval_name for each in item.outcomes} else PENDING
        item.key_digest, item.cluster_digest = (field_digest(item, name) for name in ("id", CLUSTER))
        changed[record_id] = item
    if replaced := [item for item in changed.values() if item.position < first]:
        rows.delete_items(connection, numbers, [item.position for item in replaced])
    saved = rows.insert_items(connection, numbers, list(changed.values()))
    periods.add(connection, run, [item for item in saved if item.position >= first])
    periods.recount(connection, run, [item.created_at.timestamp() for item in replaced if item.created_at])
    connection.execute("UPDATE evalmesh_runs SET next_position = ? WHERE number = ?", position, run)


def delete_oldest(connection: Connection, run: int, before: float) -> int:
    """Delete some of the items before this time, few enough that writers do not wait long."""
    older = f"FROM evalmesh_items WHERE run = {run} AND created < ?"
    last = connection.value(
        f"SELECT created {older} ORDER BY created LIMIT 1 OFFSET {_PRUNED_AT_ONCE}", before
    )
    before = before if last is None else math.nextafter(last, math.inf)
    if positions := [position for (position,) in connection.execute(f"SELECT position {older}", before)]:
        metrics = among("metric", MetricNumbers(connection, run).values())
        outcomes = f"FROM evalmesh_outcomes WHERE run = {run} AND {metrics}"
        for source in ("source = ''", "source > ''"):  # Apart, so that each is a range of the key.
            connection.execute(f"DELETE {outcomes} AND {source} AND {at_positions(positions)}")
        connection.execute(f"DELETE {older}", before)
        periods.forget(connection, run, before)
    return len(positions)


def _saved_already(connection: Connection, numbers: MetricNumbers, ids: Sequence[str]) -> dict[str, Item]:
    saved: dict[str, Item] = {}
    for marks, part in parts_of(ids):
        if found := connection.execute(
            f"SELECT position, record_id FROM evalmesh_items WHERE run = ? AND record_id IN ({marks})",
            numbers.run,
            *part,
        ):
            positions, names = zip(*found, strict=True)
            saved.update(zip(names, rows.read_items(connection, numbers, positions), strict=True))
    return saved


def _span_count(item: Item) -> int:
    return count if isinstance(count := item.metadata.get(SPAN_COUNT), int) else 0


def _better(saved: Sequence[Outcome], given: Sequence[Outcome]) -> set[str]:
    """Name the evaluations with a better answer. A score beats a skip, a fallback's, and an error."""

    def ranks(outcomes: Sequence[Outcome]) -> dict[str, int]:
        found = [(_RANKS.get(status_of(each), 4), each.eval_name) for each in outcomes]
        return {name: rank for rank, name in sorted(found, reverse=True)}  # Each one's worst.

    earlier = ranks(saved)
    return {name for name, rank in ranks(given).items() if rank > earlier.get(name, 0)}
