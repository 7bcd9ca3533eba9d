"""A store in PostgreSQL. No setting or lock outlasts its transaction, so a pooler may stand in between."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from evalmesh.store.base import StoreError, StoreUnavailable
from evalmesh.store.database import Connection, Database, ReadOnly, Row, Sql

_LOCK = 0x6576616C  # Any number that other programs are unlikely to lock.
_URL = re.compile(r"[^:]+://(?:(?P<user>[^:/@]*)(?::(?P<password>[^@]*))?@)?(?P<rest>[^@/]*(?:/.*)?)")
# Until it has analysed a new run, PostgreSQL takes it to be small, and would sort it all to fill one page.
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL enable_sort = off; SET LOCAL jit = off"


class PostgresDatabase(Database):
    driver_error = psycopg.Error

    def __init__(self, url: str) -> None:
        self._options = options = {"connect_timeout": "10", "client_encoding": "utf8", **_parse(url)}
        user = f"{options['user']}@" if "user" in options else ""
        port = f":{options['port']}" if "port" in options else ""
        self.location = f"postgresql://{user}{options.get('host', '')}{port}/{options.get('dbname', '')}"
        super().__init__()

    def connect(self) -> Connection:
        return _PostgresConnection(self._options)

    @staticmethod
    def leave_to_parent(connections: list[Connection]) -> None:
        """Closing them would end the parent's sessions."""

    def error_kind(self, error: Exception) -> type[StoreError]:
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction | psycopg.errors.InsufficientPrivilege):
            return ReadOnly
        return StoreUnavailable if isinstance(error, psycopg.OperationalError) else StoreError


class _PostgresConnection(Connection):
    dialect = "postgresql+psycopg"
    for_update = "FOR UPDATE"

    def __init__(self, options: dict[str, Any]) -> None:
        self.raw = psycopg.connect(autocommit=True, prepare_threshold=None, **options)

    def begin(self, write: bool, patient: bool = False) -> None:
        self.raw.execute("BEGIN ISOLATION LEVEL READ COMMITTED" if write else _READ)

    def execute(self, sql: str, *values: object) -> list[Row]:
        cursor = self.raw.execute(sql.replace("?", "%s"), values or None)
        return [] if cursor.description is None else list(cursor.fetchall())

    def stream(self, sql: str) -> Iterator[Row]:
        with self.raw.cursor("evalmesh") as cursor:
            yield from cursor.execute(sql)

    def insert(self, table: str, columns: str, values: Sequence[object]) -> None:
        width = columns.count(",") + 1
        if values:
            with self.raw.cursor() as cursor, cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for start in range(0, len(values), width):
                    copy.write_row(values[start : start + width])

    def lock_store(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", _LOCK)

    def analyse(self) -> None:
        self.execute(
            "ANALYZE (SKIP_LOCKED) evalmesh_items (run, position, status), "
            "evalmesh_outcomes (run, metric, source, position, status, degraded)"
        )

    def has_table(self, name: str) -> bool:
        return bool(
            self.execute("SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)", name)
        )

    def contains_ascii(self, column: str, pattern: str) -> Sql:
        return f"{column} ILIKE ? ESCAPE '/'", [pattern]

    def contains_unicode(self, column: str, letters: Sequence[str]) -> Sql:
        return f"{column} ~ ?", ["".join(f"[{re.escape(each)}]" for each in letters)]

    def json_leaves(self, document: str, index: int | None) -> str:
        path = "$.**" if index is None else f"$[{index}].**"
        nodes = f"jsonb_path_query(CAST({document} AS jsonb), 'strict {path}') AS node"
        return f"SELECT node #>> '{{}}' AS leaf FROM {nodes} WHERE jsonb_typeof(node) IN ('string', 'number')"


def _parse(url: str) -> dict[str, Any]:
    """The password is taken out first, since libpq's errors quote what it cannot read."""
    try:
        if parts := _URL.fullmatch(url):
            account = {name: unquote(parts[name]) for name in ("user", "password") if parts[name]}
            return account | conninfo_to_dict(f"postgresql://{parts['rest']}")
    except psycopg.Error:
        pass
    raise StoreError("The store's URL cannot be read. See docs/store.md for its forms.")
