"""Read tables as people save them, and write tables that are safe to open."""

from evalmesh.files.encoders import encode_csv, encode_json, encode_jsonl
from evalmesh.files.errors import InputError
from evalmesh.files.frames import read_dataframe
from evalmesh.files.names import match_columns
from evalmesh.files.reading import read_table
from evalmesh.files.table import Table
from evalmesh.files.writing import TableWriter, replace_file, write_table

__all__ = [
    "InputError",
    "Table",
    "TableWriter",
    "encode_csv",
    "encode_json",
    "encode_jsonl",
    "match_columns",
    "read_dataframe",
    "read_table",
    "replace_file",
    "write_table",
]
