"""Read Parquet, a batch at a time. Values keep their types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evalmesh.core.extras import require
from evalmesh.files.errors import InputError, located
from evalmesh.files.names import name_columns
from evalmesh.files.table import Row, Table

_BATCH_ROWS = 1024


def read_parquet(path: Path, expected: Sequence[str]) -> Table:
    with _open(path) as file:
        # pandas saves an unnamed index as a column of its own.
        stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        count = file.metadata.num_rows
    with located(path):
        columns = name_columns(stored, expected)

    def rows() -> Iterator[Row]:
        with _open(path) as file:
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                values = [batch[name].to_pylist(maps_as_pydicts="strict") for name in stored]
                yield from (dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True))

    return Table(str(path), columns, count, rows)


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        pyarrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    except ImportError as error:
        raise InputError(str(error), path) from None
    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        raise InputError(f"this is not readable Parquet ({error}). Export it again.", path) from None
