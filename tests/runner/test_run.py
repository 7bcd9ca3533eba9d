import asyncio
import concurrent.futures
import contextvars
import gc
import threading
import weakref

import pytest
import uvloop

from evalmesh import (
    ResilienceConfig,
    ThreadPoolBackend,
    async_evaluator,
    blocking_evaluator,
    resilient_evaluator,
    simple_eval,
)
from evalmesh.runner import backlog
from tests.helpers import eventually, run_script, statuses


def positive(x):
    return x > 0


async def positive_async(x):
    await asyncio.sleep(0.001)
    return x > 0


def gated():
    gate = threading.Event()
    return gate, simple_eval("gated", lambda _: gate.wait(60))


def test_a_wait_that_times_out_leaves_the_work_running():
    gate, check = gated()
    result = async_evaluator(check).run({})
    with pytest.raises(TimeoutError):
        result.wait(0.01)
    assert result.is_future and not result.future.cancel()
    gate.set()
    (done,) = concurrent.futures.as_completed([result.future], 20)
    assert done.result() is result.batch and result.batch.passed


def test_a_blocking_result_has_the_same_shape():
    result = blocking_evaluator(positive).run({"x": 1})
    assert not result.is_future
    assert result.wait(0) is result.batch is result.future.result(0)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_it_scores_inside_a_running_loop_and_patches_nothing(make_evaluator, run):
    async def main():
        before = (asyncio.run, asyncio.Task, type(asyncio.get_running_loop()).run_until_complete)
        evaluator = make_evaluator(positive, positive_async)
        batches = [evaluator.run({"x": 1}).wait(20), await evaluator.run({"x": 1})]
        assert before == (asyncio.run, asyncio.Task, type(asyncio.get_running_loop()).run_until_complete)
        return [batch.success_count for batch in batches]

    assert run(main()) == [2, 2]


def test_context_variables_reach_the_evaluation(make_evaluator):
    user = contextvars.ContextVar("user")

    async def sees_async(x):
        return user.get() == x

    evaluator, results = make_evaluator(lambda x: user.get() == x, sees_async), []
    for x in range(200):
        user.set(x)
        results.append(evaluator.run({"x": x}))
    assert all(result.wait(20).success_count == 2 for result in results)


def test_many_threads_share_one_evaluator(make_evaluator):
    async def double(x):
        return 2 * x

    evaluator = make_evaluator(lambda x: x, double)

    def work(start):
        results = {x: evaluator.run({"x": x}) for x in range(start, start + 200)}
        return all(
            [each.value.score for each in r.wait(30).results] == [x, 2 * x] for x, r in results.items()
        )

    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        assert all(pool.map(work, range(0, 2400, 200)))
    assert (evaluator.stats.submitted, evaluator.stats.completed) == (2400, 2400)


def test_an_evaluation_can_call_an_evaluator_even_its_own():
    def plain(n):
        return n == 0 or evaluator.run({"n": n - 1}).wait(20).passed

    async def blocks_its_loop(n):
        return plain(n) and blocking_evaluator(positive_async).run({"x": 1}).batch.passed

    evaluator = async_evaluator(plain, blocks_its_loop, max_workers=1)
    assert evaluator.run({"n": 3}).wait(30).success_count == 2


def test_fail_fast_skips_what_follows(make_evaluator):
    called = []

    def last(x):
        called.append(x)
        return True

    evaluator = make_evaluator(lambda x: 1 / x, positive_async, last, fail_fast=True)
    assert [statuses(batch) for batch in evaluator.run_many({"x": x} for x in (0, -1, 1))] == [
        ["error", "skipped", "skipped"],
        ["measured", "failed", "skipped"],
        ["measured", "passed", "passed"],
    ]
    assert statuses(evaluator.run({"x": -1}).wait(20)) == ["measured", "failed", "skipped"]
    assert called == [1]


