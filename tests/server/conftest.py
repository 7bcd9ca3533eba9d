import httpx
import pytest

from evalmesh.experiments import connection
from evalmesh.store import open_store
from tests.server.running import TOKEN, serving_store
from tests.server.samples import fill


@pytest.fixture(autouse=True)
def no_store_chosen(monkeypatch):
    monkeypatch.setattr(connection, "_chosen", (None, None))
    monkeypatch.setattr(connection, "_open", {})


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """A store that holds the runs of `samples`. Tests may add others."""
    url = f"sqlite:///{tmp_path_factory.mktemp('sample') / 'store.db'}"
    fill(url)
    with open_store(url) as store:
        yield store


@pytest.fixture(scope="session")
def site(sample):
    with serving_store(sample) as url:
        yield url


@pytest.fixture(scope="session")
def locked_site(sample):
    with serving_store(sample, TOKEN) as url:
        yield url


@pytest.fixture
def client(site):
    with httpx.Client(base_url=site, trust_env=False, timeout=60) as opened:
        yield opened


@pytest.fixture
def stranger(locked_site):
    """A client of the server with a token, which has not given it."""
    with httpx.Client(base_url=locked_site, trust_env=False, timeout=60) as opened:
        yield opened
