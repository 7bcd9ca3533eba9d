"""Filtering, sorting and paging a run's items."""

import math
from collections.abc import Iterator
from itertools import islice

from evalmesh.core.outcome import ERROR, FAILED, FALLBACK, MEASURED, PASSED, PENDING, SKIPPED, Status
from evalmesh.results.figures import MetricSummary, Summary
from evalmesh.store import search
from evalmesh.store.base import PAGE, NotFound, StoreError
from evalmesh.store.database import Connection, Sql, all_of, among, at_positions, between, in_range
from evalmesh.store.metrics import MetricNumbers
from evalmesh.store.rows import read_fields, read_items
from evalmesh.store.types import ItemPage, ItemQuery, ScoreFilter

_ALL = 2**62


def item_page(connection: Connection, run: int, summary: Summary | None, query: ItemQuery) -> ItemPage:
    """`summary` is needed if the query names a metric, and otherwise saves counting."""
    matches = Matches(connection, run, summary or Summary(), query)
    total = None if summary is None else _known_total(summary, matches.filters, query)
    # Knowing how many match lets the search stop at the last of them.
    limit = query.limit if total is None else max(0, min(query.limit, total - query.offset))
    items = read_items(connection, matches.numbers, matches.page(query.offset, limit) if limit else [])
    if not query.count:
        return ItemPage(items, None)
    if total is None and len(items) < query.limit and (items or not query.offset):
        total = query.offset + len(items)
    return ItemPage(items, matches.count() if total is None else total)


class Matches:
    """The positions of the items that match a query. SQL finds candidates, and Python checks their fields."""

    def __init__(self, connection: Connection, run: int, summary: Summary, query: ItemQuery) -> None:
        self._connection, self._summary, self._query = connection, summary, query
        self.numbers, self.filters = MetricNumbers(connection, run), _score_filters(summary, query)
        self._start, self._stop = self._bounds()

    def page(self, offset: int = 0, limit: int = _ALL) -> list[int]:
        if not self._query.fields:
            return self._candidates(offset, limit)
        return list(islice(self._checked(offset + limit + 50), offset, offset + limit))

    def count(self) -> int:
        return len(self.page()) if self._query.fields else self._count(self._source(self.filters))

    def pages(self, size: int) -> Iterator[list[int]]:
        """Yield them all, which uses them up. The query must be sorted by position."""
        while candidates := self._candidates(0, size):
            self._start = candidates[-1] + 1
            yield self._with_fields(candidates) if self._query.fields else candidates

    def _checked(self, size: int) -> Iterator[int]:
        offset = 0
        while True:
            candidates = self._candidates(offset, size)
            for start in range(0, len(candidates), PAGE):
                yield from self._with_fields(candidates[start : start + PAGE])
            if len(candidates) < size:
                return
            offset, size = offset + size, 8 * size

    def _with_fields(self, positions: list[int]) -> list[int]:
        items = read_fields(self._connection, self.numbers.run, positions)
        found = {item.position for item in filter(search.has_fields(self._query.fields), items)}
        return [each for each in positions if each in found]

    def _candidates(self, offset: int, limit: int) -> list[int]:
        found: list[int] = []
        for (source, values), order in self._in_order():
            part = f"ORDER BY {order} LIMIT {limit - len(found):d} OFFSET {offset:d}"
            rows = self._connection.execute(f"SELECT position FROM {source} {part}", *values)
            found += [position for (position,) in rows]
            if len(found) == limit:
                break
            if offset and self._query.sort == "value":
                offset = 0 if rows else offset - self._count((source, values))
        return found

    def _in_order(self) -> Iterator[tuple[Sql, str]]:
        """Yield the stretches that the list is made of, each with its order."""
        query = self._query
        direction = "DESC" if query.descending else "ASC"
        if query.sort == "position":
            yield self._source(self.filters), f"position {direction}"
        elif query.sort == "duration":
            yield self._among_items(self.filters), f"duration_ms {direction}, position"
        else:
            valued = ScoreFilter(query.metric or "", min_value=-math.inf)
            yield self._source([valued, *self.filters]), f"value {direction}, position"
            source, values = self._among_items(self.filters)
            has_value, bounds = self._has(valued, "i")
            yield (f"{source} AND NOT {has_value}", [*values, *bounds]), "position"

    def _count(self, source: Sql) -> int:
        return int(self._connection.value(f"SELECT count(*) FROM {source[0]}", *source[1]))

    def _source(self, filters: list[ScoreFilter]) -> Sql:
        """What follows FROM. Scores are the smaller rows, so the first filter's lead if there is one."""
        if not filters:
            return self._among_items([])
        scores, bounds = self._scores(filters[0], self._range)
        conditions = [self._has(each, "s") for each in filters[1:]]
        if on_item := self._item_conditions():
            text, values = all_of(on_item)
            # PostgreSQL would turn EXISTS into a join, and may then scan all the items for each score.
            item = f"FROM evalmesh_items i WHERE run = {self.numbers.run} AND position = s.position"
            conditions.append((f"(SELECT 1 {item} AND {text}) = 1", values))
        text, values = all_of(conditions)
        return f"({scores}) s WHERE {text}", [*bounds, *values]

    def _among_items(self, filters: list[ScoreFilter]) -> Sql:
        text, values = all_of([*(self._has(each, "i") for each in filters), *self._item_conditions()])
        return f"evalmesh_items i WHERE run = {self.numbers.run} AND {self._range} AND {text}", values

    def _has(self, wanted: ScoreFilter, table: str) -> Sql:
        scores, values = self._scores(wanted, f"position = {table}.position")
        return f"(SELECT count(*) FROM ({scores}) x) > 0", values

    def _bounds(self) -> tuple[int, int]:
        """Positions roughly follow time, so a window's spare a walk through the rest of the run."""
        query = self._query
        start, stop = query.start, _ALL if query.stop is None else query.stop
        is_bounded = query.start and query.stop is not None
        if not is_bounded and (in_window := between("created", query.since, query.until)):
            window, times = all_of(in_window)
            items = f"FROM evalmesh_items WHERE run = {self.numbers.run} AND {window}"
            [(low, high)] = self._connection.execute(
                f"SELECT min(position + 0), max(position + 0) {items}", *times
            )
            return (0, 0) if low is None else (max(start, low), min(stop, high + 1))
        return start, stop

    @property
    def _range(self) -> str:
        given = self._query.positions
        if given is None:
            return in_range(self._start, self._stop)
        return at_positions({each for each in given if self._start <= each < self._stop})

    def _item_conditions(self) -> list[Sql]:
        query = self._query
        conditions: list[Sql] = [] if query.status is None else [("i.status = ?", [str(query.status)])]
        if query.has_fallback:
            metrics = among("metric", self.numbers.values())
            own = f"run = i.run AND {metrics} AND source = '' AND position = i.position"
            answers = (
                f"SELECT count(*) FROM evalmesh_outcomes WHERE {own} AND degraded = 1 AND status <> 'error'"
            )
            conditions.append((f"({answers}) > 0", []))
        conditions += between("i.created + 0", query.since, query.until)  # The sum hides the index.
        conditions += [
            search.may_have_field(name, value) for name, value in query.fields.items() if value is not None
        ]
        return conditions + ([search.mentions(self._connection, query.text)] if query.text else [])

    def _scores(self, wanted: ScoreFilter, positions: str) -> Sql:
        """A query for the position and value of each item whose outcome for the metric is as asked.

        It follows `results.metrics`: an error or a skip of the whole evaluation, or a fallback's answer,
        counts for each of the evaluation's metrics, and has no value or label.
        """
        numbers, metric = self.numbers, _metric(self._summary, wanted.metric)
        own, whole = (
            numbers.get((metric.evaluation, name), -1) for name in (metric.metric, metric.evaluation)
        )
        rows = f"FROM evalmesh_outcomes WHERE run = {numbers.run} AND source = '' AND {positions}"
        statuses = wanted.statuses or list(Status)
        bounds = {"value >= ?": wanted.min_value, "value <= ?": wanted.max_value, "value < ?": wanted.below}
        tests: list[Sql] = [(test, [each]) for test, each in bounds.items() if each is not None]
        tests += [] if wanted.label is None else [search.has_label(wanted.label)]
        tests += [] if wanted.expected is None else [search.expects(wanted.expected)]
        text, values = all_of([*tests, *[(f"status IN ({_words(statuses)})", [])] * bool(wanted.statuses)])
        scores = f"SELECT position, value {rows} AND metric = {own} AND degraded = 0 AND {text}"

        shared = [each for each in (ERROR, SKIPPED, FALLBACK) if each in statuses and _counts(metric)[each]]
        if tests or not shared:
            return scores, values
        is_shared = "degraded = 1"
        if whole != own:
            is_shared = f"({is_shared} OR (metric = {whole} AND status IN ('error', 'skipped')))"
        metrics = among("metric", numbers.of(metric.evaluation) if metric.fallbacks else [whole])
        counts_as = "CASE WHEN degraded = 1 AND status <> 'error' THEN 'fallback' ELSE status END"
        others = (
            f"SELECT DISTINCT position, CAST(NULL AS DOUBLE PRECISION) {rows} AND {metrics} AND {is_shared}"
        )
        return f"{scores} UNION ALL {others} AND {counts_as} IN ({_words(shared)})", values


