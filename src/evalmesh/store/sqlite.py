"""A store in a SQLite file."""

import math
import os
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from evalmesh.store.base import DEFAULT_PATH, StoreError, StoreUnavailable
from evalmesh.store.database import Connection, Database, ReadOnly, Row, Sql

BUSY_SECONDS = 60.0
MOUNTS = Path("/proc/self/mounts")

_ROWS_A_STATEMENT = 2048
_MAY_PASS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_NETWORK_DISKS = re.compile(r"nfs4?|cifs|smb3|9p|afs|ceph|lustre|gpfs|beegfs|vboxsf|virtiofs|fuse\..*")


class SqliteDatabase(Database):
    driver_error = sqlite3.Error

    def __init__(self, url: str) -> None:
        self._path = path = Path(url.partition(":///")[2]).expanduser().absolute()
        self.location = str(path)
        if os.path.isdir(path) or path.name == ":memory:":
            raise StoreError("A SQLite store is a file. Give its path, as in sqlite:///results.db.")
        # In this order, since another process may create the file between the two questions.
        self.read_only = os.path.exists(path) and not _is_writable(path)
        if not self.read_only:
            _make_folder(path)
        super().__init__()

    def connect(self) -> Connection:
        if self.read_only:
            # Without a log, nobody is writing. SQLite would try to create one unless told so.
            has_log = any(os.path.exists(f"{self._path.resolve()}-{each}") for each in ("wal", "journal"))
            return _SqliteConnection(self._path, "mode=ro" if has_log else "immutable=1")
        connection = _SqliteConnection(self._path, "mode=rwc")
        try:
            wanted = "delete" if _is_on_network(self._path.resolve()) else "wal"
            if connection.value(f"PRAGMA journal_mode = {wanted}") == "wal":
                connection.execute("PRAGMA synchronous = NORMAL")  # Only a power cut can undo a commit.
        except BaseException:
            connection.raw.close()
            raise
        return connection

    @staticmethod
    def leave_to_parent(connections: list[Connection]) -> None:
        # While these are open, SQLite believes that the child holds file locks which only the parent has.
        for connection in connections:
            connection.raw.close()

    def can_reuse(self) -> bool:
        return not self.read_only and super().can_reuse()  # An immutable connection sees no later write.

    def error_kind(self, error: Exception) -> type[StoreError]:
        if _code(error) == sqlite3.SQLITE_READONLY:
            return ReadOnly
        return StoreUnavailable if _code(error) in _MAY_PASS else StoreError


class _SqliteConnection(Connection):
    dialect = "sqlite"
    clustered = "WITHOUT ROWID"

    def __init__(self, path: Path, options: str) -> None:
        self._patience = BUSY_SECONDS
        self.raw = sqlite3.connect(
            f"file:{quote(os.fsencode(path))}?{options}",
            timeout=0.2,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )

    def begin(self, write: bool, patient: bool = False) -> None:
        self._patience = math.inf if patient else BUSY_SECONDS
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def execute(self, sql: str, *values: object) -> list[Row]:
        # Waiting here, and not in SQLite, lets Ctrl-C through. SQLite does not wait for some locks at all.
        deadline = time.monotonic() + self._patience
        while True:
            try:
                rows: list[Row] = self.raw.execute(sql, values).fetchall()
                return rows
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def stream(self, sql: str) -> Iterator[Row]:
        yield from self.raw.execute(sql)

    def insert(self, table: str, columns: str, values: Sequence[object]) -> None:
        # Not executemany, which waits for the GIL after each row. Powers of two keep the statements few.
        # OR FAIL spares SQLite a journal for each statement; an error undoes the whole transaction anyway.
        width, start = columns.count(",") + 1, 0
        most = min(_ROWS_A_STATEMENT, self.raw.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width)
        marks = f"({','.join('?' * width)})"
        while left := (len(values) - start) // width:
            size = 1 << min(most, left).bit_length() - 1
            statement = f"INSERT OR FAIL INTO {table} ({columns}) VALUES {','.join([marks] * size)}"
            self.raw.execute(statement, values[start : start + size * width])
            start += size * width

    def lock_store(self) -> None:
        """A writer holds the whole file already."""

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def using_index(self, name: str) -> str:
        return f"INDEXED BY {name}"

    def contains_ascii(self, column: str, pattern: str) -> Sql:
        return f"{column} LIKE ? ESCAPE '/'", [pattern]

    def contains_unicode(self, column: str, letters: Sequence[str]) -> Sql:
        # GLOB skips ahead to a plain first letter, several times faster than it tries a set everywhere.
        patterns = [f"*{''.join(map(_one_of, [first, *letters[1:]]))}*" for first in letters[0]]
        return f"({' OR '.join([f'{column} GLOB ?'] * len(patterns))})", patterns

    def json_leaves(self, document: str, index: int | None) -> str:
        nodes = f"json_tree({document}, '${'' if index is None else [index]}')"
        return f"SELECT atom AS leaf FROM {nodes} WHERE type IN ('text', 'integer', 'real')"


def _one_of(letters: str) -> str:
    return f"[{letters}]" if re.search(r"..|[*?[]", letters) else letters


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)


def _make_folder(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        ignore = path.with_name(".gitignore")
        if path.parent.name == DEFAULT_PATH.parent.name and not ignore.exists():
            ignore.write_text("*\n")
    except OSError as error:
        raise StoreError(
            f"Cannot make the store at {path}: {error.strerror}. Set EVALMESH_URL to keep it elsewhere."
        ) from None


def _is_on_network(path: Path) -> bool:
    """A write-ahead log needs memory that all its users share, which two machines cannot have."""
    if not MOUNTS.exists():
        return path.drive.startswith("\\\\")
    mounts = (line.split() for line in os.fsdecode(MOUNTS.read_bytes()).splitlines())
    kinds = {folder.replace("\\040", " "): kind for _, folder, kind, *_ in mounts}
    nearest = next((kinds[folder] for folder in map(str, path.parents) if folder in kinds), "")
    return bool(_NETWORK_DISKS.fullmatch(nearest))
