"""Choose the reader for a file."""

import os
from collections.abc import Iterable

from evalmesh.files.delimited import read_delimited
from evalmesh.files.errors import InputError
from evalmesh.files.input_file import InputFile
from evalmesh.files.json_rows import read_json
from evalmesh.files.parquet import read_parquet
from evalmesh.files.table import Table
from evalmesh.files.text import TextFile

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm")
_SUFFIXES = (*_DELIMITERS, *_JSON, *_WORKBOOKS, ".parquet")


def read_table(
    path: str | os.PathLike[str] | InputFile,
    *,
    encoding: str | None = None,
    expected: Iterable[str] = (),
    sheet: str | None = None,
) -> Table:
    """Open a CSV, TSV, JSONL, JSON, Excel or Parquet file, by its suffix, or a folder of Parquet files.

    Args:
        path: The file, which may be gzipped, or the folder.
        encoding: That of a text file. Left out, it is detected.
        expected: Names that the columns may have, in any spelling. They help to find the header.
        sheet: The sheet of a workbook. Left out, it is the one with the most expected columns.

    Example:
        for row in read_table("replies.csv"):
            print(row["response"])
    """
    source, names = path if isinstance(path, InputFile) else InputFile(path), tuple(expected)
    suffix = source.suffix
    if suffix not in _SUFFIXES:
        raise InputError(f"the suffix must give the format: one of {', '.join(_SUFFIXES)}.", source.name)
    if sheet is not None and suffix not in _WORKBOOKS:
        raise InputError("only a workbook has sheets. Leave the sheet out.", source.name)
    if suffix in _DELIMITERS:
        return read_delimited(TextFile(source, encoding), _DELIMITERS[suffix], names)
    if suffix in _JSON:
        return read_json(TextFile(source, encoding), suffix != ".json", names)
    if encoding is not None:
        raise InputError("only a text file has an encoding. Leave the encoding out.", source.name)
    if suffix in _WORKBOOKS:
        from evalmesh.files.workbook import read_workbook

        return read_workbook(source, sheet, names)
    return read_parquet(source)
