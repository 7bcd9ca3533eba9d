import pytest

from evalmesh.experiments import connection


@pytest.fixture(autouse=True)
def scratch_store(tmp_path, monkeypatch):
    """Each test has a working folder, and so a default store, of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(connection, "_chosen", (None, None))
    monkeypatch.setattr(connection, "_open", opened := {})
    yield
    for store in opened.values():
        store.close()
