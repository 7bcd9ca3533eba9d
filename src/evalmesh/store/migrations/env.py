"""Alembic runs this, on the connection and in the transaction that `Database` has opened."""

from alembic import context

from evalmesh.store import schema

context.configure(connection=context.config.attributes["connection"], version_table=schema.version.name)
context.run_migrations()