def test_a_fallback_answers_for_errors_only(make_evaluator):
    chain = simple_eval("first", lambda inputs: 1 / inputs["x"]).with_fallback(lambda y: 1 / y > 0)
    records = [{"x": 9}, {"x": 0, "y": 1}, {"x": 0, "y": 0}, {"x": 0, "y": 0, "z": 1}]
    evaluator = make_evaluator(chain.with_fallback(simple_eval("third", lambda inputs: inputs["z"])))
    outcomes = [batch.results[0] for batch in evaluator.run_many(records)]
    assert [(each.eval_name, each.status, each.degraded) for each in outcomes] == [
        ("first", "failed", False),
        ("first", "passed", True),
        ("first", "error", False),
        ("first", "passed", True),
    ]
    assert "fallback had an error too" in outcomes[2].error.message


def test_on_result_sees_each_record_and_its_faults_are_logged(make_evaluator, caplog):
    seen = []

    def on_result(record, batch):
        seen.append((record["x"], batch.passed))
        raise RuntimeError("mine")

    with make_evaluator(positive, on_result=on_result) as evaluator:
        evaluator.run({"x": 1}).wait(20)
        list(evaluator.run_many([{"x": 0}]))
    assert seen == [(1, True), (0, False)]
    assert caplog.text.count("RuntimeError: mine") == 2


def test_records_that_are_not_sampled_are_skipped_and_counted(make_evaluator):
    evaluator = make_evaluator(lambda x: x, sample_rate=0.5)
    records = [{"x": x} for x in range(500)]
    batches = [evaluator.run(record).wait(20) for record in records] + list(evaluator.run_many(records))
    skipped = sum(statuses(batch) == ["skipped"] for batch in batches)
    assert all(batch.results[0].value.score in (None, batch.record["x"]) for batch in batches)
    assert 350 < skipped < 650
    assert (evaluator.stats.sampled_out, evaluator.stats.completed) == (skipped, 1000 - skipped)


def test_with_the_queue_full_scored_plus_rejected_is_submitted(caplog):
    gate, check = gated()
    with async_evaluator(check, max_pending=10) as evaluator:
        results = [evaluator.run({}) for _ in range(100)]
        assert not evaluator.flush(0.01)
        gate.set()
    assert [result.batch.passed for result in results] == [True] * 10 + [False] * 90
    assert results[-1].batch.results[0].error.kind == "overloaded"
    stats = evaluator.stats
    assert (stats.submitted, stats.completed, stats.rejected, stats.pending) == (100, 10, 90, 0)
    assert "rejected" in caplog.text


