"""Read JSON Lines, streamed, and JSON documents, whole."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from evalmesh.files.errors import InputError, located
from evalmesh.files.limits import MAX_LOADED_BYTES, MAX_NESTING
from evalmesh.files.names import match_columns, name_columns
from evalmesh.files.table import SAMPLE_ROWS, Row, Table
from evalmesh.files.text import TextFile

_WRAPPER_KEYS = ("rows", "records", "data", "items", "examples", "results")
_TOO_DEEP = f"the JSON is nested deeper than the limit of {MAX_NESTING} levels. Flatten it."
_CONSTANTS = {"NaN": None, "Infinity": float("inf"), "-Infinity": float("-inf")}
_decode = msgspec.json.Decoder().decode


def read_json(file: TextFile, usually_lines: bool, expected: Sequence[str]) -> Table:
    """Read either layout, since people save each under the other's suffix."""
    with closing(file.lines(MAX_LOADED_BYTES)) as lines:
        start = list(islice((line.strip() for line in lines if not line.isspace()), 2))
    if not start:
        raise InputError("the file is empty. It needs a JSON object for each row.", file.path)
    several_objects = len(start) == 2 and start[0].endswith("}") and start[1].startswith("{")
    if not start[0].startswith("[") and start[0] != "{" and (usually_lines or several_objects):
        return _read_lines(file, expected)
    del start
    return _read_document(file, expected)


def _read_lines(file: TextFile, expected: Sequence[str]) -> Table:
    def rows() -> Generator[Row, None, None]:
        respell = _respeller(expected)
        with closing(file.lines()) as lines:
            for number, line in enumerate(lines, 1):
                if line.isspace():
                    continue
                row = _parse(line, file, number)
                try:
                    row = respell(row)
                except InputError as error:
                    raise InputError(error.problem, file.path, number) from None
                yield row

    # A key may first appear late, so an expected one is looked for to the end of the file.
    columns: Row = {}
    wanted = set(expected)
    count = 0
    with closing(rows()) as sample:
        for count, row in enumerate(sample, 1):
            columns.update(row)
            if count > SAMPLE_ROWS and columns.keys() >= wanted:
                with closing(file.lines()) as lines:
                    head = list(islice(lines, SAMPLE_ROWS))
                count = file.estimate_rows(sum(not line.isspace() for line in head), "".join(head))
                break
    return Table(str(file.path), tuple(columns), count, rows, file.encoding)


def _read_document(file: TextFile, expected: Sequence[str]) -> Table:
    if file.path.stat().st_size > MAX_LOADED_BYTES:
        problem = f"a JSON document is read whole, and may have {MAX_LOADED_BYTES:,} bytes. Save it as JSONL."
        raise InputError(problem, file.path)
    with located(file.path):
        items = _unwrap(_parse("".join(file.lines(MAX_LOADED_BYTES)), file, 1), expected)
    respell = _respeller(expected)
    columns: Row = {}
    for index, item in enumerate(items):
        try:
            items[index] = row = respell(item)
        except InputError as error:
            raise InputError(error.problem, file.path, index + 1, "item") from None
        columns.update(row)

    def rows() -> Iterator[Row]:
        return map(dict, items)

    return Table(str(file.path), tuple(columns), len(items), rows, file.encoding)


def _unwrap(document: Any, expected: Sequence[str]) -> list[Any]:
    """Find the rows: a list, a list under a key such as `data`, or one object."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or match_columns(expected, document).keys() - set(_WRAPPER_KEYS):
        lists = []
    else:
        lists = [key for key in _WRAPPER_KEYS if isinstance(document.get(key), list)]
    if len(lists) > 1:
        raise InputError(f"the rows could be under {lists[0]!r} or {lists[1]!r}. Save only their list.")
    if lists:
        return list(document[lists[0]])
    if isinstance(document, dict) and document and all(map(_is_pandas_column, document.values())):
        raise InputError('this holds columns, not rows. In pandas, save it with orient="records".')
    return [document]


def _is_pandas_column(value: object) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(str.isdigit, value))


def _respeller(expected: Sequence[str]) -> Callable[[Any], Row]:
    """Return a function that checks a row, and spells its keys as the caller expects them."""
    keys_for = lru_cache(256)(lambda keys: name_columns(keys, expected))

    def respell(row: Any) -> Row:
        if type(row) is not dict:
            kind = {list: "a list", str: "a string", type(None): "null", bool: "a boolean"}.get(type(row))
            raise InputError(
                f'a row must be an object, like {{"response": "..."}}, not {kind or "a number"}.'
            )
        if expected and (keys := keys_for(given := tuple(row))) != given:
            return dict(zip(keys, row.values(), strict=True))
        return row

    return respell


def _parse(text: str, file: TextFile, line: int) -> Any:
    try:
        try:
            value = _decode(text)
        except msgspec.DecodeError:
            value = _parse_slowly(text, file, line)
    except RecursionError:
        raise InputError(_TOO_DEEP, file.path, line) from None
    may_be_deep = len(text) > 2 * MAX_NESTING and ("[" in text or text.find("{", 1) > 0)
    if may_be_deep and _is_too_deep(value):
        raise InputError(_TOO_DEEP, file.path, line)
    return value


def _parse_slowly(text: str, file: TextFile, line: int) -> Any:
    """Use the standard parser, which reads the NaN that Python writes, and gives the place of an error."""
    try:
        value = json.loads(text.rstrip().lstrip("\ufeff"), parse_constant=_CONSTANTS.get)
        msgspec.json.encode(value)
    except json.JSONDecodeError as error:
        problem = (
            f"this is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}. Mend the line."
        )
        raise InputError(problem, file.path, line + error.lineno - 1) from None
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        problem = f"the escape {half} is half of a character, perhaps of a cut emoji. Remove it."
        raise InputError(problem, file.path, line) from None
    except ValueError:
        raise InputError("a number has too many digits. Put it in quotes.", file.path, line) from None
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True
