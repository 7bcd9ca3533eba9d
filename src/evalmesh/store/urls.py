"""Stores by URL."""

import os
from contextlib import ExitStack

from evalmesh.core.extras import require
from evalmesh.store.base import DEFAULT_PATH, Store, StoreError
from evalmesh.store.database import Database


def store_url(url: str | None = None) -> str:
    """Return the URL given, else `EVALMESH_URL`, else that of the store in the working folder."""
    return url or os.environ.get("EVALMESH_URL") or f"sqlite:///{DEFAULT_PATH.absolute()}"


def open_store(url: str | None = None, token: str | None = None) -> Store:
    """Open a store, creating or upgrading it if need be.

    `url` starts with `sqlite:///`, `postgresql://`, `http://` or `https://`. It defaults to `EVALMESH_URL`,
    and then to the store in the working folder. `token` is a server's, and defaults to `EVALMESH_TOKEN`.

        with open_store("sqlite:///results.db") as store:
            print(store.run("latest").summary.done)
    """
    url = store_url(url)
    scheme = url.partition("://")[0].partition("+")[0].lower()
    if scheme in ("http", "https"):
        from evalmesh.store.http import HttpStore

        return HttpStore(url, token or os.environ.get("EVALMESH_TOKEN"))
    if scheme not in ("sqlite", "postgresql", "postgres") or "://" not in url:
        raise StoreError("A store's URL must start with sqlite:///, postgresql://, http:// or https://.")
    if token:
        raise StoreError("Only an evalmesh server takes a token. Give its http:// or https:// URL.")
    database = _database(scheme, url)
    with ExitStack() as unless_used:
        unless_used.callback(database.close)
        if not database.create_or_upgrade():
            from evalmesh.store.copies import upgraded_copy

            return upgraded_copy(database)
        unless_used.pop_all()
    from evalmesh.store.sql import SqlStore

    return SqlStore(database)


def _database(scheme: str, url: str) -> Database:
    if scheme == "sqlite":
        from evalmesh.store.sqlite import SqliteDatabase

        return SqliteDatabase(url)
    require("psycopg", "postgres")
    from evalmesh.store.postgres import PostgresDatabase

    return PostgresDatabase(url)
