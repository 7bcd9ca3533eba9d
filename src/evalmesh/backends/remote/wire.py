"""What travels between a caller and a worker: names, fingerprints and JSON."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec

from evalmesh.core.binding import Binding
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import Columns
from evalmesh.core.outcome import FAILED, MEASURED, PASSED, Cell, Outcome, Score
from evalmesh.core.plain import NotJson, encode
from evalmesh.core.records import Record, as_record

REPLY_TOO_LARGE = "reply_too_large"

_STATUS = {True: PASSED, False: FAILED, None: MEASURED}
_EXACT = frozenset({str, int, bool, type(None)})

_Path = list[int | str]


class Wanted(msgspec.Struct, frozen=True):
    """An evaluation, as a worker finds it."""

    name: str
    fingerprint: str
    binding: Binding


class Records(msgspec.Struct, omit_defaults=True):
    json: msgspec.Raw
    non_finite: list[tuple[_Path, str]] = []
    """Where the nulls are that stand for NaN or infinity, which JSON cannot spell."""

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Records":
        """Raises `NotJson`."""
        encoded = cls(msgspec.Raw(encode(records)))
        _find_inexact(records, [], encoded.non_finite)
        return encoded

    def read(self) -> list[Record]:
        records: Any = msgspec.json.decode(self.json)
        for (*path, last), spelling in self.non_finite:
            holder = records
            for step in path:
                holder = holder[step]
            holder[last] = float(spelling)
        return list(map(as_record, records))


class Request(msgspec.Struct, omit_defaults=True):
    evaluations: list[Wanted]
    records: Records
    timeout: float
    width: int
    cheap: bool
    max_reply_bytes: int
    seconds_left: float | None = None
    traces: list[dict[str, str]] = []
    """W3C trace headers: none, one for all the records, or one each."""


class _Whole(msgspec.Struct):
    outcomes: Cell


class _Reply(msgspec.Struct, omit_defaults=True):
    # Most cells are a bare number, which travels as (value, verdict, latency) in a tenth of the bytes.
    columns: list[list[tuple[float, bool | None, float] | _Whole]] = []
    error: ErrorInfo | None = None


encode_request = msgspec.json.Encoder().encode
decode_request = msgspec.json.Decoder(Request).decode
_decode_reply = msgspec.json.Decoder(_Reply).decode


def encode_reply(columns: Columns, max_bytes: int) -> bytes:
    try:
        reply = encode(_Reply([list(map(_shortened, column)) for column in columns]))
    except NotJson as error:
        return encode_failure(ErrorInfo(REPLY_TOO_LARGE, f"The outcome cannot travel back: {error}."))
    if len(reply) <= max_bytes:
        return reply
    message = f"The outcome takes {len(reply):,} bytes, and this engine carries at most {max_bytes:,}."
    return encode_failure(ErrorInfo(REPLY_TOO_LARGE, message))


def encode_failure(error: ErrorInfo) -> bytes:
    return encode(_Reply(error=error))


def decode_reply(body: bytes, names: Sequence[str]) -> Columns | ErrorInfo:
    try:
        reply = _decode_reply(body)
    except msgspec.DecodeError as error:
        return unreadable("reply", error)
    return reply.error or [
        [
            cell.outcomes
            if isinstance(cell, _Whole)
            else (Outcome(name, _STATUS[cell[1]], Score(cell[0], name, name, cell[1]), cell[2]),)
            for cell in column
        ]
        for name, column in zip(names, reply.columns, strict=True)
    ]


def unreadable(what: str, error: Exception) -> ErrorInfo:
    message = f"A {what} could not be read ({error}). Run one version of evalmesh on callers and workers."
    return ErrorInfo("cannot_travel", message)


def _shortened(cell: Cell) -> tuple[float, bool | None, float] | _Whole:
    outcome = cell[0]
    score, name = outcome.value, outcome.eval_name
    if len(cell) == 1 and score.value is not None and score == Score(score.value, name, name, score.passed):
        return score.value, score.passed, outcome.latency_ms
    return _Whole(cell)


def _find_inexact(holder: Any, path: _Path, non_finite: list[tuple[_Path, str]]) -> None:
    """Find the values that JSON would change without a word, and so change a score."""
    is_dict = isinstance(holder, dict)
    values = dict.values(holder) if is_dict else holder
    kinds = set(map(type, values))
    if kinds == {dict}:  # Flat records, or chat messages.
        kinds = set(map(type, chain.from_iterable(map(dict.values, values))))
    if kinds <= _EXACT:
        return
    for key, value in dict.items(holder) if is_dict else enumerate(holder):
        if isinstance(value, float):
            if not math.isfinite(value):
                non_finite.append(([*path, str(key) if is_dict else key], str(float(value))))
        elif isinstance(value, dict | list | tuple):
            _find_inexact(value, [*path, str(key) if is_dict else key], non_finite)
        elif isinstance(value, bytes | bytearray | memoryview):
            raise NotJson("JSON cannot hold bytes; decode them, or send them as base64 text")
