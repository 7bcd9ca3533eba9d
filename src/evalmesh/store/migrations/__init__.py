"""Upgrading a store of an earlier release. Nothing else in evalmesh imports Alembic or SQLAlchemy."""

from collections.abc import Callable
from itertools import islice

import sqlalchemy as sa
from alembic import command, config

from evalmesh.store.database import Connection
from evalmesh.store.schema import VERSION_TABLE

_ROWS_AT_ONCE = 200


def upgrade(target: Connection, begin: Callable[[], None], source: Connection | None = None) -> None:
    """Run the missing migrations, in the one transaction that `begin` opens, after copying any `source`.

    The scripts find `insert`, which adds many rows at once, among the configuration's attributes.
    """
    engine = sa.create_engine(f"{target.dialect}://", creator=lambda: target.raw, poolclass=sa.StaticPool)
    try:
        with engine.begin() as connection:
            begin()
            settings = config.Config(attributes={"connection": connection, "insert": target.insert})
            settings.set_main_option("script_location", "evalmesh.store:migrations")
            if source is not None:
                command.upgrade(settings, source.value(f"SELECT version_num FROM {VERSION_TABLE}"))
                _copy(source, target, sa.inspect(connection))
            command.upgrade(settings, "head")
    except sa.exc.DBAPIError as error:
        raise error.orig or error from None


def _copy(source: Connection, target: Connection, layout: sa.Inspector) -> None:
    for table in set(layout.get_table_names()) - {VERSION_TABLE}:
        columns = ", ".join(each["name"] for each in layout.get_columns(table))
        rows = source.stream(f"SELECT {columns} FROM {table}")
        while values := [value for row in islice(rows, _ROWS_AT_ONCE) for value in row]:
            target.insert(table, columns, values)
