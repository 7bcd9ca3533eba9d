"""Conditions on the text of the item `i`. Each looks for the raw text first, so that few are parsed."""

import re
from collections.abc import Callable, Mapping

from evalmesh.core.plain import clean_text
from evalmesh.results.breakdown import value_of
from evalmesh.results.classes import EXPECTED_CLASS
from evalmesh.results.identity import digest
from evalmesh.results.items import Item
from evalmesh.results.tally import LONGEST_LABEL
from evalmesh.store.database import Connection, Sql, as_column
from evalmesh.store.values import exact_json

_KEPT = 100
_LIKE = "i.document LIKE ? ESCAPE '/'"


def mentions(connection: Connection, text: str) -> Sql:
    """A value of the item has this text in any letter case, or a label, reason or error's message has."""
    in_item, values = _has_leaf(connection, "i.document", text, index=None)
    in_outcome, _ = _has_leaf(connection, "o.document", text, index=0)
    own = "o.run = i.run AND o.position = i.position AND o.document IS NOT NULL AND o.source = ''"
    index = connection.using_index("evalmesh_outcomes_text")
    outcomes = f"EXISTS (SELECT 1 FROM evalmesh_outcomes o {index} WHERE {own} AND {in_outcome})"
    return f"({in_item} OR {outcomes} OR i.trace_id = ?)", [*values, *values, as_column(text)]


def may_have_field(name: str, value: str) -> Sql:
    """It spares reading most items that lack this value. `has_fields` decides about the rest."""
    start = value[:_KEPT]
    if name == "id":  # An item's own id has no key.
        spellings = [_in_json(start)]
    else:
        key = _in_json(name.rpartition(".")[2]) + '":'
        # An object's keys may be saved in any order, so only its bracket is certain.
        bare = start[:1] if start.startswith(("[", "{")) else clean_text(start)
        spellings = [f'{key}"{_in_json(start)}' + '"' * (start == value), key + bare]
    return f"({' OR '.join([_LIKE] * len(spellings))})", [_pattern(as_column(each)) for each in spellings]


def has_fields(fields: Mapping[str, str | None]) -> Callable[[Item], bool]:
    """This is not SQL, since each database spells numbers and objects in a way of its own."""
    readers = [(value_of(name), wanted) for name, wanted in fields.items()]

    def test(item: Item) -> bool:
        for read, wanted in readers:
            if (found := read(item)) != wanted and (found is None or shortened(found) != wanted):
                return False
        return True

    return test


def shortened(value: str) -> str:
    """Return what stands for a field's value in a filter, and fits in a URL."""
    return value if len(value) <= 2 * _KEPT else f"{value[:_KEPT]}\N{HORIZONTAL ELLIPSIS}{digest(value)}"


def has_label(label: str) -> Sql:
    """A condition on an outcome's row. A summary counts long labels by their start."""
    start = f'[["{_in_json(label)}' + '"' * (len(label) != LONGEST_LABEL)
    return f"substr(document, 1, {len(start)}) = ?", [start]


def expects(name: str) -> Sql:
    """A condition on an outcome's row. Both databases have `replace`, and neither ignores case in it."""
    return "replace(document, ?, '') <> document", [exact_json({EXPECTED_CLASS: name})[1:-1]]


def _has_leaf(connection: Connection, column: str, text: str, index: int | None) -> Sql:
    is_likely, raw_values = contains(connection, column, _in_json(text))
    is_in_leaf, values = contains(connection, "leaf", as_column(text))
    leaves = connection.json_leaves(_parsable(column), index)
    return f"({is_likely} AND EXISTS (SELECT 1 FROM ({leaves}) t WHERE {is_in_leaf}))", [*raw_values, *values]


def contains(connection: Connection, column: str, text: str) -> Sql:
    if text.isascii():
        return connection.contains_ascii(column, _pattern(text))
    # LIKE knows no other letter's case on SQLite, nor on PostgreSQL in some locales.
    cases = ({each for each in (letter, letter.lower(), letter.upper()) if len(each) == 1} for letter in text)
    return connection.contains_unicode(column, ["".join(sorted(each)) for each in cases])


def _pattern(text: str) -> str:
    return "%" + re.sub(r"[/%_]", r"/\g<0>", text) + "%"


def _parsable(column: str) -> str:
    """Neither database's JSON functions can return a NUL, so it becomes what `as_column` makes of it."""
    return rf"replace(replace({column}, '\\', '\u005c'), '\u0000', '\ufffd')"


def _in_json(text: str) -> str:
    return exact_json(clean_text(text))[1:-1]
