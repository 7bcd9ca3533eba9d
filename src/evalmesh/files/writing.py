"""Write a file so that a failure leaves the earlier one as it was."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from evalmesh.files.encoders import CsvEncoder, Encoder, JsonEncoder, JsonLinesEncoder
from evalmesh.files.errors import InputError

StrPath = str | os.PathLike[str]


class TableWriter:
    """Takes the rows of `write_table`: dicts, dataclasses or anything else that msgspec encodes."""

    def __init__(self, file: BinaryIO, encoder: Encoder) -> None:
        self._file = file
        self._encoder = encoder

    def write(self, row: object) -> None:
        # At once, because the caller may change the row or use it again.
        self._file.write(self._encoder.encode((row,)))

    def write_many(self, rows: Iterable[object]) -> None:
        for row in rows:
            self.write(row)


@contextmanager
def write_table(
    path: StrPath, *, columns: Sequence[str] | None = None, inputs: Iterable[StrPath] = ()
) -> Iterator[TableWriter]:
    """Write rows as JSONL, JSON or CSV, by the suffix, through `replace_file`.

    `columns` fixes the header of a CSV. Without it, the header holds every key of every row.
    """
    encoder: Encoder
    match Path(path).suffix.lower():
        case ".jsonl" | ".ndjson":
            encoder = JsonLinesEncoder()
        case ".json":
            encoder = JsonEncoder()
        case ".csv":
            encoder = CsvEncoder(columns)
        case _:
            raise InputError("the suffix must give the format: .jsonl, .json or .csv.", os.fspath(path))
    with closing(encoder), replace_file(path, inputs=inputs) as file:
        yield TableWriter(file, encoder)
        file.writelines(encoder.finish())


@contextmanager
def replace_file(path: StrPath, *, inputs: Iterable[StrPath] = ()) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the place of `path` only if the block succeeds.

    A path that cannot be written, or that is one of `inputs`, is refused on entry.
    """
    shown, target = os.fspath(path), Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.tmp")
    try:
        if target.exists():
            if not target.is_file():
                raise InputError("this is a folder or a stream. Give the path of a file.", shown)
            if any(os.path.exists(source) and target.samefile(source) for source in inputs):
                raise InputError("this is an input, which would be lost. Choose another path.", shown)
            if not os.access(target, os.W_OK):
                raise InputError("the file is read-only. Choose another path.", shown)
        file = draft.open("xb", buffering=2**18)
    except OSError as error:
        cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"cannot write the file: {cause}.", shown) from None
    try:
        with file:
            if target.exists():
                shutil.copymode(target, draft)  # A private file stays private.
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
