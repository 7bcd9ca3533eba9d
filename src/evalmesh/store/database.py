"""Connections, transactions and the schema's version, on SQLite and PostgreSQL."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from evalmesh.core.extras import require
from evalmesh.runtime.forks import start_now_and_after_fork
from evalmesh.store import schema
from evalmesh.store.base import StoreError
from evalmesh.store.urls import DEFAULT_PATH

BUSY_SECONDS = 60
_SCHEMA_LOCK = 0x6576616C  # Any number that other programs are unlikely to lock.
_ROWS_A_STATEMENT = 1024


class Database:
    def __init__(self, url: str) -> None:
        try:
            parsed = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise StoreError("The store's URL cannot be read. See docs/store.md for its forms.") from None
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        if self.is_sqlite:
            path = Path(url.partition(":///")[2]).expanduser().absolute()
            self.location, self.engine = str(path), _sqlite(path)
        else:
            require("psycopg", "postgres")
            shown = sa.URL.create("postgresql", parsed.username, None, parsed.host, parsed.port)
            self.location = f"{shown}/{parsed.database or ''}"
            parsed = parsed.set(
                drivername="postgresql+psycopg", query={"connect_timeout": "10", **parsed.query}
            )
            self.engine = sa.create_engine(parsed, pool_pre_ping=True, max_overflow=-1)
        start_now_and_after_fork(self)
        self._bring_up_to_date()

    def start_afresh(self) -> None:
        self.engine.dispose(close=False)

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sa.Connection]:
        """A reader sees one moment. Writers queue: all of them on SQLite, else at the rows they lock."""
        try:
            with self.engine.connect() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                elif not write:
                    connection.execution_options(isolation_level="REPEATABLE READ")
                yield connection
                connection.commit()
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            hint = " Is the disk full?" if "disk I/O" in cause else ""
            verb = "write to" if write else "read"
            raise StoreError(f"Cannot {verb} the store at {self.location}: {cause}.{hint}") from None

    def insert(self, connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
        """Add rows that hold every column in order, several times faster than `Table.insert`."""
        if not self.is_sqlite:
            cursor: Any = connection.connection.cursor()
            with (
                _as_sqlalchemy_error(self.engine),
                cursor,
                cursor.copy(f"COPY {table.name} FROM STDIN") as copy,
            ):
                for row in rows:
                    copy.write_row(row)
            return
        # Not executemany, which waits for the GIL after each row. Powers of two keep the statements few.
        marks, start = f"({','.join('?' * len(table.columns))})", 0
        while start < len(rows):
            size = min(_ROWS_A_STATEMENT, 1 << (len(rows) - start).bit_length() - 1)
            values = tuple(chain.from_iterable(rows[start : start + size]))
            connection.exec_driver_sql(f"INSERT INTO {table.name} VALUES {','.join([marks] * size)}", values)
            start += size

    def _bring_up_to_date(self) -> None:
        with self.transaction() as connection:
            if self._revision(connection) == schema.REVISIONS[-1]:
                return
        with self.transaction(write=True) as connection:
            if not self.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            revision = self._revision(connection)  # Another process may have got here first.
            if revision is None:
                schema.metadata.create_all(connection)
                schema.version.create(connection, checkfirst=True)
                connection.execute(schema.version.insert().values(version_num=schema.REVISIONS[-1]))
            elif revision != schema.REVISIONS[-1]:
                migrate(connection)

    def _revision(self, connection: sa.Connection) -> str | None:
        if not sa.inspect(connection).has_table(schema.version.name):
            return None
        revision: str | None = connection.scalar(sa.select(schema.version))
        if revision is not None and revision not in schema.REVISIONS:
            raise StoreError(
                f"The store at {self.location} was written by a newer evalmesh (schema {revision}; "
                f"this one reads up to {schema.REVISIONS[-1]}). Upgrade evalmesh to open it."
            )
        return revision


def migrate(connection: sa.Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "evalmesh.store:migrations")
    command.upgrade(settings, "head")


@contextmanager
def _as_sqlalchemy_error(engine: sa.Engine) -> Iterator[None]:
    try:
        yield
    except engine.dialect.loaded_dbapi.Error as error:
        raise sa.exc.DBAPIError(None, None, error) from None


def _sqlite(path: Path) -> sa.Engine:
    if path.is_dir() or path.name == ":memory:":
        raise StoreError("A SQLite store is a file. Give its path, as in sqlite:///results.db.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        ignore = path.with_name(".gitignore")
        if path.parent.name == DEFAULT_PATH.parent.name and not ignore.exists():
            ignore.write_text("*\n")
    except OSError as error:
        raise StoreError(
            f"Cannot make the store at {path}: {error.strerror}. Set EVALMESH_URL to keep it elsewhere."
        ) from None
    return sa.create_engine(
        "sqlite://", creator=lambda: _connect(path), poolclass=sa.QueuePool, max_overflow=-1
    )


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # This one statement does not wait for a busy file.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = NORMAL")  # With WAL, only a power cut can undo a commit.
    return connection