def _score_filters(summary: Summary, query: ItemQuery) -> list[ScoreFilter]:
    has_own = (query.metric_status, query.min_value, query.max_value) != (None,) * 3
    if query.metric is None:
        if has_own or query.sort == "value":
            raise StoreError("To filter or sort by a score, say which metric.")
        return query.scores
    own = ScoreFilter(
        _metric(summary, query.metric).name, min_value=query.min_value, max_value=query.max_value
    )
    own.statuses += [query.metric_status] if query.metric_status else []
    return [own] * has_own + query.scores


def _metric(summary: Summary, name: str) -> MetricSummary:
    for each in summary.metrics:
        if each.name == name:
            return each
    names = ", ".join(each.name for each in summary.metrics)
    raise NotFound(f"The run has no metric {name!r}. It has: {names}.")


def _known_total(summary: Summary, filters: list[ScoreFilter], query: ItemQuery) -> int | None:
    """Return how many items match, if the summary says."""
    is_bounded = (query.positions, query.stop, query.since, query.until) != (None,) * 4
    if is_bounded or query.start or query.text or query.fields or query.has_fallback:
        return None
    if filters:
        wanted, counts = filters[0], _counts(_metric(summary, filters[0].metric))
        if query.status or filters != [ScoreFilter(wanted.metric, wanted.statuses)]:
            return None
        return sum(size for status, size in counts.items() if status in (wanted.statuses or counts))
    if query.status in (None, PENDING) and summary.done != summary.total:
        return None  # The summary does not say how many of the pending items are saved.
    return summary.statuses.get(query.status, 0) if query.status else summary.done


def _counts(metric: MetricSummary) -> dict[Status, int]:
    return {
        PASSED: metric.passed,
        FAILED: metric.failed,
        MEASURED: metric.measured,
        SKIPPED: metric.skipped,
        ERROR: metric.errors,
        FALLBACK: metric.fallbacks,
    }


def _words(statuses: list[Status]) -> str:
    return ", ".join(f"'{Status(each)}'" for each in statuses)
