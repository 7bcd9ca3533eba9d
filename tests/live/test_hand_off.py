"""On Celery and Temporal, a saved record outlives its caller."""

import contextlib
import signal
import sys
import uuid
from pathlib import Path

import httpx
import psutil
import pytest
import redis

from evalmesh import ResilienceConfig, RetryConfig, distributed_evaluator, resilient_evaluator
from evalmesh.backends.remote import dispatcher, packing
from evalmesh.core.evaluation import Evaluation
from evalmesh.store import open_store
from tests.backends.engines import Process, Worker
from tests.live import checks, trial
from tests.live.reading import results, saved
from tests.server.running import serving_store
from tests.services import free_port, wait_until

pytestmark = pytest.mark.services

EVALS = "--evals", checks.__file__
KILLED_CALLER = """
import os, signal, sys, time, evalmesh
from tests.live import checks

evaluator = evalmesh.distributed_evaluator(
    checks.is_brief, checks.judged, checks.waits, backend=sys.argv[1], save_to="killed"
)
for n in range(100):
    evaluator.run({"n": n, "reply": "Yes.", "gate": sys.argv[2]}, attributes={"model": "m-2"})
    time.sleep(0.005)
while not all(job.hand_off.is_with_engine for job in evaluator._backlog.get().calls):
    time.sleep(0.05)
print("Serving", flush=True)
time.sleep(600)
"""


def queue_on(engine, request):
    """Return the URL of a queue that no other test uses."""
    server, name = request.getfixturevalue(f"{engine}_url"), uuid.uuid4().hex
    return f"{server}?task_queue={name}" if engine == "temporal" else f"celery+{server}?queue={name}"


@pytest.fixture(scope="module", params=["redis", "temporal"])
def served(request, tmp_path_factory):
    """A worker that has a store and a health port."""
    url, port = queue_on(request.param, request), free_port()
    store = f"sqlite:///{tmp_path_factory.mktemp('store') / 'live.db'}"
    with Worker(url, *EVALS, "--store", store, "--health-port", port, processes=1) as worker:
        worker.url, worker.store, worker.health = url, store, f"http://127.0.0.1:{port}"
        yield worker


@pytest.fixture
def worker(served, monkeypatch):
    monkeypatch.setenv("EVALMESH_URL", served.store)
    return served


def test_every_record_of_a_caller_that_is_killed_is_in_the_live_run(worker, tmp_path):
    with Process(sys.executable, "-c", KILLED_CALLER, worker.url, tmp_path / "gate"):
        pass
    assert saved("killed") == []
    wait_until(lambda: httpx.get(f"{worker.health}/ready", trust_env=False).json()["backlog"] > 0)
    (tmp_path / "gate").touch()
    wait_until(lambda: len(saved("killed")) >= 100)
    items = saved("killed")
    assert sorted(item.inputs["n"] for item in items) == list(range(100))
    assert {(item.status, len(item.outcomes), item.metadata["model"]) for item in items} == {
        ("passed", 3, "m-2")
    }


def test_a_burst_goes_in_few_jobs(worker, monkeypatch):
    jobs = []
    monkeypatch.setattr(
        dispatcher, "pack", lambda sent, *rest: jobs.append(sent) or packing.pack(sent, *rest)
    )
    with distributed_evaluator(checks.is_brief, backend=worker.url, save_to="burst") as evaluator:
        for _ in range(2000):
            evaluator.run({"reply": "Yes."})
    wait_until(lambda: len(saved("burst")) == 2000)
    assert len(jobs) < 200


def test_the_health_port_says_that_the_engine_answers_and_how_much_waits(worker):
    with httpx.Client(base_url=worker.health, trust_env=False, timeout=60) as client:
        assert client.get("/health").json() == {"status": "ok"}
        wait_until(lambda: client.get("/ready").json() == {"status": "ok", "backlog": 0})
        assert client.get("/metrics").text.endswith("\nevalmesh_backlog_jobs 0\n")
        assert client.get("/other").status_code == 404


