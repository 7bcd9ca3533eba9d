"""People's labels in files: a sample to fill in, and the rows that come back."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evalmesh.core.plain import is_missing
from evalmesh.core.roles import OUTPUT, ROLES, fold
from evalmesh.experiments.blinding import blinded
from evalmesh.experiments.labels import Review
from evalmesh.files import match_columns, read_dataframe, read_table
from evalmesh.results.identity import as_text, digest
from evalmesh.results.items import Item
from evalmesh.results.labels import Label, content_of
from evalmesh.results.metrics import outcome_for
from evalmesh.results.roles import Roles, roles_of
from evalmesh.results.runs import Run

Row = Mapping[str, Any]
LabelRows = str | os.PathLike[str] | Iterable[Row]

NUMBER, REPEAT = "item", "item.repeat"
"""The columns for an item's number on the pages, from 1, and for its repeat as an export spells it."""

_OURS = (NUMBER, "label", "note")
_PASSES = ("true", "pass", "passed", "yes", "y", "1", "1.0")
_FAILURES = ("false", "fail", "failed", "no", "n", "0", "0.0")
_VERDICTS = dict.fromkeys(_PASSES, True) | dict.fromkeys(_FAILURES, False)


def rows_to_label(run: Run, sample: Iterable[Item]) -> Iterator[dict[str, Any]]:
    """Yield rows that show no verdict, with blank columns for a label and a note."""
    roles = roles_of(run)
    for item in (blinded(run, each) for each in sample):
        answer = roles.answer(item)
        shown = roles.question(item) | (
            answer or {} if run.task is None and item.outputs is None else {"outputs": answer}
        )
        shown |= roles.expected(item)
        shown |= {name: each for name, each in (item.extras | item.metadata).items() if name not in shown}
        own = {_apart(name): value for name, value in shown.items()}
        yield {NUMBER: item.position + 1, **own, "label": None, "note": None}


def read_labels(review: Review, source: LabelRows, column: str, random_sample: bool) -> list[Label]:
    """Return a label for each row that has one. Raises `ValueError` at the first row that is in doubt."""
    key = review.run.key
    rows = _rows(source, [key, NUMBER, REPEAT, column, "note"])
    if not any(column in row for row in rows):
        raise ValueError(f"No row has a {column!r}. Name the column that holds people's verdicts.")
    if random_sample and (blank := sum(column not in row for row in rows)):
        raise ValueError(f"{blank:,} of the rows have no {column}, so the others are not a random sample.")
    numbered = {number: row for number, row in enumerate(rows, 1) if column in row}
    by_key = _positions_by_key(review, [row[key] for row in numbered.values() if key in row])
    candidates = {
        number: _candidates(row, key, by_key, review.run.repeats) for number, row in numbered.items()
    }
    items = review.items([position for each in candidates.values() for position in each])
    labels: dict[int, Label] = {}
    for number, row in numbered.items():
        try:
            quoted = {name: value for name, value in row.items() if name != column}
            item = _only_item(review, quoted, [items[each] for each in candidates[number] if each in items])
            passed = _verdict(column, row[column])
            if item.position in labels and labels[item.position].passed != passed:
                raise ValueError("an earlier row gives the same item the opposite label.")
        except ValueError as error:
            raise ValueError(f"No label was saved. In row {number}, {error}") from None
        labels[item.position] = review.label(
            item.position, passed, str(row.get("note", "")), content_of(item)
        )
    return list(labels.values())


def _rows(source: Any, names: list[str]) -> list[Row]:
    """Return the rows with these columns under these spellings, and left out where they are blank."""
    if isinstance(source, str | os.PathLike):
        source = read_table(source, expected=names)
    elif hasattr(source, "columns"):
        source = read_dataframe(source)
    rows: list[Row] = []
    for row in source:
        if not isinstance(row, Mapping):
            raise TypeError(f"Each label must be a dict such as {{'id': 7, 'label': True}}, not {row!r}.")
        named = {**row, **{name: row[found] for name, found in match_columns(names, row).items()}}
        rows.append({name: value for name, value in named.items() if name not in names or _squeezed(value)})
    return rows


