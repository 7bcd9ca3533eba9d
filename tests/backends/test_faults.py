"""Workers and servers that die. A scenario is mostly waiting, so it runs on all the engines at once."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalmesh import BatchStopped, distributed_evaluator, resilient_evaluator
from tests.backends import evaluations as e
from tests.backends.engines import ENGINES, running, wait_for_processes
from tests.services import wait_until

pytestmark = [pytest.mark.services, pytest.mark.timeout(400)]

BATCH = 10_000


@pytest.fixture(scope="module")
def engines():
    with running(ENGINES, workers=2, processes=1) as started:
        yield started


def on_each(engines, scenario):
    def run(engine):
        try:
            scenario(engine)
        except BaseException as error:
            error.add_note(f"On {engine.name}.")
            raise

    with ThreadPoolExecutor(len(engines)) as pool:
        list(pool.map(run, engines.values()))


def warmed(backend, *evaluations):
    assert distributed_evaluator(e.number, backend=backend).run({"n": 0}).wait().error_count == 0
    wait_for_processes(backend, 2)
    return distributed_evaluator(*evaluations, backend=backend)


def survives(engine, blow):
    """Strike in the middle of a batch, and check that each record still has its own result."""
    with engine.backend() as backend:
        seen = []
        for batch in warmed(backend, e.sleeps).run_many({"n": n, "seconds": 0.001} for n in range(BATCH)):
            (outcome,) = batch.results
            assert outcome.error is None
            seen.append(outcome.value.value)
            if len(seen) == BATCH // 4:
                blow(outcome.value.details["pid"])
        assert seen == list(range(BATCH))


def test_a_record_that_kills_its_worker_errs_alone(engines, tmp_path):
    def scenario(engine):
        log = tmp_path / engine.name
        records = [{"n": n} for n in range(300)]
        records[250] |= {"how": "kill", "log": log}
        with engine.backend() as backend:
            batches = list(warmed(backend, e.fragile, e.number, e.fragile_later).run_many(records))
        got = [[each.error.kind if each.error else each.value.value for each in b.results] for b in batches]
        assert got == [["worker_lost", n, "worker_lost"] if n == 250 else [n] * 3 for n in range(300)]
        assert len(log.read_text().split()) <= 8

    on_each(engines, scenario)


def test_a_process_that_an_evaluation_spoils_is_replaced(engines):
    def scenario(engine):
        with engine.backend(timeout_seconds=1) as backend:
            evaluator = warmed(backend, e.fragile)
            asker = distributed_evaluator(e.sleeps, backend=backend)

            def pids():
                batches = asker.run_many([{"n": 0, "seconds": 0.1}] * 6)
                return {batch.results[0].value.details["pid"] for batch in batches}

            before = pids()
            assert evaluator.run({"n": 1, "how": "spin"}).wait().results[0].error.kind == "timeout"
            wait_until(lambda: time.sleep(3) or pids() - before, what="a new process")
            assert evaluator.run({"n": 1, "how": "freeze"}).wait().results[0].error.kind == "worker_lost"
            assert evaluator.run({"n": 1}).wait().error_count == 0

    on_each(engines, scenario)


def test_a_batch_survives_a_killed_worker(engines):
    def scenario(engine):
        survives(engine, engine.kill_a_worker)
        if engine.workers:
            engine.add_worker(1)

    on_each(engines, scenario)


def test_a_batch_survives_a_restart_of_the_server(engines):
    on_each(engines, lambda engine: survives(engine, lambda _: engine.server.restart(pause=1)))


def test_sigterm_finishes_the_work_in_hand(engines, tmp_path):
    def scenario(engine):
        log, workers = tmp_path / engine.name, [each.process for each in engine.workers if each.process]
        with engine.backend() as backend:
            result = warmed(backend, e.sleeps, e.waits).run({"n": 1, "seconds": 3, "log": log})
            wait_until(lambda: log.exists() and len(log.read_text().split()) == 2, what="both to start")
            for worker in workers:
                worker.send_signal(signal.SIGTERM)
            assert result.wait().error_count == 0
        assert [worker.wait(60) for worker in workers] == [0, 0]
        assert len(log.read_text().split()) == 2

    on_each({name: engine for name, engine in engines.items() if engine.workers}, scenario)


def test_a_queue_with_no_worker_names_the_command(engines):
    def scenario(engine):
        nobody = {"ray": {"num_gpus": 1}, "temporal": {"task_queue": "empty"}}.get(
            engine.name, {"queue": "empty"}
        )
        with engine.backend(no_worker_seconds=3, **nobody) as backend:
            evaluator = distributed_evaluator(e.number, backend=backend)
            result = evaluator.run({"n": 1})
            with pytest.raises(BatchStopped, match="No worker"):
                list(evaluator.run_many([{"n": 1}] * BATCH))
        error = result.wait().results[0].error
        assert error.kind == "no_worker"
        assert ("ray status" if engine.name == "ray" else "evalmesh worker") in error.message
        assert ":guest@" not in error.message

    on_each(engines, scenario)


def test_with_the_engine_down_the_fallback_answers(engines):
    def scenario(engine):
        engine.server.stop()
        with engine.backend() as backend:
            error = distributed_evaluator(e.number, backend=backend).run({"n": 1}).wait().results[0].error
            assert (error.kind, error.retryable) == ("backend_unavailable", True)
            evaluator = resilient_evaluator(e.number, backend=backend, fallback_backend="threads")
            batches = [evaluator.run({"n": n}).wait() for n in range(7)]
            batches += evaluator.run_many({"n": n} for n in range(7, 100))
            assert [(b.results[0].value.value, b.results[0].degraded) for b in batches] == [
                (n, True) for n in range(100)
            ]
            assert "open" in str(evaluator.health())

    on_each(engines, scenario)