def test_the_caller_gets_its_results_and_leaves_the_saving_to_the_worker(worker, monkeypatch, tmp_path):
    monkeypatch.setenv("EVALMESH_URL", f"sqlite:///{tmp_path / 'unused.db'}")
    options = {"backend": worker.url, "save_to": "in-turn", "fail_fast": True}
    with distributed_evaluator(checks.is_brief, checks.judged, **options) as evaluator:
        handles = [evaluator.run({"reply": reply}) for reply in ("Yes.", "sorry", "x" * 50)]
    expected = [["passed", "passed"], ["passed", "failed"], ["failed", "skipped"]]
    assert [[each.status for each in handle.batch.results] for handle in handles] == expected
    wait_until(lambda: len(saved("in-turn", worker.store)) == 3)
    assert sorted(list(results(item).values()) for item in saved("in-turn", worker.store)) == sorted(expected)
    assert (evaluator.stats.handed_off, evaluator.stats.saved) == (3, 0)
    assert not (tmp_path / "unused.db").exists()


@pytest.mark.parametrize("fail_fast", [False, True])
def test_a_retry_in_the_caller_replaces_the_error_that_the_worker_saved(worker, tmp_path, fail_fast):
    retries, name = ResilienceConfig(retry=RetryConfig(jitter=False)), f"retried-{fail_fast}"
    options = {"resilience": retries, "backend": worker.url, "save_to": name, "fail_fast": fail_fast}
    with resilient_evaluator(checks.fails_once, checks.judged, **options) as evaluator:
        batch = evaluator.run({"marker": str(tmp_path / "marker"), "reply": "sorry"}).wait(60)
    assert [(each.status, each.attempts) for each in batch.results] == [("passed", 2), ("failed", 1)]
    assert [results(item) for item in saved(name)] == [{"fails_once": "passed", "judged": "failed"}]


def test_a_fallback_in_the_caller_is_saved_as_one(worker, tmp_path):
    guarded = Evaluation(checks.fails_once).with_fallback(checks.is_brief)
    with distributed_evaluator(guarded, backend=worker.url, save_to="fell-back") as evaluator:
        assert evaluator.run({"marker": str(tmp_path / "marker"), "reply": "Yes."}).wait(60).degraded
    assert [item.status for item in saved("fell-back")] == ["fallback"]


def test_a_record_whose_process_dies_is_saved_once(worker, tmp_path):
    with distributed_evaluator(checks.dies_once, backend=worker.url, save_to="died") as evaluator:
        assert evaluator.run({"marker": str(tmp_path / "marker")}).wait(90).passed
    wait_until(lambda: saved("died"))
    assert [item.status for item in saved("died")] == ["passed"]


def test_close_leaves_with_the_engine_what_it_has_taken(worker, tmp_path):
    evaluator = distributed_evaluator(checks.is_brief, checks.waits, backend=worker.url, save_to="left")
    for _ in range(30):
        evaluator.run({"reply": "Yes.", "gate": str(tmp_path / "gate")})
    wait_until(lambda: all(job.hand_off.is_with_engine for job in evaluator._backlog.get().calls))
    evaluator.close(timeout=0)
    assert (evaluator.stats.handed_off, evaluator.stats.unfinished, evaluator.stats.saved) == (30, 0, 0)
    (tmp_path / "gate").touch()
    wait_until(lambda: len(saved("left")) == 30)
    assert {item.status for item in saved("left")} == {"passed"}


