"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "evalmesh_entries",
        Column("id", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("parent_id", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("item_count", Integer, nullable=False),
        Column("document", Text, nullable=False),
    )
    op.create_index("evalmesh_entries_name", "evalmesh_entries", ["kind", "parent_id", "name"], unique=True)
    op.create_table(
        "evalmesh_uploads",
        Column("dataset_id", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("start", Integer, nullable=False),
        Column("size", Integer, nullable=False),
    )
    op.create_table(
        "evalmesh_dataset_items",
        Column("dataset_id", Text, primary_key=True),
        Column("upload_id", Text, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("document", Text, nullable=False),
    )
    op.create_table(
        "evalmesh_runs",
        Column("number", Integer, primary_key=True),
        Column("id", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("suite", Text, nullable=False),
        Column("project_id", Text),
        Column("application_id", Text),
        Column("dataset_id", Text, nullable=False),
        Column("document", Text, nullable=False),
        Column("tally", Text, nullable=False),
        Column("lease", Text, nullable=False),
        Column("updated", Double, nullable=False),
        Column("revision", Text),
    )
    op.create_index("evalmesh_runs_id", "evalmesh_runs", ["id"], unique=True)
    op.create_table(
        "evalmesh_items",
        Column("run", Integer, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("status", Text, nullable=False),
        Column("duration_ms", Double, nullable=False),
        Column("key_digest", BigInteger, nullable=False),
        Column("inputs_digest", BigInteger, nullable=False),
        Column("document", Text, nullable=False),
    )
    brief = ["run", "position", "status", "duration_ms", "key_digest", "inputs_digest"]
    op.create_index("evalmesh_items_brief", "evalmesh_items", brief)
    op.create_table(
        "evalmesh_scores",
        Column("run", Integer, primary_key=True),
        Column("metric", Integer, primary_key=True),
        Column("block", Integer, primary_key=True),
        Column("statuses", Text, nullable=False),
        Column("packed_values", LargeBinary, nullable=False),
    )
