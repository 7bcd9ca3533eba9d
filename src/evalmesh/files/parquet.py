"""Read a Parquet file, or a folder of them as Spark writes it, a batch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from evalmesh.core.extras import require
from evalmesh.files.errors import InputError, located
from evalmesh.files.input_file import InputFile
from evalmesh.files.names import distinct_columns
from evalmesh.files.table import Row, Table

_BATCH_ROWS = 1024
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(source: InputFile) -> Table:
    parts = dict(_find_parts(Path(source.name), {})) if source.is_folder else {source: {}}
    if not parts:
        raise InputError("this folder holds no Parquet files. Give the path of a saved file.", source.name)
    columns: Row = {}
    count = 0
    for part, partition in parts.items():
        with _open(part) as file:
            names, count = _column_names(file), count + file.metadata.num_rows
        with located(part.name):
            columns |= dict.fromkeys(distinct_columns(names)) | dict.fromkeys(partition)

    def rows() -> Iterator[Row]:
        for part, partition in parts.items():
            shared = columns | partition  # A column that only other parts have is None here.
            with _open(part) as file:
                names = _column_names(file)
                for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                    values = zip(*[_to_list(batch[name]) for name in names], strict=True)
                    yield from (shared | dict(zip(names, row, strict=True)) for row in values)

    return Table(source.name, tuple(columns), count, rows)


def _find_parts(folder: Path, partition: Row) -> Iterator[tuple[InputFile, Row]]:
    """Yield each file, with the columns that the folders above it spell, as in `language=en`."""
    for path in sorted(folder.iterdir()):
        name, is_partition, value = path.name.partition("=")
        if path.name in ("_delta_log", ".hoodie"):
            problem = "this table's folder also holds deleted rows. Export it as plain Parquet."
            raise InputError(problem, folder)
        if is_partition and path.is_dir():
            cell = None if value == _NULL_PARTITION else unquote(value)
            yield from _find_parts(path, partition | {unquote(name): cell})
        elif path.name.startswith((".", "_")):  # Checksums and markers, such as _SUCCESS.
            continue
        elif path.is_file() and path.suffix.lower() == ".parquet":
            yield InputFile(path), partition
        else:
            problem = f"this is a folder, and {path.name} in it is no Parquet file. Give the path of a file."
            raise InputError(problem, folder)


def _column_names(file: Any) -> list[str]:
    # pandas saves an unnamed index as a column of its own.
    return [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]


def _to_list(column: Any) -> Any:
    if "[ns" in str(column.type):
        column = column.cast(_in_microseconds(column.type), safe=False)
    return column.to_pylist(maps_as_pydicts="strict")


def _in_microseconds(kind: Any) -> Any:
    """Return the type without nanoseconds, which Python's dates and times cannot hold."""
    import pyarrow

    match kind:
        case pyarrow.TimestampType():
            return pyarrow.timestamp("us", kind.tz)
        case pyarrow.DurationType():
            return pyarrow.duration("us")
        case pyarrow.Time64Type():
            return pyarrow.time64("us")
        case pyarrow.StructType():
            return pyarrow.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
        case pyarrow.MapType():
            return pyarrow.map_(_in_microseconds(kind.key_type), _in_microseconds(kind.item_type))
        case pyarrow.ListType() | pyarrow.LargeListType() | pyarrow.FixedSizeListType():
            return pyarrow.large_list(_in_microseconds(kind.value_type))
    return kind


@contextmanager
def _open(source: InputFile) -> Iterator[Any]:
    try:
        pyarrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    except ImportError as error:
        raise InputError(str(error), source.name) from None
    try:
        # In nanoseconds, Spark's timestamps would overflow past the year 2262.
        options = {"buffer_size": 2**20, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
        with source.open(random_access=True) as raw, parquet.ParquetFile(raw, **options) as file:
            yield file
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        raise InputError(f"this is not readable Parquet ({error}). Export it again.", source.name) from None
