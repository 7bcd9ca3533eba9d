"""Workers and servers that die. A scenario is mostly waiting, so it runs on all the engines at once."""

import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from evalmesh import BatchStopped, distributed_evaluator, resilient_evaluator
from evalmesh.evaluators import RegexSearch
from tests.backends import evaluations as e
from tests.backends.engines import Worker, running, wait_for_processes
from tests.services import wait_until
from tests.services.servers import is_alive

pytestmark = [pytest.mark.services, pytest.mark.timeout(400), pytest.mark.xdist_group("engine faults")]

BATCH = 10_000
ENGINES = ("celery_redis", "celery_oldest_redis", "celery_rabbitmq", "ray", "oldest_temporal")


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


def with_workers(engines):
    """Leave out Ray, where each caller has actors of its own and sends them its code."""
    return {name: engine for name, engine in engines.items() if engine.workers}


def warmed(backend, *evaluations):
    assert distributed_evaluator(e.number, backend=backend).run({"n": 0}).wait().error_count == 0
    wait_for_processes(backend, 2)
    return distributed_evaluator(*evaluations, backend=backend)


def results(batches):
    outcomes = (batch.results[0] for batch in batches)
    return [each.error.kind if each.error else each.value.value for each in outcomes]


def processes_that_score(backend):
    batches = distributed_evaluator(e.sleeps, backend=backend).run_many([{"n": 0, "seconds": 0.1}] * 6)
    return {batch.results[0].value.details["pid"] for batch in batches}


def survives(engine, blow, **settings):
    """Strike in the middle of a batch, and check that each record still has its own result.

    `blow` gets the process of each result from then on, until it returns something true. However far the
    batch has read ahead by then, thousands of records follow.
    """
    sent, seen, struck, size = [], [], False, 20 * BATCH

    def records():
        while len(sent) < size:
            sent.append(len(sent))
            yield {"n": sent[-1], "seconds": 0.001}

    with engine.backend(**settings) as backend:
        for batch in warmed(backend, e.sleeps).run_many(records()):
            (outcome,) = batch.results
            assert outcome.error is None
            seen.append(outcome.value.value)
            if len(seen) >= BATCH // 4 and not struck and (struck := blow(outcome.value.details["pid"])):
                size = max(BATCH, len(sent) + BATCH // 4)
        assert struck
        assert seen == sent and len(sent) >= BATCH


def test_a_record_that_kills_its_worker_errs_alone(engines, tmp_path):
    def scenario(engine):
        log = tmp_path / engine.name
        records = [{"n": n} for n in range(300)]
        records[250] |= {"how": "kill"}
        with engine.backend() as backend:
            batches = list(warmed(backend, e.fragile, e.number, e.fragile_later).run_many(records))
            # Counted apart, since above one evaluation may kill the process that is isolating the other.
            alone = warmed(backend, e.fragile).run_many([records[0], records[250] | {"log": log}])
            assert results(alone) == [0, "worker_lost"]
        got = [[each.error.kind if each.error else each.value.value for each in b.results] for b in batches]
        assert got == [["worker_lost", n, "worker_lost"] if n == 250 else [n] * 3 for n in range(300)]
        assert len(log.read_text().split()) <= 3

    on_each(engines, scenario)


def test_a_process_that_spins_after_a_timeout_is_replaced(engines, tmp_path):
    def scenario(engine):
        log = tmp_path / engine.name
        with engine.backend(timeout_seconds=1) as backend:
            evaluator = warmed(backend, e.fragile)
            assert results([evaluator.run({"n": 1, "how": "spin", "log": log}).wait()]) == ["timeout"]
            wait_until(lambda: not is_alive(int(log.read_text().split()[-1])), what="the process to end")
            wait_until(lambda: len(processes_that_score(backend)) >= 2, what="a new process")

    on_each(engines, scenario)


def test_a_runaway_regex_costs_two_timeouts_and_errs_alone(engines, tmp_path):
    def scenario(engine):
        log = tmp_path / engine.name
        records = [{"n": n} for n in range(600)]
        records[500] |= {"how": "freeze", "log": log}
        with engine.backend(timeout_seconds=1) as backend:
            assert results(warmed(backend, e.fragile).run_many(records)) == [
                "timeout" if n == 500 else n for n in range(600)
            ]
        assert len(log.read_text().split()) <= 2

    on_each(engines, scenario)


def test_another_callers_deadly_records_are_not_blamed_on_mine(engines):
    def scenario(engine):
        with engine.backend() as theirs, engine.backend(max_workers=8) as mine:
            killer, evaluator = warmed(theirs, e.fragile), warmed(mine, e.sleeps)
            harmless = [evaluator.run({"n": n, "seconds": 0.3}) for n in range(40)]
            deadly = [killer.run({"n": n, "how": "kill"}) for n in range(4)]
            assert results(each.wait() for each in deadly) == ["worker_lost"] * 4
            assert results(each.wait() for each in harmless) == list(range(40))

    on_each(with_workers(engines), scenario)


def test_work_goes_to_the_one_worker_whose_code_matches(engines, tmp_path):
    newer = tmp_path / "newer.py"
    newer.write_text("from evalmesh.evaluators import RegexSearch\nRegexSearch('new')\n")

    def scenario(engine):
        with Worker(engine.url, "--evals", newer, processes=1), engine.backend() as backend:
            warmed(backend, e.number)
            wait_for_processes(backend, 3)
            for pattern in (r"\d+", "new"):
                evaluator = distributed_evaluator(RegexSearch(pattern), e.number, backend=backend)
                records = [{"n": n, "output": "new 1"} for n in range(500)]
                batches = [
                    *evaluator.run_many(records),
                    *(evaluator.run(each).wait() for each in records[:20]),
                ]
                assert all(batch.passed for batch in batches)
            unmatched = distributed_evaluator(RegexSearch("newest"), backend=backend)
            assert results([unmatched.run({"output": ""}).wait()]) == ["stale_evaluation"]

    on_each(with_workers(engines), scenario)


def test_a_batch_survives_a_stopped_process(engines):
    def scenario(engine):
        def stop(pid):
            stopped.append(pid)
            psutil.Process(pid).suspend()
            return True

        stopped = []
        survives(engine, stop, timeout_seconds=3)
        wait_until(lambda: not is_alive(stopped[0]), what="the stopped process to be ended")

    on_each(engines, scenario)


def test_a_batch_survives_a_killed_worker_or_node(engines):
    def scenario(engine):
        survives(engine, engine.kill_worker_of)
        if engine.workers:
            engine.add_worker(1)

    on_each(engines, scenario)


def test_the_node_that_replaces_a_killed_one_gets_an_actor(engines):
    ray = engines["ray"]
    with ray.backend() as backend:
        for _ in range(2):
            wait_until(lambda: any(map(ray.kill_worker_of, processes_that_score(backend))), 120, "its actor")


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

    on_each(with_workers(engines), scenario)


def test_a_queue_with_no_worker_names_the_command(engines):
    def scenario(engine):
        nobody = {"ray": {"num_gpus": 1}, "oldest_temporal": {"task_queue": "empty"}}.get(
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
