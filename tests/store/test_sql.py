"""What only a store in a database does: files, locks, caches and several processes at once."""

import gc
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from evalmesh.core.outcome import Status
from evalmesh.results.runs import RunStatus
from evalmesh.store import RunBusy, StoreError, open_store, sql, sqlite, summaries
from evalmesh.store.leases import new_lease
from evalmesh.store.types import Entry, ItemQuery, RunQuery
from tests.store.builders import broken, item, scored, start

READER = """
import os, sys
from evalmesh.store import StoreError, open_store, sql, sqlite
from evalmesh.store.types import Entry
if os.geteuid() == 0:  # Permissions do not bind root.
    os.setuid(65534)
try:
    store = open_store(sys.argv[1])
    print(store.run("latest").summary.metrics[0].passed)
    store.add_entry(Entry("project", "p", "support"))
except StoreError as error:
    print(error)
"""


def python(program, *arguments):
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def passing(count):
    return [item(n, scored("check", 1.0, True)) for n in range(count)]


def test_several_processes_create_and_write_one_store(database_url):
    program = (
        "import sys; from evalmesh.experiments import Dataset, evaluate, init\n"
        "import evalmesh.store.sql; print(flush=True); input(); init(sys.argv[1])\n"
        "Dataset.get_or_create('shared').insert([{'n': 1}])\n"
        "evaluate([{'n': n} for n in range(3000)], evaluators=[lambda n: n > 0], project='p')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", program, database_url], **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0] * 3
    with open_store(database_url) as store:
        assert [run.summary.metrics[0].passed for run in store.runs(RunQuery())] == [2999] * 3
        assert [entry.item_count for entry in store.entries("dataset")] == [3]


def test_a_file_that_another_process_has_just_made_is_not_taken_for_read_only(tmp_path, monkeypatch):
    path, access = tmp_path / "store.db", os.access

    def create_just_after(*arguments):
        is_allowed = access(*arguments)
        path.touch()
        return is_allowed

    monkeypatch.setattr(os, "access", create_just_after)
    with open_store(f"sqlite:///{path}") as store:
        store.add_entry(Entry("project", "a", "first"))
        assert len(store.entries("project")) == 1


def test_a_forked_child_writes_on_after_its_parent_closes_the_store(database_url):
    program = """
import os, sys
from evalmesh.store import open_store
from evalmesh.store.types import Entry
store, (child_says, to_parent), (parent_says, to_child) = open_store(sys.argv[1]), os.pipe(), os.pipe()
if not os.fork():
    store.add_entry(Entry("project", "a", "before"))
    os.write(to_parent, b"."), os.read(parent_says, 1)
    store.add_entry(Entry("project", "b", "after"))
    os._exit(0)
os.read(child_says, 1), store.entries("project"), store.close(), os.write(to_child, b"."), os.wait()
"""
    python(program, database_url)
    with open_store(database_url) as store:
        assert [entry.name for entry in store.entries("project")] == ["after", "before"]


def test_a_new_sqlite_store_imports_no_migration_tool(sqlite_url):
    program = (
        "import sys; from evalmesh.store import open_store; open_store(sys.argv[1]); print(*sys.modules)"
    )
    assert not {"alembic", "sqlalchemy"} & set(python(program, sqlite_url).split())


def test_a_lease_that_is_not_renewed_expires(sqlite_url, monkeypatch):
    with open_store(sqlite_url) as store:
        run, token = start(store)
        monkeypatch.setattr(sql, "LEASE_SECONDS", -1)
        assert store.run(run.id).status == "interrupted"
        store.save_items(run.id, token, [])
        store.claim_run(run, new_lease())
        with pytest.raises(RunBusy):
            store.save_items(run.id, token, [])


@pytest.fixture
def items_read(monkeypatch):
    """The sizes of the pages that were read to make summaries."""
    sizes, read_items = [], summaries.read_items

    def counting(connection, numbers, positions):
        sizes.append(len(positions))
        return read_items(connection, numbers, positions)

    monkeypatch.setattr(summaries, "read_items", counting)
    return sizes


def test_items_that_are_saved_in_parts_never_have_the_run_counted_again(sqlite_url, items_read):
    with open_store(sqlite_url) as store:
        run, token = start(store, total=50, evaluations=["check", "judge"])
        for n, part in enumerate(passing(50)):
            store.save_items(run.id, token, [replace(part, status=Status.PENDING)])
            assert [each.scored for each in store.run(run.id).summary.metrics] == [n + 1, n]
            store.save_items(run.id, token, [item(n, *part.outcomes, scored("judge", 0.5))])
        store.update_run(replace(run, status=RunStatus.COMPLETED), token)
        assert store.run(run.id).summary.done == 50
        assert sum(items_read) == 50


def test_a_resume_does_not_count_the_run_again_for_each_batch(sqlite_url, items_read, monkeypatch):
    monkeypatch.setattr(sql, "_REBUILD_SHARE", 1e-9)
    with open_store(sqlite_url) as store:
        run, token = start(store, [item(n, broken("check")) for n in range(50)])
        for each in passing(50):
            store.save_items(run.id, token, [each])
        for _ in range(3):
            assert store.run(run.id).summary.metrics[0].passed == 50
        assert sum(items_read) == 100


