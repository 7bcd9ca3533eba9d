"""Choose the reader for a file."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from evalmesh.files.delimited import read_delimited
from evalmesh.files.errors import InputError
from evalmesh.files.json_rows import read_json
from evalmesh.files.parquet import read_parquet
from evalmesh.files.table import Table
from evalmesh.files.text import TextFile

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm")
_SUFFIXES = (*_DELIMITERS, *_JSON, *_WORKBOOKS, ".parquet")


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    expected: Iterable[str] = (),
    sheet: str | None = None,
) -> Table:
    """Open a CSV, TSV, JSONL, JSON, Excel or Parquet file, by its suffix.

    `expected` holds the fields that the caller will ask for. They help to find the header, and a
    column such as `Response` then appears as `response`. One that the file lacks is no error here.
    """
    file, names = Path(path), tuple(expected)
    suffix = file.suffix.lower()
    try:
        if not stat.S_ISREG(file.stat().st_mode):
            raise InputError("this is a folder or a stream. Give the path of a saved file.", file)
        if suffix not in _SUFFIXES:
            raise InputError(f"the suffix must give the format: one of {', '.join(_SUFFIXES)}.", file)
        if sheet is not None and suffix not in _WORKBOOKS:
            raise InputError("only a workbook has sheets. Leave the sheet out.", file)
        if suffix in _DELIMITERS:
            return read_delimited(TextFile.open(file, encoding), _DELIMITERS[suffix], names)
        if suffix in _JSON:
            return read_json(TextFile.open(file, encoding), suffix != ".json", names)
        if encoding is not None:
            raise InputError("only a text file has an encoding. Leave the encoding out.", file)
        if suffix in _WORKBOOKS:
            from evalmesh.files.workbook import read_workbook

            return read_workbook(file, sheet, names)
        return read_parquet(file, names)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror or error}.", file) from None
