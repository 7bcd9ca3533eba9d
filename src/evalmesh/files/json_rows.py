"""Read JSON Lines, streamed, and JSON documents, whole."""

import json
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from evalmesh.core.plain import clean_texts
from evalmesh.core.roles import fold
from evalmesh.files.errors import InputError, located
from evalmesh.files.limits import MAX_LOADED_BYTES
from evalmesh.files.table import SAMPLE_ROWS, Row, Table
from evalmesh.files.text import TextFile

_WRAPPER_KEYS = ("rows", "records", "data", "items", "examples", "results")
_CONSTANTS = {"NaN": None, "Infinity": float("inf"), "-Infinity": float("-inf")}
_decode = msgspec.json.Decoder().decode
# One character for one: spelled out, it would add length and digits to a text that is about to be scored.
_replace_surrogates = partial(re.compile("[\ud800-\udfff]").sub, "\ufffd")


def read_json(file: TextFile, usually_lines: bool, expected: Sequence[str]) -> Table:
    """Read either layout, since people save each under the other's suffix."""
    with closing(file.lines(MAX_LOADED_BYTES)) as lines:
        start = list(islice((line.strip() for line in lines if not line.isspace()), 2))
    if not start:
        raise InputError("the file is empty. It needs a JSON object for each row.", file.name)
    several_objects = len(start) == 2 and start[0].endswith("}") and start[1].startswith("{")
    if not start[0].startswith("[") and start[0] != "{" and (usually_lines or several_objects):
        return _read_lines(file, expected)
    del start
    return _read_document(file, expected)


def _read_lines(file: TextFile, expected: Sequence[str]) -> Table:
    def rows() -> Generator[Row, None, None]:
        with closing(file.lines()) as lines:
            for number, line in enumerate(lines, 1):
                if line.isspace():
                    continue
                row = _parse(line, file, number)
                if type(row) is not dict:
                    raise InputError(_describe_non_row(row), file.name, number)
                yield row

    # A key may first appear late, so an expected one is looked for to the end of the file.
    columns: Row = {}
    wanted = set(map(fold, expected))
    count = 0
    with closing(rows()) as sample:
        for count, row in enumerate(sample, 1):
            if not row.keys() <= columns.keys():
                columns.update(row)
                wanted.difference_update(map(fold, row))
            if count > SAMPLE_ROWS and not wanted:
                with closing(file.lines()) as lines:
                    head = list(islice(lines, SAMPLE_ROWS))
                count = file.estimate_rows(sum(not line.isspace() for line in head), "".join(head))
                break
    return Table(file.name, tuple(columns), count, rows, file.encoding)


def _read_document(file: TextFile, expected: Sequence[str]) -> Table:
    if file.source.size > MAX_LOADED_BYTES:
        problem = f"a JSON document is read whole, and may have {MAX_LOADED_BYTES:,} bytes. Save it as JSONL."
        raise InputError(problem, file.name)
    with located(file.name):
        items = _unwrap(_parse("".join(file.lines(MAX_LOADED_BYTES)), file, 1), expected)
    columns: Row = {}
    for number, item in enumerate(items, 1):
        if type(item) is not dict:
            raise InputError(_describe_non_row(item), file.name, number, "item")
        columns.update(item)
    return Table(file.name, tuple(columns), len(items), lambda: map(dict, items), file.encoding)


def _unwrap(document: Any, expected: Sequence[str]) -> list[Any]:
    """Find the rows: a list, a list under a key such as `data`, or one object."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    is_row = set(map(fold, expected)).difference(_WRAPPER_KEYS).intersection(map(fold, document))
    lists = [] if is_row else [key for key in _WRAPPER_KEYS if isinstance(document.get(key), list)]
    if len(lists) > 1:
        raise InputError(f"the rows could be under {lists[0]!r} or {lists[1]!r}. Save only their list.")
    if lists:
        return list(document[lists[0]])
    if document and all(map(_is_pandas_column, document.values())):
        raise InputError('this holds columns, not rows. In pandas, save it with orient="records".')
    return [document]


def _is_pandas_column(value: object) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(str.isdigit, value))


def _describe_non_row(value: object) -> str:
    kind = {list: "a list", str: "a string", type(None): "null", bool: "a boolean"}.get(type(value))
    return f'a row must be an object, like {{"response": "..."}}, not {kind or "a number"}.'


def _parse(text: str, file: TextFile, line: int) -> Any:
    try:
        try:
            return _decode(text)
        except msgspec.DecodeError:
            # The standard parser is slower, but reads NaN and lone surrogates, and says where an error is.
            parsed = json.loads(text.rstrip().lstrip("\ufeff"), parse_constant=_CONSTANTS.get)
            return clean_texts(parsed, _replace_surrogates)
    except RecursionError:
        raise InputError("the JSON is nested too deeply to read. Flatten it.", file.name, line) from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        problem = f"this is not valid JSON: {cause}. Mend the line."
        raise InputError(problem, file.name, line + error.lineno - 1) from None
    except ValueError:
        raise InputError("a number has too many digits. Put it in quotes.", file.name, line) from None
