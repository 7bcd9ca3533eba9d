"""Match the names that code asks for with the names that people type."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from evalmesh.files.errors import InputError

_SEPARATORS = re.compile(r"[\s_\-\u200b\ufeff]+")


def fold(name: str) -> str:
    """Reduce a name to what is left when case and word separators are ignored."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())


def match_columns(expected: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    """Map each expected name to its column, leaving out names that have none.

    An exact match wins. Otherwise `User Query` or `userQuery` serves for `user_query`,
    and two columns that would both serve are an `InputError`.
    """
    names, offered = list(expected), list(columns)
    matches = {name: name for name in names if name in offered}
    for name in names:
        if name in matches:
            continue
        found = [c for c in offered if fold(c) == fold(name) and c not in matches.values()]
        if len(found) > 1:
            listed = " and ".join(map(repr, found))
            raise InputError(f"the columns {listed} could each be {name!r}. Rename or remove one of them.")
        if found:
            matches[name] = found[0]
    return matches


def name_columns(columns: Sequence[str], expected: Iterable[str]) -> tuple[str, ...]:
    """Return the keys of a table's rows: its columns, spelled as the caller expects them."""
    for column, count in Counter(columns).items():
        if count > 1:
            raise InputError(f"{count} columns are named {column!r}. Give each a name of its own.")
    spelling = {column: name for name, column in match_columns(expected, columns).items()}
    return tuple(spelling.get(column, column) for column in columns)
