"""The compose file's server, without Docker: its command runs here, on loopback."""

import json
import os
import subprocess
import sys

import pytest

from evalmesh.store import StoreError, open_store
from evalmesh.store.types import Entry
from tests.docs import ROOT
from tests.server.running import TOKEN, Serve
from tests.services.fixtures import need


@pytest.mark.services
def test_the_server_profile_keeps_its_data_in_postgresql_behind_the_token(postgres_url):
    command = [need("docker-compose"), "-f", ROOT / "docker/compose.yaml", "--profile", "server", "config"]
    secrets = {"EVALMESH_TOKEN": TOKEN, "POSTGRES_PASSWORD": "password", "OPENAI_API_KEY": "key"}
    output = subprocess.check_output(
        [*command, "--format", "json"], env={"PATH": os.environ["PATH"], **secrets}
    )
    services = json.loads(output)["services"]
    assert services["server"]["environment"] == {"EVALMESH_TOKEN": TOKEN, "PGPASSWORD": "password"}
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
