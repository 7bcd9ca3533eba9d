"""The compose file's server, without Docker: its command runs here, on loopback."""

import json
import os
import subprocess
import sys

import httpx
import pytest

from evalmesh.store import StoreError, open_store
from evalmesh.store.types import Entry, RunQuery
from tests.docs import ROOT
from tests.server.running import TOKEN, Serve
from tests.services.fixtures import need
from tests.services.servers import wait_until


def services_of(profile):
    command = [need("docker-compose"), "-f", ROOT / "docker/compose.yaml", "--profile", profile, "config"]
    secrets = {"EVALMESH_TOKEN": TOKEN, "POSTGRES_PASSWORD": "password", "OPENAI_API_KEY": "key"}
    secrets["EVALMESH_LISTEN_TOKEN"] = f"listen-{TOKEN}"
    output = subprocess.check_output(
        [*command, "--format", "json"], env={"PATH": os.environ["PATH"], **secrets}
    )
    return json.loads(output)["services"]


@pytest.mark.services
def test_the_listen_profile_saves_to_postgresql(postgres_url):
    command = "\n".join(services_of("listen")["listen"]["command"]).replace("0.0.0.0", "127.0.0.1")
    command = command.replace("postgresql://evalmesh@postgres:5432/evalmesh", postgres_url)
    arguments = command.replace("/evals/", f"{ROOT}/docker/").split("\n")
    given = services_of("listen")["listen"]["environment"]
    assert "EVALMESH_TOKEN" not in given
    server = Serve()
    server.environment = lambda: {"EVALMESH_LISTEN_TOKEN": given["EVALMESH_LISTEN_TOKEN"]}
    server.command = lambda: [sys.executable, "-m", *arguments, "--port", server.port]
    with server, open_store(postgres_url) as store:
        body, headers = {"record": {"output": "A refund."}}, {"Authorization": f"Bearer listen-{TOKEN}"}
        assert httpx.post(
            f"{server.url}/v1/score", json=body, headers=headers, trust_env=False, timeout=60
        ).json()["passed"]
        wait_until(lambda: [run.total for run in store.runs(RunQuery(name="live"))] == [1], 60, "the score")


@pytest.mark.services
def test_the_server_profile_keeps_its_data_in_postgresql_behind_the_token(postgres_url):
    services = services_of("server")
    given = {name: value for name, value in services["server"]["environment"].items() if value is not None}
    assert given == {"EVALMESH_TOKEN": TOKEN, "PGPASSWORD": "password"}
    assert "ports" not in services["postgres"]

    here = {"0.0.0.0": "127.0.0.1", "postgresql://evalmesh@postgres:5432/evalmesh": postgres_url}
    arguments = [here.get(each, each) for each in services["server"]["command"]]
    server = Serve(token=TOKEN)
    server.command = lambda: [sys.executable, "-m", *arguments, "--port", server.port]
    with server, open_store(server.url, TOKEN) as remote, open_store(postgres_url) as database:
        added = remote.add_entry(Entry("project", "p", "support"))
        assert database.entries("project") == [added]
        with pytest.raises(StoreError, match="needs a token"):
            open_store(server.url)
