"""The tables as they are today. A change here needs a migration, and a new `REVISIONS` entry."""

from typing import Any

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, String, Table, Text

REVISIONS = ("0001",)
"""The migrations, oldest first. Knowing them here saves importing Alembic to open a current store."""

metadata = MetaData()


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


version = Table("evalmesh_version", MetaData(), _key("version_num", String(32)))

entries = Table(
    "evalmesh_entries",
    metadata,
    _key("id", Text),
    _required("kind", Text),
    _required("parent_id", Text),  # Empty rather than null, which a unique index would let repeat.
    _required("name", Text),
    _required("item_count", Integer),
    _required("document", Text),
    Index("evalmesh_entries_name", "kind", "parent_id", "name", unique=True),
)

# A dataset is its uploads, end to end. Items whose upload has no row here are staged.
uploads = Table(
    "evalmesh_uploads",
    metadata,
    _key("dataset_id", Text),
    _key("id", Text),
    _required("start", Integer),
    _required("size", Integer),
)

dataset_items = Table(
    "evalmesh_dataset_items",
    metadata,
    _key("dataset_id", Text),
    _key("upload_id", Text),
    _key("position", Integer),
    _required("document", Text),
)

runs = Table(
    "evalmesh_runs",
    metadata,
    Column("number", Integer, primary_key=True),
    _required("id", Text),
    _required("name", Text),
    _required("suite", Text),
    Column("project_id", Text),
    Column("application_id", Text),
    _required("dataset_id", Text),
    _required("document", Text),
    _required("tally", Text),
    _required("lease", Text),
    _required("updated", Double),
    Column("revision", Text),
    Index("evalmesh_runs_id", "id", unique=True),
)

items = Table(
    "evalmesh_items",
    metadata,
    _key("run", Integer),
    _key("position", Integer),
    _required("status", Text),
    _required("duration_ms", Double),
    _required("key_digest", BigInteger),
    _required("inputs_digest", BigInteger),
    _required("document", Text),
    # Filtering, sorting and pairing read this alone, however long the documents are.
    Index("evalmesh_items_brief", "run", "position", "status", "duration_ms", "key_digest", "inputs_digest"),
)

# A copy of the scores in the items' documents, as scores.py packs them.
scores = Table(
    "evalmesh_scores",
    metadata,
    _key("run", Integer),
    _key("metric", Integer),
    _key("block", Integer),
    _required("statuses", Text),
    _required("packed_values", LargeBinary),
)
