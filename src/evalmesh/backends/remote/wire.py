"""What travels between a caller and a worker: names, fingerprints and JSON.

A quick job gets one reply. A slow one gets a reply whenever more cells have finished, and an empty one
every few seconds meanwhile, so that silence means trouble.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec

from evalmesh.core.binding import Binding
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import Columns
from evalmesh.core.outcome import STATUS_OF_VERDICT, Cell, Outcome, Score
from evalmesh.core.plain import NotJson, encode
from evalmesh.core.records import Record, as_record
from evalmesh.core.saving import Origin
from evalmesh.scheduling.running import Place

KEEPALIVE = b"{}"
KEEPALIVE_SECONDS = 3.0
SILENT_SECONDS = 10
"""A worker, or a job on it, that has said nothing for this long is lost."""

_EXACT = frozenset({str, int, bool, type(None)})

_Path = list[int | str]


class EvaluationRef(msgspec.Struct, frozen=True):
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
        json = encode(records)
        if rb"\\ud" in json:  # Perhaps `encode` has spelled out a lone surrogate, and so changed the text.
            _refuse_surrogates(records)
        encoded = cls(msgspec.Raw(json))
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


class SaveAs(msgspec.Struct, omit_defaults=True):
    """Asks the worker to save a request's records. Which store that means is the worker's own setting."""

    run: str
    origins: list[Origin]
    fail_fast: bool = False


class Request(msgspec.Struct, omit_defaults=True):
    evaluations: list[EvaluationRef]
    records: Records
    timeout: float
    width: int
    """The most cells that may run at once."""
    slice_seconds: float
    """After this long, the worker sends what has finished and hands back what has not started."""
    max_reply_bytes: int
    """For all the replies together."""
    isolated: bool = False
    seconds_left: float | None = None
    traces: list[dict[str, str]] = []
    """W3C trace headers: none, one for all the records, or one each."""
    save_as: SaveAs | None = None
    wants_replies: bool = False


class _Whole(msgspec.Struct):
    outcomes: Cell


# Most cells are a bare number, which travels as (value, verdict, latency) in a tenth of the bytes.
PackedCell = tuple[float, bool | None, float] | _Whole


class Reply(msgspec.Struct, omit_defaults=True):
    """The caller sends again whatever cells no reply has accounted for by the last."""

    columns: list[list[PackedCell]] = []
    """Every cell of the job."""
    cells: list[tuple[int, int, PackedCell]] = []
    """Or only some, each after its column and row."""
    unstarted: list[Place] = []
    left_out: list[Place] = []
    """Cells that finished, but did not fit beside the others."""
    mismatches: dict[int, ErrorInfo] = {}
    """Columns whose evaluation the worker lacks."""
    version: str = ""
    """Of the worker's code, given with mismatches."""
    error: ErrorInfo | None = None
    saves: bool = False
    """Given with cells: the worker has a store, and will save them as it was asked."""

    def read_columns(self, names: Sequence[str]) -> Columns:
        columns = zip(names, self.columns, strict=False)
        return [[_unpack_cell(name, cell) for cell in column] for name, column in columns]

    def read_cells(self, names: Sequence[str]) -> dict[Place, Cell]:
        """Return the cells, in whichever form they came."""
        cells = {(column, row): _unpack_cell(names[column], cell) for column, row, cell in self.cells}
        for column, whole in enumerate(self.read_columns(names)):
            cells |= {(column, row): cell for row, cell in enumerate(whole)}
        return cells


encode_request = msgspec.json.Encoder().encode
decode_request = msgspec.json.Decoder(Request).decode
_decode_reply = msgspec.json.Decoder(Reply).decode


def peek(body: bytes) -> Request:
    """Read a request on its way. One that the worker will refuse as unreadable counts as empty."""
    try:
        return decode_request(body)
    except (msgspec.DecodeError, RecursionError):
        return Request([], Records.of([]), timeout=0, width=0, slice_seconds=0, max_reply_bytes=0)


def encode_failure(error: ErrorInfo) -> bytes:
    return encode(Reply(error=error))


def decode_reply(body: bytes) -> Reply:
    try:
        return _decode_reply(body)
    except (msgspec.DecodeError, RecursionError) as error:
        return Reply(error=unreadable("reply", error))


def unreadable(what: str, error: Exception) -> ErrorInfo:
    message = f"A {what} could not be read ({error}). Run one version of evalmesh on callers and workers."
    return ErrorInfo("cannot_travel", message)


def pack_cell(cell: Cell) -> PackedCell:
    outcome = cell[0]
    score, name = outcome.value, outcome.eval_name
    if (
        len(cell) == 1
        and score.value is not None
        and outcome.output is msgspec.UNSET
        and score == Score(score.value, name, name, score.passed)
    ):
        return score.value, score.passed, outcome.latency_ms
    return _Whole(cell)


def _unpack_cell(name: str, cell: PackedCell) -> Cell:
    if isinstance(cell, _Whole):
        return cell.outcomes
    return (Outcome(name, STATUS_OF_VERDICT[cell[1]], Score(cell[0], name, name, cell[1]), cell[2]),)


def _refuse_surrogates(records: Sequence[Record]) -> None:
    try:
        msgspec.json.encode(records, enc_hook=str)
    except UnicodeEncodeError:
        raise NotJson("JSON cannot hold a lone surrogate") from None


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