def _positions_by_key(review: Review, keys: list[Any]) -> dict[int, list[int]]:
    wanted, found = set(map(_key_digest, keys)), defaultdict(list)
    for page in review.store.iter_scores(review.run.id) if keys else ():
        for position, key in zip(page.positions, page.key_digests, strict=True):
            if key in wanted:
                found[key].append(position)
    return found


def _key_digest(key: Any) -> int:
    # pandas and spreadsheets turn whole numbers into floats.
    return digest(as_text(int(key) if isinstance(key, float) and key.is_integer() else key))


def _candidates(row: Row, key: str, by_key: Mapping[int, list[int]], repeats: int) -> list[int]:
    number, repeat = (
        as_text(row[name]).removesuffix(".0") if name in row else None for name in (NUMBER, REPEAT)
    )
    if key in row:
        positions = by_key.get(_key_digest(row[key]), [])
    else:
        positions = [int(number) - 1] if number and number.isdecimal() and 0 < int(number) < 2**53 else []
    if len(positions) > 1 and number:
        return [each for each in positions if str(each + 1) == number]
    return [each for each in positions if repeat in (None, str(each % repeats))]


def _only_item(review: Review, row: Row, items: list[Item]) -> Item:
    key = review.run.key
    if key not in row and NUMBER not in row:
        raise ValueError(f"there is no {key!r}, nor an {NUMBER!r} with the item's number, from 1.")
    name = f"{key} {row[key]!r}" if key in row else f"number {row[NUMBER]!r}"
    if len(items) > 1:
        raise ValueError(f"{len(items)} items have the {name}. Add {NUMBER!r}, the item's number, from 1.")
    if not items:
        raise ValueError(f"the run has no item with the {name}.")
    if outcome_for(item := items[0], review.metric) is None:
        raise ValueError(f"the item with the {name} has no output that {review.metric.name} was run on.")
    _check_quotes(roles_of(review.run), row, item, name)
    return item


def _check_quotes(roles: Roles, row: Row, item: Item, name: str) -> None:
    """A file may have been made from another run. That shows in each column that quotes the item."""
    answer, expected = roles.answer(item), roles.expected(item)
    parts = answer if isinstance(answer, dict) else {}
    given = {fold(field) for field in roles.question(item) | expected}  # Such as an old `response`.
    quotable = {each: [answer, *parts.values()] for each in ROLES[OUTPUT] if fold(each) not in given}
    quotable |= {"outputs": [answer]} | {f"outputs.{key}": [value] for key, value in parts.items()}
    recorded = parts if item.outputs is None else {}
    asked = {
        field: value for field, value in item.inputs.items() if f"inputs.{field}" in roles.paths.values()
    }
    quotable |= {_apart(field): [value] for field, value in (asked | expected | recorded).items()}
    by_spelling = {fold(column): values for column, values in quotable.items()}
    for column, cell in row.items():
        values = by_spelling.get(fold(str(column)))
        if values is not None and _squeezed(cell) not in map(_squeezed, values):
            what = "text" if column in asked | expected and column not in recorded else "output"
            raise ValueError(
                f"the {what} is not the one that the run has for the {name}, in {column!r}. "
                "If a spreadsheet has only changed how it is written, delete that column."
            )


def _apart(field: str) -> str:
    """A dataset's own `label` must not come back as a person's."""
    return f"data.{field}" if fold(field) in _OURS else field


def _squeezed(value: object) -> str:
    """Spreadsheets change white space, letter case and 7 to 7.0, and exports put a quote before a formula."""
    text = "" if is_missing(value) else as_text(value)
    return "".join(text.split()).removeprefix("'").removesuffix(".0").casefold()


def _verdict(column: str, value: object) -> bool:
    if (verdict := _VERDICTS.get(str(value).strip().casefold())) is None:
        raise ValueError(
            f"{column} is {value!r}. It must be pass or fail, true or false, yes or no, or 1 or 0."
        )
    return verdict
