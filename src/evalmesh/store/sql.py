"""Runs, on SQLite or PostgreSQL."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from evalmesh.core.plain import NotJson
from evalmesh.results.figures import Summary
from evalmesh.results.items import Item
from evalmesh.results.labels import Label
from evalmesh.results.runs import Lease, Run, RunStatus, Step
from evalmesh.results.scores import ScoreTable
from evalmesh.results.tally import Tally
from evalmesh.store import breakdown, live, periods, queries, rows, scores, search, series, summaries
from evalmesh.store import labels as label_rows
from evalmesh.store import verdicts as verdict_rows
from evalmesh.store.base import PAGE, BadQuery, NotFound, RunBusy, StoreError
from evalmesh.store.database import (
    Connection,
    Database,
    Sql,
    all_of,
    among,
    as_column,
    at_positions,
    between,
    equal_to,
    in_range,
)
from evalmesh.store.datasets import SqlDatasets, check_name
from evalmesh.store.leases import LEASE_SECONDS, holder_is_gone
from evalmesh.store.metrics import TASK, MetricNumbers
from evalmesh.store.types import Group, ItemPage, ItemQuery, Period, RunQuery, Window
from evalmesh.store.values import as_json, repaired

_FILTERS = ("name", "suite", "project_id", "application_id", "dataset_id")
_OUTCOMES_AT_ONCE = 60_000
_REBUILD_SHARE = 0.05
"""The most of its time that a writer spends on rebuilding tallies."""
_GROWN = [4**power for power in range(6, 16)]
"""Sizes at which a run is analysed. PostgreSQL plans for one that it has not seen as if it had one item."""


class _RunRow(NamedTuple):
    number: int
    id: str
    updated: float
    lease: str
    document: str
    summary: str | None


_SELECT = f"SELECT {', '.join(_RunRow._fields)} FROM evalmesh_runs"


class SqlStore(SqlDatasets):
    def __init__(self, database: Database) -> None:
        self.database, self.location = database, database.location
        self._next_rebuild = 0.0

    def close(self) -> None:
        self.database.close()

    def claim_run(self, run: Run, lease: Lease, replacing: str | None = None) -> Run:
        if run.status is RunStatus.LIVE:
            raise StoreError(f"{run.name} is a live run, which cannot be resumed or rescored.")
        with self.database.transaction(write=True) as connection:
            connection.lock_store()
            if (row := _find(connection, run.id, lock=True)) is None:
                _insert(connection, run, lease=as_json(lease), tally=as_json(Tally()))
            else:
                stored = _run(row)
                if stored.status is RunStatus.LIVE:
                    raise StoreError(f"{stored.name} is a live run, which cannot be resumed or rescored.")
                if stored.lease is not None and stored.lease.token not in (lease.token, replacing):
                    raise _busy(row)
                running = replace(stored, status=RunStatus.RUNNING, error=None)
                _update(connection, row, lease=as_json(lease), **_description(running))
        return self._summarised(run.id)

    def update_run(self, run: Run, token: str, drop: Sequence[str] = ()) -> Run:
        with self.database.transaction(write=True) as connection:
            row = _held(connection, run.id, token)
            if drop:
                _drop(connection, row.number, drop)
            data = series.series_of(connection, row.number, run)
            _update(connection, row, summary=None, series=data, **_description(run))
        return self._summarised(run.id)

    def save_items(self, run_id: str, token: str, items: list[Item]) -> None:
        latest = {item.position: item for item in items}
        ordered = [latest[position] for position in sorted(latest)]
        try:
            is_tallied = self._save(run_id, token, ordered)
        except NotJson:
            is_tallied = self._save(run_id, token, list(map(repaired, ordered)))
        # Otherwise every reader would count the whole run again, for as long as it lasts.
        if not is_tallied and (began := time.monotonic()) >= self._next_rebuild:
            self._summarised(run_id)
            self._next_rebuild = began + (time.monotonic() - began) / _REBUILD_SHARE

    def add_records(self, name: str, evaluations: list[Step], items: list[Item]) -> None:
        live.check_records(items)
        try:
            self._add(name, evaluations, items)
        except NotJson:
            self._add(name, evaluations, list(map(repaired, items)))

    def periods(self, run_id: str, window: Window) -> list[Period]:
        since = 0 if window.since is None else window.since.timestamp()
        until = periods.ALL_TIME if window.until is None else window.until.timestamp()
        with self.database.transaction() as connection:
            number = _live(_get(connection, run_id)).number
            found = periods.read(connection, number, since, until, window.period or periods.ALL_TIME)
        return [Period(datetime.fromtimestamp(start, UTC), tally) for start, tally in found.items()]

    def delete_oldest(self, run_id: str, before: datetime) -> int:
        with self.database.transaction(write=True) as connection:
            row = _live(_get(connection, run_id, lock=True))
            _update(connection, row)
            return live.delete_oldest(connection, row.number, before.timestamp())

    def ping(self) -> None:
        with self.database.transaction() as connection:
            connection.execute("SELECT 1 FROM evalmesh_runs LIMIT 1")

    def runs(self, query: RunQuery) -> list[Run]:
        live_first = "" if query.name is None else "next_position IS NULL, "
        with self.database.transaction() as connection:
            condition, values = _run_condition(connection, query)
            found = connection.execute(
                f"{_SELECT} WHERE {condition} "
                f"ORDER BY {live_first}number DESC LIMIT {query.limit:d} OFFSET {query.offset:d}",
                *values,
            )
        runs = []
        for row in map(_RunRow._make, found):
            summary = summaries.cached(row.summary, Summary)
            with suppress(NotFound):  # It was deleted meanwhile.
                runs.append(
                    self._summarised(row.id) if summary is None else replace(_run(row), summary=summary)
                )
        return runs

    def delete_run(self, run_id: str) -> None:
        with self.database.transaction(write=True) as connection:
            if row := _find(connection, run_id, lock=True):
                if _run(row).lease is not None:
                    raise _busy(row)
                for table in ("outcomes", "metrics", "items", "periods"):
                    connection.execute(f"DELETE FROM evalmesh_{table} WHERE run = ?", row.number)
                connection.execute("DELETE FROM evalmesh_runs WHERE number = ?", row.number)

    def items(self, run_id: str, query: ItemQuery) -> ItemPage:
        with self.database.transaction() as connection:
            row = _get(connection, run_id)
            return queries.item_page(connection, row.number, _summary_for(connection, row, query), query)

    def positions(self, run_id: str, query: ItemQuery) -> list[int]:
        with self.database.transaction() as connection:
            return _matches(connection, run_id, query).page()

    def groups(self, run: Run, query: ItemQuery, by: str | None) -> list[Group]:
        with self.database.transaction() as connection:
            matches = _matches(connection, run.id, query.unsorted())
            size = max(PAGE, _OUTCOMES_AT_ONCE // max(len(matches.numbers), 3))
            try:
                found = breakdown.summarise(connection, matches.numbers, run, matches.pages(size), by)
            except ValueError as error:
                raise BadQuery(str(error)) from None
        return [Group(*each) for each in found.items()]

    def score_table(self, run_id: str, start: int = 0, stop: int | None = None) -> ScoreTable:
        with self.database.transaction() as connection:
            return scores.score_table(connection, _get(connection, run_id).number, in_range(start, stop))

    def save_labels(self, run_id: str, labels: list[Label]) -> None:
        with self.database.transaction(write=True) as connection:
            label_rows.save(connection, _get(connection, run_id, lock=True).number, labels)

    def labels(self, run_id: str) -> list[Label]:
        with self.database.transaction() as connection:
            return label_rows.read(connection, _get(connection, run_id).number)

    def save_verdicts(self, verdicts: Mapping[str, str], seconds: float) -> None:
        with self.database.transaction(write=True) as connection:
            verdict_rows.save(connection, verdicts, seconds)

    def verdicts(self, digests: Sequence[str]) -> dict[str, str]:
        with self.database.transaction() as connection:
            return verdict_rows.read(connection, digests)

    def _add(self, name: str, evaluations: list[Step], items: list[Item]) -> None:
        with self.database.transaction(write=True) as connection:
            if (row := _find_live(connection, name)) is None:
                connection.lock_store()
                if _find_live(connection, name) is None:  # Another process may have got here first.
                    new = live.new_run(name)
                    _insert(
                        connection, new, lease=as_json(Lease(os.urandom(8).hex(), "", 0)), next_position=0
                    )
                row = _find_live(connection, name)
                assert row is not None
            run = _run(row)
            run.evaluations = live.with_steps(run.evaluations, evaluations, items)
            live.add_records(connection, row.number, evaluations, items)
            _update(connection, row, **_description(run))

    def _save(self, run_id: str, token: str, items: list[Item]) -> bool:
        """Return False if the run is left with no tally."""
        with self.database.transaction(write=True) as connection:
            row = _held(connection, run_id, token)
            if not items:
                _update(connection, row)
                return True
            numbers = MetricNumbers(connection, row.number)
            positions = {item.position for item in items}
            these = f"run = {row.number} AND {at_positions(positions)}"
            earlier = connection.execute(f"SELECT position, status FROM evalmesh_items WHERE {these}")
            if earlier:
                rows.delete_items(connection, numbers, [position for position, _ in earlier])
            saved = rows.insert_items(connection, numbers, items)
            if not positions.isdisjoint(_GROWN):
                connection.analyse()
            is_addition = all(status == "pending" for _, status in earlier)
            tally = summaries.with_items(_tally(connection, row), saved) if is_addition else None
            _update(connection, row, tally=tally, summary=None)
            return tally is not None

    def _summarised(self, run_id: str) -> Run:
        """Read a run. Its summary is worked out under no lock, and cached unless the run has moved on."""
        with self.database.transaction() as connection:
            row = _get(connection, run_id)
            run, earlier = _run(row), _tally(connection, row)
            if (summary := summaries.cached(row.summary, Summary)) is not None:
                return replace(run, summary=summary)
            tally, run.summary = summaries.compute(connection, row.number, run, earlier)
        if run.status is RunStatus.LIVE:
            run.total = run.summary.total
        elif run.lease is None or earlier is None:
            # The store may be read-only.
            with suppress(StoreError), self.database.transaction(write=True) as connection:
                connection.execute(
                    "UPDATE evalmesh_runs SET tally = ?, summary = ? WHERE id = ? AND updated = ?",
                    *(tally, as_json(run.summary), row.id, row.updated),
                )
        return run


def _summary_for(connection: Connection, row: _RunRow, query: ItemQuery) -> Summary | None:
    """Return the cached summary. If there is none, it is worked out only for a query that names a metric."""
    summary = summaries.cached(row.summary, Summary)
    if summary is None and (query.metric is not None or query.scores):
        _, summary = summaries.compute(connection, row.number, _run(row), _tally(connection, row))
    return summary


def _matches(connection: Connection, run_id: str, query: ItemQuery) -> queries.Matches:
    row = _get(connection, run_id)
    return queries.Matches(connection, row.number, _summary_for(connection, row, query) or Summary(), query)


def _run_condition(connection: Connection, query: RunQuery) -> Sql:
    conditions = [equal_to(**{name: getattr(query, name) for name in _FILTERS})]
    conditions += between("created", query.since, query.until)
    if prefix := as_column(query.id_prefix or ""):
        conditions.append((f"substr(id, 1, {len(prefix)}) = ?", [prefix]))
    if query.text:
        conditions.append(search.contains(connection, "name", as_column(query.text)))
    if query.same_data_as is not None:
        own = "(SELECT series FROM evalmesh_runs WHERE number = ?)"
        conditions.append((f"series = {own}", [_get(connection, query.same_data_as).number]))
    text, values = all_of(conditions)
    if query.ends_trend:
        newest = f"SELECT max(number) FROM evalmesh_runs WHERE {text} GROUP BY series HAVING count(*) > 1"
        return f"number IN ({newest})", values
    return text, values


def _drop(connection: Connection, run: int, evaluations: Sequence[str]) -> None:
    numbers = MetricNumbers(connection, run)
    dropped = [number for evaluation in evaluations for number in numbers.of(evaluation)]
    tasks = [number for (_, metric), number in numbers.items() if metric == TASK]
    outcomes = f"FROM evalmesh_outcomes WHERE run = {run}"
    connection.execute(f"DELETE {outcomes} AND {among('metric', dropped)} AND source = ''")
    connection.execute(
        f"DELETE FROM evalmesh_metrics WHERE run = {run} AND {among('number', dropped)} "
        f"AND NOT EXISTS (SELECT 1 {outcomes} AND metric = number)"  # People's labels keep theirs.
    )
    task_status = f"SELECT status {outcomes} AND source = '' AND position = evalmesh_items.position"
    has_output = "".join(
        f" AND coalesce(({task_status} AND metric = {each}), 'measured') = 'measured'" for each in tasks
    )
    connection.execute(f"UPDATE evalmesh_items SET status = 'pending' WHERE run = {run}{has_output}")
    connection.execute(f"UPDATE evalmesh_runs SET tally = NULL WHERE number = {run}")


def _find(connection: Connection, run_id: str, lock: bool = False) -> _RunRow | None:
    found = connection.execute(f"{_SELECT} WHERE id = ? {connection.for_update * lock}", as_column(run_id))
    return _RunRow(*found[0]) if found else None


def _find_live(connection: Connection, name: str) -> _RunRow | None:
    found = connection.execute(
        f"{_SELECT} WHERE name = ? AND next_position IS NOT NULL {connection.for_update}", as_column(name)
    )
    return _RunRow(*found[0]) if found else None


def _live(row: _RunRow) -> _RunRow:
    if (run := _run(row)).status is not RunStatus.LIVE:
        raise StoreError(f"{run.name} is not a live run, so its items have no times to choose by.")
    return row


def _get(connection: Connection, run_id: str, lock: bool = False) -> _RunRow:
    if (row := _find(connection, run_id, lock)) is None:
        raise NotFound(f"There is no run with the id {run_id!r}.")
    return row


def _held(connection: Connection, run_id: str, token: str) -> _RunRow:
    row = _get(connection, run_id, lock=True)
    if _lease(row).token != token:
        raise _busy(row)
    return row


def _busy(row: _RunRow) -> StoreError:
    lease = _lease(row)
    return RunBusy(
        f"Run {row.id} is in use by process {lease.pid} on {lease.host.partition('/')[0]}. "
        f"If that process has ended, the run is free within {LEASE_SECONDS:g} seconds."
    )


def _insert(connection: Connection, run: Run, **values: object) -> None:
    number = connection.value("SELECT coalesce(max(number), 0) + 1 FROM evalmesh_runs")
    values |= _description(run) | {"number": number, "id": as_column(run.id), "updated": time.time()}
    values["series"] = series.series_of(connection, number, run)
    connection.insert("evalmesh_runs", ", ".join(values), list(values.values()))


def _update(connection: Connection, row: _RunRow, **values: object) -> None:
    values["updated"] = max(time.time(), row.updated + 1e-5)  # It must change, however coarse the clock.
    columns = ", ".join(f"{column} = ?" for column in values)
    connection.execute(f"UPDATE evalmesh_runs SET {columns} WHERE number = ?", *values.values(), row.number)


def _description(run: Run) -> dict[str, object]:
    check_name(run.name)
    columns = {name: (value := getattr(run, name)) and as_column(value) for name in _FILTERS}
    document = as_json(replace(run, lease=None, summary=Summary()))
    return {"document": document, "created": run.created_at.timestamp(), **columns}


def _run(row: _RunRow) -> Run:
    """Return the run without its summary."""
    run, lease = msgspec.json.decode(row.document, type=Run), _lease(row)
    run.updated_at = datetime.fromtimestamp(row.updated, UTC)
    if run.status is RunStatus.RUNNING:
        if time.time() > row.updated + LEASE_SECONDS or holder_is_gone(lease):
            run.status = RunStatus.INTERRUPTED
        else:
            run.lease = lease
    return run


def _lease(row: _RunRow) -> Lease:
    return msgspec.json.decode(row.lease, type=Lease)


def _tally(connection: Connection, row: _RunRow) -> str | None:
    tally: str | None = connection.value("SELECT tally FROM evalmesh_runs WHERE number = ?", row.number)
    return tally
