"""The routes as other clients meet them. tests/store runs the store's whole suite over them."""

import re

import httpx
import pytest

from evalmesh.experiments import evaluate
from evalmesh.store import open_store
from evalmesh.store.types import RunQuery
from tests.server.running import serving_store


def test_the_openapi_document_is_whole(client):
    response = client.get("/api/openapi.json")
    document = response.json()
    operations = [each for path in document["paths"].values() for each in path.values()]
    assert all(path.startswith("/api/v1/") for path in document["paths"])
    assert len(operations) == 24 and all(each["description"] for each in operations)
    assert set(re.findall(r'schemas/([^"]+)"', response.text)) <= document["components"]["schemas"].keys()


def test_a_run_and_its_failures_can_be_read_with_plain_json(client):
    run = client.get("/api/v1/runs/after").json()
    assert run["summary"]["metrics"][0]["pass_rate"] == 0.75
    page = client.post(f"/api/v1/runs/{run['id']}/search", json={"status": "failed", "limit": 2}).json()
    assert (page["total"], [item["id"] for item in page["items"]]) == (30, ["q1", "q5"])
    first = page["items"][0]
    assert first["task_status"] == "success" and first["duration_ms"] == first["task"]["latency_ms"]
    assert first["outcomes"][0].keys() >= {"eval_name", "status", "value", "latency_ms", "degraded"}
    scores = client.get(f"/api/v1/runs/{run['id']}/scores").json()
    assert len(scores["positions"]) == len(scores["metrics"][0]["verdicts"]) == 120


def test_a_run_is_deleted_by_a_name_that_is_its_alone(tmp_path):
    url = f"sqlite:///{tmp_path / 'store.db'}"
    for name in ("once", "twice", "twice"):
        evaluate([{"response": "Hello."}], evaluators=[lambda response: True], name=name, server_url=url)
    with open_store(url) as store, serving_store(store) as site:
        replies = [
            httpx.delete(f"{site}/api/v1/runs/{name}", trust_env=False) for name in ("once", "once", "twice")
        ]
        assert [reply.status_code for reply in replies] == [204, 404, 400]
        assert [run.name for run in store.runs(RunQuery())] == ["twice", "twice"]


def test_a_client_of_the_first_release_is_told_to_upgrade(client):
    for method, path in [("GET", "/info"), ("POST", "/runs"), ("PUT", "/runs/a"), ("PUT", "/runs/a/items")]:
        response = client.request(method, "/api/v1" + path, headers={"User-Agent": "python-urllib3/2.5.0"})
        assert (response.status_code, "Upgrade evalmesh" in response.json()["error"]) == (403, True)
    assert client.get("/api/v1/info").json()["protocol"] == 2


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "why"),
    [
        ("GET", "/runs/absent", None, 404, "no run 'absent'"),
        ("GET", "/runs?limit=0", None, 400, "limit"),
        ("GET", "/entries", None, 400, "kind"),
        ("POST", "/entries", b"{", 400, "truncated"),
        ("POST", "/entries", b"", 400, "needs a JSON body"),
        ("POST", "/entries", b"\xff", 400, "JSON"),
        ("POST", "/entries", b'{"kind": "project"}', 400, "id"),
        ("POST", "/runs/markup1/search", b'{"offset": -1}', 400, "offset"),
        pytest.param("POST", "/entries", b"[" * 100_000, 400, "nested", id="deep"),
        ("PUT", "/runs/markup1/items", b'{"lease_token": "x", "items": []}', 409, "in use"),
        ("POST", "/runs/markup1/search", b'{"state": "failed"}', 400, "state"),
        ("POST", "/runs/markup1/search", b'{"scores": [{"metric": "a", "least": 1}]}', 400, "least"),
        ("POST", "/runs/markup1/search", b'{"sort": "value"}', 400, "which metric"),
        ("GET", "/runs?nam=after", None, 400, "'nam' is no parameter"),
        ("GET", "/runs?name=after&name=before", None, 400, "more than once"),
        ("GET", "/datasets/absent/items", None, 404, "no dataset"),
        ("DELETE", "/entries/absent", None, 404, "has the id 'absent'"),
        ("DELETE", "/runs/absent", None, 404, "No run has"),
        ("DELETE", "/runs/latest", None, 404, "No run has"),
        ("DELETE", "/runs/markup", None, 404, "No run has"),
        ("PATCH", "/runs", None, 405, "Not Allowed"),
    ],
)
def test_a_refusal_says_why(client, method, path, body, status, why):
    response = client.request(method, "/api/v1" + path, content=body, headers={"Evalmesh-Protocol": "2"})
    assert (response.status_code, why in response.json()["error"]) == (status, True), response.text
