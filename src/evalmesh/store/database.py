"""Transactions and the schema's version, over either database's own driver."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from typing import Any, ClassVar

from evalmesh.core.plain import clean_text
from evalmesh.runtime.forks import PerProcess
from evalmesh.store.base import StoreError
from evalmesh.store.schema import REVISIONS, SCHEMA, VERSION_TABLE

Row = tuple[Any, ...]
Sql = tuple[str, Sequence[object]]
"""A piece of SQL, and the values for its `?` marks."""

_MAX_IDLE = 8
_MAX_VALUES = 900
_log = logging.getLogger("evalmesh")


class ReadOnly(StoreError):
    """This process may not write to the store."""


class Connection(ABC):
    """All that differs between SQLite and PostgreSQL, once connected."""

    raw: Any
    dialect: ClassVar[str]
    """SQLAlchemy's name for the driver."""
    clustered: ClassVar[str] = ""
    """Ends the definition of a table that is best kept in the order of its key."""
    for_update: ClassVar[str] = ""
    """Ends a query whose rows other writers must wait for."""

    @abstractmethod
    def begin(self, write: bool, patient: bool = False) -> None:
        """With `patient`, wait for other writers for as long as they take."""

    @abstractmethod
    def execute(self, sql: str, *values: object) -> list[Row]: ...

    @abstractmethod
    def stream(self, sql: str) -> Iterator[Row]:
        """Yield a query's rows without holding them all."""

    @abstractmethod
    def insert(self, table: str, columns: str, values: Sequence[object]) -> None:
        """Add rows in the database's fastest way. Their values run end to end, in one flat sequence."""

    @abstractmethod
    def lock_store(self) -> None:
        """Wait for any other transaction that has called this."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def contains_unicode(self, column: str, letters: Sequence[str]) -> Sql:
        """A condition: the text has a stretch with one character from each of `letters` in turn."""

    @abstractmethod
    def contains_ascii(self, column: str, pattern: str) -> Sql:
        """A condition: the text is like a pattern whose escape is `/`, in any letter case."""

    @abstractmethod
    def json_leaves(self, document: str, index: int | None) -> str:
        """A query for each text and number, as `leaf`, in a JSON array or under one index of it."""

    def analyse(self) -> None:  # noqa: B027
        """Tell the planner how large the runs are now, if it goes by that."""

    def using_index(self, name: str) -> str:
        """What follows a table's name to insist on an index, if the planner needs telling."""
        return ""

    def value(self, sql: str, *values: object) -> Any:
        """Return the first column of the first row, or None."""
        return rows[0][0] if (rows := self.execute(sql, *values)) else None


