"""Reading a store of an earlier release that may not be written, through an upgraded copy."""

import shutil
import tempfile
import weakref

from evalmesh.store.base import StoreError
from evalmesh.store.database import Database
from evalmesh.store.sql import SqlStore
from evalmesh.store.sqlite import SqliteDatabase
from evalmesh.store.types import RunQuery


def upgraded_copy(old: Database) -> SqlStore:
    """The copy is a temporary SQLite file. It refuses writes, which would be lost with it."""
    try:
        folder = tempfile.mkdtemp(prefix="evalmesh-")
    except OSError as error:
        raise StoreError(f"Cannot make a copy of the store at {old.location}: {error.strerror}.") from None
    copy = SqliteDatabase(f"sqlite:///{folder}/copy.db")
    weakref.finalize(copy, shutil.rmtree, folder, ignore_errors=True)
    copy.location = old.location
    with old.transaction() as connection:
        copy.upgrade(source=connection)
    with SqlStore(copy) as store:
        for _ in store.iter_runs(RunQuery()):  # This saves each summary, while that is still possible.
            pass
    copy.read_only = True
    return store
