"""Turn rows into the bytes of JSONL, JSON or CSV, for a file or an HTTP body."""

import csv
import io
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import IO, Any

import msgspec

from evalmesh.files.table import Row

BATCH_ROWS = 256

# A spreadsheet runs a cell that starts with one of these signs, or with its full-width form.
_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)


def encode_jsonl(rows: Iterable[object]) -> Iterator[bytes]:
    """Yield JSON Lines in chunks. A row is a dict, a dataclass or anything else that msgspec encodes."""
    return _encode(JsonLinesEncoder(), rows)


def encode_json(rows: Iterable[object]) -> Iterator[bytes]:
    """Yield a JSON array in chunks."""
    return _encode(JsonEncoder(), rows)


def encode_csv(rows: Iterable[object], columns: Sequence[str] | None = None) -> Iterator[bytes]:
    """Yield CSV that is safe to open in a spreadsheet, in chunks.

    Without `columns` the header holds every key of every row, so nothing is yielded until the rows end.
    """
    return _encode(CsvEncoder(columns), rows)


def _encode(encoder: "Encoder", rows: Iterable[object]) -> Iterator[bytes]:
    remaining = iter(rows)
    try:
        while batch := list(islice(remaining, BATCH_ROWS)):
            if chunk := encoder.encode(batch):
                yield chunk
        yield from encoder.finish()
    finally:
        encoder.close()


def _as_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars.
        return value.tolist()
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


_json = msgspec.json.Encoder(enc_hook=_as_builtin)


def _to_json(value: object) -> bytes:
    try:
        return _json.encode(value)
    except UnicodeEncodeError:  # Half of a character must not cost the whole file.
        builtins = msgspec.to_builtins(value, enc_hook=_as_builtin)
        return json.dumps(builtins, ensure_ascii=False).encode(errors="replace")


class Encoder:
    """Takes rows a batch at a time, so that they can be pushed to a file or pulled by a server."""

    def encode(self, rows: Sequence[object]) -> bytes:
        raise NotImplementedError

    def finish(self) -> Iterable[bytes]:
        return ()

    def close(self) -> None:
        """Free what the encoder holds, finished or not."""


class JsonLinesEncoder(Encoder):
    def encode(self, rows: Sequence[object]) -> bytes:
        return b"\n".join([*map(_to_json, rows), b""])


class JsonEncoder(Encoder):
    _started = False

    def encode(self, rows: Sequence[object]) -> bytes:
        opening = b",\n" if self._started else b"[\n"
        self._started = True
        return opening + b",\n".join(map(_to_json, rows))

    def finish(self) -> Iterable[bytes]:
        return [b"\n]\n" if self._started else b"[]\n"]


class CsvEncoder(Encoder):
    def __init__(self, columns: Sequence[str] | None) -> None:
        self._positions = {column: index for index, column in enumerate(columns or ())}
        self._started = False
        # Rows wait here until the header is known. The file is ours to close.
        self._spool: IO[bytes] | None = None
        if columns is None:
            self._spool = tempfile.SpooledTemporaryFile(2**22)  # noqa: SIM115

    def encode(self, rows: Sequence[object]) -> bytes:
        grid = [self._cells(row) for row in rows]
        if self._spool is None:
            return self._lines(grid)
        self._spool.write(_to_json(grid) + b"\n")
        return b""

    def finish(self) -> Iterator[bytes]:
        if self._spool is not None:
            self._spool.seek(0)
            width = len(self._positions)
            for grid in map(msgspec.json.decode, self._spool):
                yield self._lines([cells + [""] * (width - len(cells)) for cells in grid])
        if not self._started:
            yield self._lines([])

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()

    def _cells(self, row: object) -> list[str]:
        fields: Row = row if isinstance(row, dict) else msgspec.to_builtins(row, enc_hook=_as_builtin)
        positions = self._positions
        if not fields.keys() <= positions.keys():
            new = [key for key in fields if key not in positions]
            if self._spool is None:
                raise ValueError(f"a row has the key {new[0]!r}, which is not among the columns")
            positions.update({key: index for index, key in enumerate(new, len(positions))})
        return list(map(_as_cell, map(fields.get, positions)))

    def _lines(self, grid: list[list[str]]) -> bytes:
        text = io.StringIO()
        if not self._started:
            self._started = True
            text.write("\ufeff")  # Without the mark, Excel reads UTF-8 as the local code page.
            grid.insert(0, [_as_cell(column) for column in self._positions])
        csv.writer(text).writerows(grid)
        return text.getvalue().encode(errors="replace")


def _as_cell(value: object) -> str:
    if type(value) is not str:
        if value is None:
            return ""
        encoded = _to_json(value)
        if not encoded.startswith(b'"'):
            return "" if encoded == b"null" else encoded.decode()
        value = msgspec.json.decode(encoded, type=str)  # A date, an enum or the like.
    return "'" + value if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