class Database(ABC):
    """Keeps connections for reuse, and turns the driver's errors into `StoreError`."""

    location: str
    driver_error: type[Exception]

    def __init__(self) -> None:
        self._idle = PerProcess(list[Connection], on_fork=self.leave_to_parent)

    @abstractmethod
    def connect(self) -> Connection: ...

    @abstractmethod
    def error_kind(self, error: Exception) -> type[StoreError]:
        """Say whether the driver's error may pass, or is for want of the right to write."""

    @staticmethod
    @abstractmethod
    def leave_to_parent(connections: list[Connection]) -> None:
        """In a forked child, give up the connections that were idle."""

    def can_reuse(self) -> bool:
        return len(self._idle.get()) < _MAX_IDLE

    def close(self) -> None:
        for connection in self._idle.pop() or ():
            connection.raw.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        """A reader sees one moment. Writers queue: all of them on SQLite, else at the rows they lock."""
        try:
            connection = self._begin(write)
            try:
                yield connection
                connection.execute("COMMIT")
            except BaseException:
                connection.raw.close()  # This rolls back, whatever state the connection is in.
                raise
        except (self.driver_error, OverflowError) as error:
            verb = "write to" if write else "read"
            message = f"Cannot {verb} the store at {self.location}: {_cause(error)}"
            raise self.error_kind(error)(message) from None
        if self.can_reuse():
            self._idle.get().append(connection)
        else:
            connection.raw.close()

    def _begin(self, write: bool) -> Connection:
        try:
            connection, is_new = self._idle.get().pop(), False
        except IndexError:
            connection, is_new = self.connect(), True
        try:
            connection.begin(write)
        except BaseException as error:
            is_lost = not is_new and isinstance(error, Exception) and getattr(connection.raw, "broken", False)
            connection.raw.close()
            if is_lost:  # The server restarted while the connection was idle.
                return self._begin(write)
            raise
        return connection

    def create_or_upgrade(self) -> bool:
        """Return False if the store is an earlier release's, and must stay so since it is read-only."""
        with self.transaction() as connection:
            revision = self._revision(connection)
        if revision is None:
            self._create()
        elif revision != REVISIONS[-1]:
            try:
                self.upgrade()
            except ReadOnly:
                return False
        return True

    def _create(self) -> None:
        with self.transaction(write=True) as connection:
            connection.lock_store()
            if self._revision(connection) is None:  # Another process may have got here first.
                for statement in SCHEMA.format(clustered=connection.clustered).split(";"):
                    connection.execute(statement)
                connection.execute(f"INSERT INTO {VERSION_TABLE} VALUES (?)", REVISIONS[-1])

    def upgrade(self, source: Connection | None = None) -> None:
        """It is one transaction, so a process that is killed half way leaves the store as it was.

        With a `source`, this store must be empty, and first becomes a copy of that one.
        """
        from evalmesh.store.migrations import upgrade

        def begin() -> None:
            connection.begin(write=True, patient=True)  # Another process may be upgrading it, for minutes.
            connection.lock_store()
            if source is not None:
                _log.warning(
                    "The store at %s is old and read-only. Upgrading a temporary copy.", self.location
                )
            elif self._revision(connection) != REVISIONS[-1]:
                connection.execute(f"DELETE FROM {VERSION_TABLE} WHERE 1 = 0")  # It fails if it is read-only.
                _log.warning("Upgrading the store at %s, which an earlier evalmesh wrote.", self.location)

        try:
            connection = self.connect()
            with closing(connection.raw):
                upgrade(connection, begin, source)
                connection.analyse()
        except self.driver_error as error:
            raise self.error_kind(error)(
                f"The store at {self.location} was written by an earlier evalmesh, and cannot be upgraded: "
                f"{_cause(error)} It is unchanged."
            ) from None

    def _revision(self, connection: Connection) -> str | None:
        if not connection.has_table(VERSION_TABLE):
            return None
        revision: str = connection.value(f"SELECT version_num FROM {VERSION_TABLE}")
        if revision not in REVISIONS:
            raise StoreError(
                f"The store at {self.location} was written by a newer evalmesh (schema {revision}; "
                f"this one reads up to {REVISIONS[-1]}). Upgrade evalmesh to open it."
            )
        return revision


def _cause(error: Exception) -> str:
    cause = " ".join(str(error).split()).removesuffix(".")
    return f"{cause}. Is the disk full?" if "disk I/O" in cause else f"{cause}."


def among(column: str, numbers: Iterable[int]) -> str:
    """A condition on whole numbers. They are written into it, so that there may be any number of them."""
    return f"{column} IN ({','.join([f'{number:d}' for number in numbers]) or 'NULL'})"


def parts_of(values: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield the marks and the values for `IN (...)`, in parts that any SQLite takes."""
    for start in range(0, len(values), _MAX_VALUES):
        part = values[start : start + _MAX_VALUES]
        yield ",".join("?" * len(part)), part


def at_positions(positions: Collection[int]) -> str:
    """A condition on distinct positions. A stretch with no gap is read in one pass."""
    if positions and (high := max(positions)) - (low := min(positions)) + 1 == len(positions):
        return f"position BETWEEN {low:d} AND {high:d}"
    return among("position", positions)


def in_range(start: int, stop: int | None) -> str:
    return f"position >= {start:d}" + ("" if stop is None else f" AND position < {stop:d}")


def all_of(conditions: Sequence[Sql]) -> Sql:
    values = [value for _, values in conditions for value in values]
    return " AND ".join(text for text, _ in conditions) or "1 = 1", values


def between(column: str, since: datetime | None, until: datetime | None) -> list[Sql]:
    """Conditions on a column of times."""
    ends = {">=": since, "<": until}
    return [(f"{column} {test} ?", [time.timestamp()]) for test, time in ends.items() if time is not None]


def equal_to(**values: str | None) -> Sql:
    """A condition that each column which is given has that value."""
    given = {column: as_column(value) for column, value in values.items() if value is not None}
    return " AND ".join([f"{column} = ?" for column in given]) or "1 = 1", list(given.values())


def as_column(text: str) -> str:
    """Spell out what a text column cannot hold: a NUL on PostgreSQL, and a lone surrogate anywhere."""
    return clean_text(text).replace("\0", "\ufffd")
