"""Reading a run's items and scores with SQL."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from evalmesh.core.plain import clean_text
from evalmesh.store.base import NotFound
from evalmesh.store.documents import FIELD_SECTIONS, LETTERS, from_row
from evalmesh.store.schema import items, scores
from evalmesh.store.tally import Tally
from evalmesh.store.types import Item, ItemPage, ItemQuery, MetricColumn, Run, ScoreTable

Condition = sa.ColumnElement[bool]

_UNSCORED = ("e", "s")
_POSITIONS_A_STATEMENT = 10_000


def items_at(connection: sa.Connection, number: int, positions: Sequence[int]) -> list[Item]:
    """Return those that exist, in the order given."""
    found = {}
    for start in range(0, len(positions), _POSITIONS_A_STATEMENT):
        wanted = items.c.position.in_(positions[start : start + _POSITIONS_A_STATEMENT])
        rows = connection.execute(sa.select(items).where(items.c.run == number, wanted)).all()
        found.update({row[1]: from_row(row) for row in rows})
    return [found[position] for position in positions if position in found]


def item_page(connection: sa.Connection, number: int, run: Run, tally: Tally, query: ItemQuery) -> ItemPage:
    conditions = _item_conditions(query, connection.dialect.name == "sqlite")
    table = items if query.metric is None else scores
    position = table.c.position
    chosen = sa.select(position).where(table.c.run == number, position >= query.start)
    if query.metric is not None:
        chosen = chosen.where(*_score_conditions(run, tally, query))
        if conditions or query.sort == "duration":
            chosen = chosen.join(items, (items.c.run == number) & (items.c.position == position))
    elif query.sort == "value" or (query.metric_status, query.min_value, query.max_value) != (None,) * 3:
        raise NotFound("To filter or sort by a score, say which metric.")
    chosen = chosen.where(*conditions)

    column = {"position": position, "duration": items.c.duration_ms, "value": scores.c.value}[query.sort]
    order = column.desc() if query.descending else column.asc()
    orders = [order] if query.sort == "position" else [order.nulls_last(), position]
    page = chosen.order_by(*orders).offset(query.offset).limit(query.limit)
    if query.metric is None and query.sort == "position" and not query.offset:
        found = list(map(from_row, connection.execute(page.with_only_columns(items)).all()))
    else:  # Positions first, so that no document is sorted or skipped over.
        found = items_at(connection, number, connection.scalars(page).all())

    if not query.count:
        return ItemPage(found, None)
    if len(found) < query.limit and (found or not query.offset):
        return ItemPage(found, query.offset + len(found))
    if query.metric is None and not query.start and len(conditions) == (query.status is not None):
        total = tally.statuses.get(query.status, 0) if query.status else sum(tally.statuses.values())
        return ItemPage(found, total)
    return ItemPage(found, connection.scalar(sa.select(sa.func.count()).select_from(chosen.subquery())))


def score_table(connection: sa.Connection, number: int, tally: Tally) -> ScoreTable:
    digests = sa.select(items.c.position, items.c.key_digest, items.c.inputs_digest)
    table = ScoreTable(*_columns(connection, digests.where(items.c.run == number).order_by(items.c.position)))
    for index, metric in enumerate(tally.metrics):
        chosen = sa.select(scores.c.position, scores.c.value, scores.c.status).order_by(scores.c.position)
        chosen = chosen.where(
            scores.c.run == number, scores.c.metric == index, scores.c.status.not_in(_UNSCORED)
        )
        positions, values, letters = _columns(connection, chosen)
        if positions:
            table.metrics.append(
                MetricColumn(metric.evaluation, metric.metric, positions, values, "".join(letters))
            )
    return table


def _columns(connection: sa.Connection, statement: sa.Select[Any, Any, Any]) -> Any:
    with connection.execute(statement) as result:
        rows = result.cursor.fetchall()  # The driver's plain tuples, at half the cost of Row objects.
    return [[row[index] for row in rows] for index in range(3)]


def _score_conditions(run: Run, tally: Tally, query: ItemQuery) -> list[Condition]:
    metric = next((each for each in run.summary.metrics if each.name == query.metric), None)
    if metric is None:
        names = ", ".join(each.name for each in run.summary.metrics)
        raise NotFound(f"The run has no metric {query.metric!r}. It has: {names}.")
    numbers = tally.numbers()
    own = numbers.get((metric.evaluation, metric.metric), -1)
    whole = numbers.get((metric.evaluation, metric.evaluation), own)
    conditions: list[Condition] = [scores.c.metric.in_({own, whole})]
    if whole != own:  # An evaluation that errs or skips does so for all its metrics.
        conditions.append((scores.c.metric == own) | scores.c.status.in_(_UNSCORED))
    if query.metric_status is not None:
        conditions.append(scores.c.status == LETTERS[query.metric_status])
    if query.min_value is not None:
        conditions.append(scores.c.value >= query.min_value)
    if query.max_value is not None:
        conditions.append(scores.c.value <= query.max_value)
    return conditions


def _item_conditions(query: ItemQuery, is_sqlite: bool) -> list[Condition]:
    conditions: list[Condition] = []
    if query.status is not None:
        conditions.append(items.c.status == str(query.status))
    if query.positions is not None:
        conditions.append(items.c.position.in_(query.positions))
    if query.text:
        conditions.append(_contains(_in_json(query.text), is_sqlite))
    for name, value in query.fields.items():
        # Finding the text first spares most documents from being parsed.
        pair = f'"{_in_json(name)}":'
        spellings = [f'{pair}"{_in_json(value)}"', pair + _in_json(value)]
        conditions.append(sa.or_(*[items.c.document.contains(each, autoescape=True) for each in spellings]))
        conditions.append(_field(name, is_sqlite) == _storable(value))
    return conditions


def _contains(text: str, is_sqlite: bool) -> Condition:
    if not is_sqlite:
        return items.c.document.icontains(text, autoescape=True)
    if text.isascii():  # SQLite's LIKE ignores case, but only that of ASCII.
        return items.c.document.contains(text, autoescape=True)
    cases = ({each for each in (letter, letter.lower(), letter.upper()) if len(each) == 1} for letter in text)
    parts = ("".join(sorted(each)) for each in cases)
    pattern = "".join(f"[{part}]" if re.search(r"..|[*?[]", part) else part for part in parts)
    return items.c.document.bool_op("GLOB")(f"*{pattern}*")


def _field(name: str, is_sqlite: bool) -> sa.ColumnElement[Any]:
    """`DatasetItem.field`, as text."""
    document = sa.func.replace(items.c.document, "\\u0000", "\\ufffd")
    found: list[sa.ColumnElement[Any]] = []
    for index in FIELD_SECTIONS:
        if is_sqlite:
            pairs = sa.func.json_each(document, f"$[{index}]").table_valued("key", "value", "type")
            text = sa.case(
                (pairs.c.type.in_(("true", "false")), pairs.c.type), else_=sa.cast(pairs.c.value, sa.Text)
            )
            found.append(sa.select(text).where(pairs.c.key == _storable(name)).scalar_subquery())
        else:
            found.append(
                sa.func.json_extract_path_text(sa.cast(document, sa.JSON), str(index), _storable(name))
            )
    return sa.func.coalesce(*found, type_=sa.Text)


def _storable(text: str) -> str:
    """Neither database's JSON functions can return a NUL, so `_field` replaces its escape."""
    return clean_text(text).replace("\0", "\ufffd").replace("\\u0000", "\\ufffd")


def _in_json(text: str) -> str:
    return msgspec.json.encode(clean_text(text)).decode()[1:-1]