def test_a_summary_is_not_cached_over_a_write_that_came_meanwhile(sqlite_url, monkeypatch):
    with open_store(sqlite_url) as store, open_store(sqlite_url) as writer:
        run, token = start(store, passing(1), total=2)
        with store.database.transaction(write=True) as connection:
            connection.execute("UPDATE evalmesh_runs SET tally = NULL, summary = NULL")
        compute = summaries.compute

        def overtaken(*arguments):
            monkeypatch.undo()
            writer.save_items(run.id, token, passing(2)[1:])
            return compute(*arguments)

        monkeypatch.setattr(summaries, "compute", overtaken)
        assert [store.run(run.id).summary.done for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("locked", ["file", "folder", "both"])
def test_a_read_only_file_is_read_and_left_as_it_was(locked):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a store?#.db")
        with open_store(f"sqlite:///{path}") as store:
            start(store, passing(3))
        path.chmod(0o666 if locked == "folder" else 0o444)
        path.parent.chmod(0o777 if locked == "file" else 0o555)
        passed, refusal = python(READER, f"sqlite:///{path}").splitlines()
        assert (passed, "readonly" in refusal, os.listdir(folder)) == ("3", True, [path.name])


def test_a_reader_with_no_right_to_write_sees_what_a_running_process_saves():
    with tempfile.TemporaryDirectory() as folder, open_store(f"sqlite:///{folder}/store.db") as store:
        start(store, passing(3))
        for path in [*Path(folder).iterdir(), Path(folder)]:
            path.chmod(0o555)
        assert python(READER, f"sqlite:///{folder}/store.db").startswith("3\n")
        os.chmod(folder, 0o755)


def test_an_old_read_only_file_is_read_through_a_copy_that_is_then_deleted(tmp_path, monkeypatch):
    with closing(sqlite3.connect(path := tmp_path / "old.db")) as old:
        old.executescript((Path(__file__).parent / "fixtures" / "0001.sql").read_text())
    before = path.read_bytes()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)  # Permissions do not bind root.
    with open_store(f"sqlite:///{path}") as store:
        assert (store.run("fixture").summary.metrics[0].mean, store.location) == (0.5, str(path))
        with pytest.raises(StoreError, match="readonly"):
            store.delete_run(store.run("fixture").id)
    del store
    gc.collect()
    assert (path.read_bytes(), os.listdir(tmp_path)) == (before, ["old.db"])


@pytest.mark.services
def test_a_read_only_database_is_read(postgres_url):
    with open_store(postgres_url) as store:
        run, token = start(store, passing(3))
        store.save_items(run.id, token, passing(1))
        store.save_items(run.id, token, passing(2))
    with open_store(f"{postgres_url}?options=-c%20default_transaction_read_only%3Don") as store:
        assert store.run(run.id).summary.done == 3
        with pytest.raises(StoreError, match="read-only"):
            store.save_items(run.id, token, [])


@pytest.mark.services
def test_nothing_is_left_in_a_session_for_a_pooler_to_lose(postgres_url):
    with open_store(postgres_url) as store:
        for _ in range(7):
            start(store, passing(2))
        with store.database.transaction(write=True) as connection:
            assert connection.execute("SELECT name FROM pg_prepared_statements") == []
            assert connection.execute("SELECT name FROM pg_settings WHERE source = 'session'") == [
                ("transaction_isolation",)
            ]
            assert connection.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []


@pytest.mark.services
def test_postgres_learns_of_a_large_run_while_it_is_written(postgres_url):
    with open_store(postgres_url) as store:
        start(store, passing(5000))
        with store.database.transaction() as connection:
            plan = connection.value("EXPLAIN (FORMAT JSON) SELECT 1 FROM evalmesh_outcomes WHERE run = 1")
    assert plan[0]["Plan"]["Plan Rows"] > 4000


def test_sqlite_needs_no_more_than_999_variables(sqlite_url):
    with open_store(sqlite_url) as store:
        with store.database.transaction() as connection:
            connection.raw.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        run, token = start(store, passing(3000))
        store.save_items(run.id, token, passing(3000)[::2])
        assert store.items(run.id, ItemQuery(positions=list(range(0, 3000, 2)), limit=2000)).total == 1500
        assert store.run(run.id).summary.done == 3000


@pytest.mark.parametrize(("disk", "journal"), [("ext4", "wal"), ("nfs4", "delete"), ("fuse.sshfs", "delete")])
def test_a_file_on_a_network_disk_has_no_write_ahead_log(disk, journal, tmp_path, monkeypatch):
    mounts = tmp_path / "mounts"
    mounts.write_text(f"/dev/a / nfs rw 0 0\nhost:/b {tmp_path}/a\\040disk {disk} rw 0 0\n")
    monkeypatch.setattr(sqlite, "MOUNTS", mounts)
    with open_store(f"sqlite:///{tmp_path}/a disk/deep/store.db") as store:
        assert start(store, passing(2))[0].summary.done == 2
        with store.database.transaction() as connection:
            assert connection.value("PRAGMA journal_mode") == journal


def test_a_store_that_cannot_be_opened_says_why_and_shows_no_password(tmp_path):
    from tests.services import free_port

    (tmp_path / "notes.db").write_text("Not a database. " * 20)
    causes = {
        f"sqlite:///{tmp_path}/notes.db": "not a database",
        f"sqlite:///{tmp_path}": "is a file",
        f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db?password=hunter2": "refused",
        f"postgresql+psycopg://me:hunter2/%@127.0.0.1:{free_port()}/db": "refused",
        "postgresql://me:a@hunter2@127.0.0.1/db": "cannot be read",
        "postgresql://me@127.0.0.1/db?password=hunter2%": "cannot be read",
        "mysql://me:hunter2@127.0.0.1/db": "must start with",
    }
    for url, cause in causes.items():
        with pytest.raises(StoreError, match=cause) as raised:
            open_store(url)
        assert "hunter2" not in str(raised.value)
