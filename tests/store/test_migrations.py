"""Stores of earlier releases. The fixtures are dumps of real ones, and are never edited.

Beside each dump of a kind of database is, as JSON, what the release that wrote it read back.
"""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import sqlalchemy as sa

from evalmesh.results.metrics import item_status
from evalmesh.server.api import FoundItem
from evalmesh.store import StoreError, open_store, schema
from evalmesh.store.leases import new_lease
from evalmesh.store.types import ItemQuery, RunQuery
from tests.store.builders import item, scored

FIXTURES = Path(__file__).parent / "fixtures"
PAUSING = """
import sys
from evalmesh.store import open_store, postgres, sqlite

def pausing(insert):
    def paused(self, table, columns, values):
        insert(self, table, columns, values)
        if table == "evalmesh_outcomes" and values[:1] == [2]:
            print("half way", flush=True)
            input()
    return paused

for kind in (sqlite._SqliteConnection, postgres._PostgresConnection):
    kind.insert = pausing(kind.insert)
open_store(sys.argv[1]).close()
"""


def kind_of(url):
    return "sqlite" if url.startswith("sqlite") else "postgres"


def run_sql(url, script):
    if kind_of(url) == "sqlite":
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(script)


def engine_of(url):
    return sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)


def contents(url):
    with engine_of(url).connect() as connection:
        tables = sa.inspect(connection).get_table_names()
        return {
            name: sorted(map(repr, connection.exec_driver_sql(f"SELECT * FROM {name}"))) for name in tables
        }


def is_without_rowid(url, table):
    with engine_of(url).connect() as connection:
        found = connection.exec_driver_sql("SELECT sql FROM sqlite_master WHERE name = ?", (table,))
        return "WITHOUT ROWID" in found.scalar_one()


def layout(url):
    inspector = sa.inspect(engine_of(url))
    return {
        table: (
            {
                each["name"]: (
                    str(each["type"]),
                    each["nullable"],
                    each["default"],
                )
                for each in inspector.get_columns(table)
            },
            inspector.get_pk_constraint(table)["constrained_columns"],
            kind_of(url) == "sqlite" and is_without_rowid(url, table),
            {
                each["name"]: (
                    each["column_names"],
                    each["unique"],
                    list(map(str, each["dialect_options"].values())),
                )
                for each in inspector.get_indexes(table)
            },
        )
        for table in inspector.get_table_names()
    }


@pytest.fixture
def old_url(database_url):
    run_sql(database_url, (FIXTURES / f"0001-{kind_of(database_url)}.sql").read_text())
    return database_url


def unpriced(fields):
    """The first release kept no cost, which must read as unknown."""
    return (
        fields | {"cached_tokens": 0, "cost": None, "reused": 0, "unreported": 0}
        if "input_tokens" in fields
        else fields
    )


def assert_whole(url):
    expected = json.loads((FIXTURES / f"0001-{kind_of(url)}.json").read_text(), object_hook=unpriced)
    with open_store(url) as store:
        runs = store.runs(RunQuery())
        assert [(run.name, run.id, run.status) for run in runs] == [
            (name, each["id"], each["status"]) for name, each in expected.items()
        ]
        for run in runs:
            items = list(store.iter_items(run.id))
            assert [each.status for each in items] == [
                "pending" if each.status == "pending" else item_status(each) for each in items
            ]
            for new, old in zip(items, expected[run.name]["items"], strict=True):
                new = json.loads(msgspec.json.encode(FoundItem.of(new)))
                new.pop("task", None)
                assert new == old | ({"status": "fallback"} if new.get("status") == "fallback" else {})
            for each in run.summary.metrics:
                figures = [
                    each.passed,
                    each.failed,
                    each.measured,
                    each.skipped,
                    each.errors,
                    each.not_run,
                    each.mean,
                ]
                if not each.fallbacks:
                    assert figures == pytest.approx(expected[run.name]["metrics"][each.name])
            assert [each.name for each in run.summary.metrics] == list(expected[run.name]["metrics"])
        [dataset] = store.entries("dataset")
        assert [each.id for each in store.dataset_items(dataset.id, 0, 99)] == [f"q{n}" for n in range(7)]


