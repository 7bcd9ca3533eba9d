"""What only a store in a database does: migrations, old files, and several processes at once."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from evalmesh.store import RunBusy, StoreError, open_store, schema, sql
from evalmesh.store.database import migrate
from evalmesh.store.leases import new_lease
from evalmesh.store.types import ItemQuery, RunQuery
from tests.store.builders import start

DATABASES = pytest.mark.parametrize(
    "store_url", ["sqlite", pytest.param("postgres", marks=pytest.mark.services)], indirect=True
)


@DATABASES
def test_the_migrations_build_todays_schema(store):
    with store.database.transaction(write=True) as connection:
        schema.metadata.drop_all(connection)
        schema.version.drop(connection)
        migrate(connection)
        context = MigrationContext.configure(connection, opts={"version_table": schema.version.name})
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISIONS[-1]


@pytest.mark.parametrize("revision", schema.REVISIONS)
def test_a_store_of_every_schema_opens(revision, tmp_path):
    """The fixtures are dumps of real stores, and are never edited."""
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript((Path(__file__).parent / "fixtures" / f"{revision}.sql").read_text())
    with open_store(f"sqlite:///{tmp_path}/old.db") as store:
        run = store.run("fixture")
        assert [(each.name, each.mean, each.coverage) for each in run.summary.metrics] == [
            ("exact", 0.5, "2 of 3 scored, 1 not run"),
            ("judged", 0.8, "1 of 3 scored, 1 error, 1 not run"),
        ]
        [found] = store.items(run.id, ItemQuery(metric="judged", min_value=0.5)).items
        assert (found.inputs, found.outputs, found.outcomes[1].value.reasoning) == (
            {"n": 1},
            {"half": 1},
            "Fine.",
        )
        assert [item.metadata for item in store.dataset_items(run.dataset_id, 0, 1)] == [{"tier": "gold"}]


@DATABASES
def test_a_newer_store_is_refused(store, store_url):
    with store.database.transaction(write=True) as connection:
        connection.execute(sa.update(schema.version).values(version_num="9999"))
    with pytest.raises(StoreError, match="newer evalmesh"):
        open_store(store_url)


@DATABASES
def test_several_processes_create_and_write_one_store(store_url):
    program = (
        "import sys; from evalmesh.experiments import Dataset, evaluate, init\n"
        "import evalmesh.store.sql; print(flush=True); input(); init(sys.argv[1])\n"
        "Dataset.get_or_create('shared').insert([{'n': 1}])\n"
        "evaluate([{'n': n} for n in range(3000)], evaluators=[lambda n: n > 0], project='p')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", program, store_url], **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0] * 3
    with open_store(store_url) as store:
        assert [run.summary.metrics[0].passed for run in store.runs(RunQuery())] == [2999] * 3
        assert [entry.item_count for entry in store.entries("dataset")] == [3]


def test_a_lease_that_is_not_renewed_expires(sqlite_url, monkeypatch):
    with open_store(sqlite_url) as store:
        run, token = start(store)
        monkeypatch.setattr(sql, "LEASE_SECONDS", -1)
        assert store.run(run.id).status == "interrupted"
        store.save_items(run.id, token, [])
        store.claim_run(run, new_lease())
        with pytest.raises(RunBusy):
            store.save_items(run.id, token, [])


def test_a_store_that_cannot_be_opened_says_why_and_shows_no_password(tmp_path):
    from tests.services import free_port

    (tmp_path / "notes.db").write_text("Not a database. " * 20)
    causes = {
        f"sqlite:///{tmp_path}/notes.db": "not a database",
        f"sqlite:///{tmp_path}": "is a file",
        f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db?password=hunter2": "refused",
        "mysql://me:hunter2@127.0.0.1/db": "must start with",
    }
    for url, cause in causes.items():
        with pytest.raises(StoreError, match=cause) as raised:
            open_store(url)
        assert "hunter2" not in str(raised.value)
