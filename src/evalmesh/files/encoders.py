"""Turn rows into the bytes of JSONL, JSON or CSV, for a file or an HTTP body."""

import codecs
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO

import msgspec

from evalmesh.core.plain import NotJson, encode, fields_of, to_plain
from evalmesh.files.table import Row

_BATCH_ROWS = 256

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
        while batch := list(islice(remaining, _BATCH_ROWS)):
            if chunk := encoder.encode(batch):
                yield chunk
        yield from encoder.finish()
    finally:
        encoder.close()


def _to_json(value: object) -> bytes:
    try:
        return encode(value)
    except NotJson:  # One odd value must not cost the whole file, so it is described instead.
        return encode(to_plain(fields_of(value) or value))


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
        self._columns = dict.fromkeys(columns or ())
        self._started = False
        # With no columns given, lines wait here until the header is known, each after its width and size.
        self._spool: IO[bytes] | None = None
        if columns is None:
            self._spool = tempfile.SpooledTemporaryFile(2**22)  # noqa: SIM115

    def encode(self, rows: Sequence[object]) -> bytes:
        if self._spool is None:
            return self._header() + b"\r\n".join([*map(self._line, rows), b""])
        for line in map(self._line, rows):
            self._spool.write(b"%d %d\n%b" % (len(self._columns), len(line), line))
        return b""

    def finish(self) -> Iterator[bytes]:
        if header := self._header():
            yield header
        if self._spool is not None:
            lines = self._spooled_lines(self._spool)
            while chunk := b"".join(islice(lines, _BATCH_ROWS)):
                yield chunk

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()

    def _header(self) -> bytes:
        if self._started:
            return b""
        self._started = True
        # Without the byte-order mark, Excel reads UTF-8 as the local code page.
        return codecs.BOM_UTF8 + _join_cells(self._columns) + b"\r\n"

    def _line(self, row: object) -> bytes:
        fields: Row = row if isinstance(row, dict) else msgspec.json.decode(_to_json(row))
        if not fields.keys() <= self._columns.keys():
            new = [key for key in fields if key not in self._columns]
            if self._spool is None:
                raise ValueError(f"a row has the key {new[0]!r}, which is not among the columns")
            self._columns.update(dict.fromkeys(new))
        return _join_cells(map(fields.get, self._columns))

    def _spooled_lines(self, spool: IO[bytes]) -> Iterator[bytes]:
        spool.seek(0)
        while sizes := spool.readline():
            width, size = map(int, sizes.split())
            yield spool.read(size) + b"," * (len(self._columns) - max(width, 1)) + b"\r\n"


def _join_cells(values: Iterable[object]) -> bytes:
    # csv.writer goes a character at a time, which is slow on long texts.
    return (",".join(map(_as_cell, values)) or '""').encode(errors="backslashreplace")


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    if type(value) is str:
        text = value
    elif (encoded := _to_json(value)).startswith(b'"'):  # A date, an enum or the like.
        text = msgspec.json.decode(encoded, type=str)
    else:
        text = "" if encoded == b"null" else encoded.decode()
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    if "," in text or '"' in text or "\n" in text or "\r" in text or ";" in text or "\t" in text:
        return '"' + text.replace('"', '""') + '"'
    return text