def test_an_old_store_opens_whole(old_url):
    assert_whole(old_url)
    with open_store(old_url) as store:
        run = store.run("task")
        judged = run.summary.metrics[-1]
        assert (judged.passed, judged.fallbacks, judged.usage.input_tokens) == (2, 2, 60)
        assert (run.summary.task_errors, run.summary.statuses["fallback"]) == (1, 1)
        for query, expected in [
            (ItemQuery(metric="judged", metric_status="fallback"), [3, 4]),
            (ItemQuery(text="model is away"), [1]),
            (ItemQuery(text="this language"), [2]),
            (ItemQuery(metric="several.length", max_value=0.5), [3, 5]),
        ]:
            assert [each.position for each in store.items(run.id, query).items] == expected

        killed, lease = store.run("killed"), new_lease()
        store.claim_run(killed, lease)
        store.save_items(killed.id, lease.token, [item(2, scored("quick", 1.0, True), scored("slow", 0.5))])
        assert [each.scored for each in store.run("killed").summary.metrics] == [4, 3]


def test_old_runs_get_the_roles_that_are_certain(old_url):
    with open_store(old_url) as store:
        assert {run.name: run.roles for run in store.runs(RunQuery())} == {
            "task": {
                "input": "inputs.question",
                "output": "outputs.reply",
                "expected": "expected_outputs.city",
            },
            "table": {
                "input": "inputs.prompt",
                "output": "inputs.response",
                "context": "inputs.context",
                "expected": "inputs.target",
            },
            "ambiguous": {"input": "inputs.question"},
            "killed": {"output": "inputs.response"},
        }


def test_the_first_dump_opens(sqlite_url):
    run_sql(sqlite_url, (FIXTURES / "0001.sql").read_text())
    with open_store(sqlite_url) as store:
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
        assert [each.metadata for each in store.dataset_items(run.dataset_id, 0, 1)] == [{"tier": "gold"}]


def test_an_upgraded_store_has_the_schema_of_a_new_one(old_url):
    open_store(old_url).close()
    upgraded = layout(old_url)
    run_sql(old_url, "".join(f"DROP TABLE {table};" for table in upgraded))
    open_store(old_url).close()
    assert layout(old_url) == upgraded
    assert contents(old_url)[schema.VERSION_TABLE] == [repr((schema.REVISIONS[-1],))]


def half_way(url):
    """Return a process that has upgraded some of the runs, and goes on when it reads a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", PAUSING, url], **pipes)
    assert process.stdout.readline() == "half way\n"
    return process


def test_a_migration_that_is_killed_half_way_loses_nothing(old_url):
    # More than SQLite's cache holds, so that a part of the migration reaches the disk.
    run_sql(old_url, f"UPDATE evalmesh_items SET document = document || '{' ' * 500_000}'")
    before = contents(old_url)
    with half_way(old_url) as process:
        os.kill(process.pid, signal.SIGKILL)
    assert contents(old_url) == before
    assert_whole(old_url)


def test_a_second_process_waits_for_the_first_to_upgrade(old_url):
    program = "import sys; from evalmesh.store import open_store, sqlite; sqlite.BUSY_SECONDS = 0.3\n"
    program += "import evalmesh.store.migrations; print(flush=True)\n"
    program += "print(open_store(sys.argv[1]).run('task').total)"
    with (
        half_way(old_url) as first,
        subprocess.Popen(
            [sys.executable, "-c", program, old_url], stdout=subprocess.PIPE, text=True
        ) as second,
    ):
        second.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            second.wait(1)
        first.communicate("\n")
        assert (first.returncode, second.stdout.read(), second.wait()) == (0, "7\n", 0)
    assert_whole(old_url)


def test_a_newer_store_is_refused(database_url):
    open_store(database_url).close()
    run_sql(database_url, f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer evalmesh"):
        open_store(database_url)


@pytest.mark.parametrize(
    "database_url", [pytest.param("postgres", marks=pytest.mark.services)], indirect=True
)
def test_an_old_database_that_cannot_be_written_is_read_and_left_as_it_was(old_url):
    before, read_only = contents(old_url), f"{old_url}?options=-c%20default_transaction_read_only%3Don"
    assert_whole(read_only)
    with open_store(read_only) as store, pytest.raises(StoreError, match="readonly"):
        store.delete_run(store.run("task").id)
    assert contents(old_url) == before