def test_a_job_holds_no_store_and_is_saved_once_however_often_it_comes(
    request, redis_url, monkeypatch, store_url
):
    url, broker = queue_on("redis", request), redis.Redis.from_url(redis_url)
    queue = url.rpartition("=")[2]
    monkeypatch.setenv("EVALMESH_TOKEN", "a-token-of-the-store")
    evaluator = distributed_evaluator(
        checks.is_brief, Evaluation(len, name="other"), backend=url, save_to="twice"
    )
    evaluator.run({"reply": "Yes."})
    wait_until(lambda: all(job.hand_off.is_with_engine for job in evaluator._backlog.get().calls))
    evaluator.close(timeout=0)
    (message,) = broker.lrange(queue, 0, -1)
    text = message + trial.body_of(message)
    assert b"twice" in text
    assert not any(secret in text for secret in (b"sqlite", b"live.db", b"a-token", b"redis:"))
    broker.lpush(queue, message.replace(b'"delivery_tag": "', b'"delivery_tag": "again'))
    monkeypatch.delenv("EVALMESH_TOKEN")
    with Worker(url, *EVALS, processes=1) as worker:  # It has the store from EVALMESH_URL.
        wait_until(lambda: saved("twice") and not broker.llen(queue))
        worker.process.terminate()
        worker.process.wait(60)
    assert [results(item) for item in saved("twice")] == [
        {"is_brief": "passed", "other": "unknown_evaluation"}
    ]


def test_with_no_worker_the_run_shows_errors_until_one_comes(request):
    url = queue_on("redis", request)
    with distributed_evaluator(
        checks.is_brief, backend=f"{url}&no_worker_seconds=0.5", save_to="chat"
    ) as evaluator:
        evaluator.run({"reply": "Yes."})
    assert [results(item) for item in saved("chat")] == [{"is_brief": "no_worker"}]
    with Worker(url, *EVALS, processes=1):
        wait_until(lambda: [item.status for item in saved("chat")] == ["passed"])


def test_with_a_worker_that_has_no_store_the_caller_saves_and_says_so(request, caplog):
    url = queue_on("redis", request)
    with Worker(url, *EVALS, processes=1, EVALMESH_URL="") as worker:
        with distributed_evaluator(checks.is_brief, backend=url, save_to="chat") as evaluator:
            for _ in range(10):
                evaluator.run({"reply": "Yes."})
        assert not Path(worker.folder, ".evalmesh").exists()
    assert len(saved("chat")) == evaluator.stats.saved == 10
    assert caplog.text.count("A worker has no store") == 1


def test_the_caller_saves_what_a_killed_worker_had_scored_and_not_saved(request):
    url, away = queue_on("redis", request), f"http://127.0.0.1:{free_port()}"
    with (
        Worker(url, *EVALS, "--store", away, processes=1) as worker,
        distributed_evaluator(checks.is_brief, backend=url, save_to="chat") as evaluator,
    ):
        assert all(evaluator.run({"reply": "Yes."}).wait(60).passed for _ in range(3))
        assert evaluator.stats.handed_off == 3
        for process in psutil.Process(worker.process.pid).children():
            process.kill()
        wait_until(lambda: evaluator.stats.saved == 3)
        assert evaluator.stats.handed_off == 0
        worker.process.kill()
    assert [item.status for item in saved("chat")] == ["passed"] * 3


def test_a_worker_that_stops_while_the_store_is_away_puts_its_records_back(request, store_url):
    url, port = queue_on("rabbitmq", request), free_port()
    options = *EVALS, "--store", f"http://127.0.0.1:{port}", "--health-port", (health := free_port())
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(Worker(url, *options, processes=1))
        with distributed_evaluator(checks.judged, backend=url, save_to="chat") as evaluator:
            assert all(evaluator.run({"reply": "Yes.", "seconds": 0}).wait(60).passed for _ in range(5))
        assert httpx.get(f"http://127.0.0.1:{health}/ready", trust_env=False).json()["backlog"] == 0
        first.process.send_signal(signal.SIGTERM)
        assert first.process.wait(60) == 0
        assert "unsaved tasks go back" in first.log()
        stack.enter_context(serving_store(stack.enter_context(open_store()), port=port))
        stack.enter_context(Worker(url, *options, processes=1))
        wait_until(lambda: len(saved("chat")) == 5)


def test_four_gunicorn_workers_through_rolling_restarts_and_an_outage_of_the_store():
    sampled, found, _ = trial.run(outage_seconds=2)
    assert len(sampled) > 20
    assert sorted(found) == sorted(sampled)