def test_the_queue_is_bounded_in_bytes_too(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_PENDING_BYTES", 1_000_000)
    gate, check = gated()
    with async_evaluator(check) as evaluator:
        for _ in range(30):
            evaluator.run({"chat": [{"content": "x" * 100_000}]})
        gate.set()
    assert evaluator.stats.rejected == 20


def test_on_full_can_wait_instead():
    with async_evaluator(positive_async, max_pending=2, on_full="wait") as evaluator:
        for _ in range(50):
            evaluator.run({"x": 1})
            assert evaluator.stats.pending <= 2
    assert evaluator.stats.completed == 50


def test_a_handle_that_nobody_waits_on_leaks_nothing():
    class Payload:
        pass

    evaluator, payloads = async_evaluator(positive, positive_async), [Payload() for _ in range(100)]
    alive = weakref.WeakSet(payloads)
    while payloads:
        evaluator.run({"x": 1, "payload": payloads.pop()})
    assert evaluator.flush(20)
    eventually(lambda: gc.collect() >= 0 and not alive)


def test_close_ends_only_its_own_backend_and_refuses_more():
    class Mine(ThreadPoolBackend):
        def close(self):
            pytest.fail("the evaluator closed a backend that it did not make")

    with async_evaluator(positive_async, backend=Mine()) as evaluator:
        result = evaluator.run({"x": 1})
    assert result.wait(0).passed
    with pytest.raises(RuntimeError, match="closed"):
        evaluator.run({"x": 1})


def test_a_normal_exit_flushes_and_a_hung_evaluation_cannot_hold_it(tmp_path):
    done = run_script(
        """
        import asyncio, time
        import evalmesh.runner.exiting
        evalmesh.runner.exiting.EXIT_FLUSH_SECONDS = 2

        async def sleeps(seconds):
            await asyncio.to_thread(time.sleep, seconds)
            return True

        checks = sleeps, lambda seconds: time.sleep(seconds) or True
        evaluator = evalmesh.async_evaluator(*checks, on_result=lambda record, batch: print(batch.passed))
        evaluator.run({"seconds": 0.2})
        evaluator.run({"seconds": 1000})
        """,
        tmp_path,
    )
    assert done.stdout == "True\nFalse\n"
    assert done.stderr.count("1 records unscored") == 1


def test_it_works_after_a_fork_in_parent_and_child(tmp_path):
    run_script(
        """
        import asyncio, os, time, evalmesh

        async def waits(seconds):
            return await asyncio.sleep(seconds, True)

        evaluator = evalmesh.resilient_evaluator(waits, lambda seconds: time.sleep(seconds) or True)
        assert evaluator.run({"seconds": 0}).wait(20).passed
        pending = evaluator.run({"seconds": 0.3})
        if not os.fork():
            assert evaluator.run({"seconds": 0.05}).wait(20).passed
            evaluator.close()
            os._exit(0 if evaluator.stats.submitted == 1 else 1)
        assert os.wait()[1] == 0 and pending.wait(20).passed
        """,
        tmp_path,
    )


def test_a_blocking_run_starts_nothing_and_imports_little(tmp_path):
    run_script(
        """
        import sys, threading, evalmesh
        assert evalmesh.blocking_evaluator(lambda x: True).run({"x": 1}).batch.passed
        assert threading.active_count() == 1
        assert not {"asyncio", "opentelemetry", "aiohttp", "sqlalchemy"} & set(sys.modules)
        """,
        tmp_path,
    )


def test_fail_fast_takes_any_number_of_evaluations(make_evaluator):
    checks = [simple_eval(f"e{n}", lambda _: True) for n in range(1200)]
    assert make_evaluator(*checks, fail_fast=True).run({}).wait(60).success_count == 1200


def test_a_context_variable_that_one_record_sets_does_not_reach_the_next():
    seen = contextvars.ContextVar("seen", default=False)
    evaluator = async_evaluator(lambda x: not seen.get() and bool(seen.set(True)))
    assert all(batch.passed for batch in evaluator.run_many([{"x": 1}] * 500))


@pytest.mark.parametrize("deadline", [None, 30])
def test_on_result_may_run_more_records_while_the_queue_is_full(deadline):
    nested = []

    def on_result(record, batch):
        if record["x"] == 1:
            nested.append(evaluator.run({"x": 2}).wait(20).passed)

    config = ResilienceConfig(deadline_seconds=deadline)
    evaluator = resilient_evaluator(
        positive, resilience=config, on_result=on_result, max_pending=40, on_full="wait"
    )
    for _ in range(200):
        evaluator.run({"x": 1})
    assert evaluator.flush(30) and nested == [True] * 200


@pytest.mark.parametrize("deadline", [None, 30])
def test_records_that_a_stuck_on_result_holds_count_against_the_queue(monkeypatch, deadline):
    monkeypatch.setattr(backlog, "MAX_PENDING_BYTES", 1_000_000)
    over, entered, config = threading.Event(), [], ResilienceConfig(deadline_seconds=deadline)
    evaluator = resilient_evaluator(
        positive, resilience=config, on_result=lambda *_: entered.append(1) or over.wait()
    )
    for count in range(1, 31):
        evaluator.run({"x": 1, "text": "x" * 100_000})
        eventually(lambda: len(entered) + evaluator.stats.rejected == count)  # noqa: B023
    over.set()
    assert evaluator.stats.rejected == 20
