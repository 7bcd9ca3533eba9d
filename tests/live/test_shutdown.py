import signal
import sys
import textwrap
import threading
import time

import httpx
import pytest

from evalmesh import async_evaluator, resilient_evaluator
from evalmesh.evaluators import Coherence
from tests.backends.engines import Process
from tests.helpers import eventually, run_script
from tests.judges.endpoint import Endpoint, failure
from tests.live.checks import is_brief
from tests.live.reading import results, saved
from tests.services import free_port, wait_until


class Script(Process):
    def __init__(self, source, *command):
        super().__init__(sys.executable, *(command or ["app.py"]))
        (self.folder / "app.py").write_text(textwrap.dedent(source))

    def terminate(self):
        self.process.terminate()
        return self.process.wait(60)


@pytest.mark.parametrize("factory", [async_evaluator, resilient_evaluator])
def test_close_ends_on_time_while_the_judge_answers_503_and_keeps_the_cheap_scores(factory, caplog):
    with Endpoint(lambda request: failure(503, retry_after=20)) as endpoint:
        evaluator = factory(is_brief, Coherence(endpoint.judge()), save_to="chat")
        handles = [evaluator.run({"reply": f"Yes {n}."}) for n in range(20)]
        eventually(lambda: endpoint.requests and evaluator.health()["store"]["location"])
        start = time.monotonic()
        evaluator.close(timeout=1)
        assert time.monotonic() - start < 30
    assert [handle.wait(0).results[0].status for handle in handles] == ["passed"] * 20
    eventually(lambda: evaluator.stats.saved == 20)
    assert [results(item) for item in saved("chat")] == [
        {"is_brief": "passed", "Coherence": "cancelled"}
    ] * 20
    assert (evaluator.stats.unfinished, evaluator.stats.pending) == (20, 0)
    assert "20 records unscored" in caplog.text


def test_after_close_nothing_more_starts_and_no_result_comes_twice():
    released, calls, heard = threading.Event(), [], []
    evaluator = async_evaluator(
        lambda n: calls.append(n) or released.wait(30), max_workers=1, on_result=lambda *_: heard.append(1)
    )
    for n in range(5):
        evaluator.run({"n": n})
    eventually(lambda: calls)
    evaluator.close(timeout=0)
    released.set()
    time.sleep(0.2)
    eventually(lambda: len(heard) == 5)
    assert (calls, evaluator.stats.completed, evaluator.stats.pending) == ([0], 5, 0)


def test_a_refused_key_in_the_background_is_logged_and_in_health(caplog):
    with (
        Endpoint(lambda request: failure(401)) as endpoint,
        async_evaluator(Coherence(endpoint.judge()), lambda reply: int(reply)) as evaluator,
    ):
        for _ in range(5):
            evaluator.run({"reply": "My card number"})
    errors = evaluator.health()["errors"]
    assert errors["Coherence"]["count"] == 5
    assert "401" in errors["Coherence"]["message"]
    assert caplog.text.count("Coherence had an error") == 1
    assert errors["<lambda>"]["count"] == 5
    assert "card number" not in caplog.text + str(errors)


def test_a_fallback_does_not_hide_a_refused_key(caplog):
    with Endpoint(lambda request: failure(401)) as endpoint:
        guarded = Coherence(endpoint.judge()).with_fallback(is_brief)
        with async_evaluator(guarded) as evaluator:
            assert evaluator.run({"reply": "Yes."}).wait(30).degraded
    assert "401" in evaluator.health()["errors"]["Coherence"]["message"]
    assert "401" in caplog.text


def test_the_end_of_the_main_thread_stops_no_other_threads_call(tmp_path):
    source = """
        import threading, time, evalmesh, evalmesh.runner.exiting
        evalmesh.runner.exiting.EXIT_FLUSH_SECONDS = 0.1
        pending = evalmesh.async_evaluator(lambda n: time.sleep(1) or True).run({"n": 1})
        threading.Thread(target=lambda: print(pending.wait().passed)).start()
        """
    assert run_script(source, tmp_path).stdout == "True\n"


def test_sigterm_flushes_within_a_bound_counts_the_rest_and_still_kills():
    source = """
        import asyncio, itertools, time, evalmesh, evalmesh.runner.exiting
        evalmesh.runner.exiting.EXIT_FLUSH_SECONDS = 8

        async def sleeps(seconds):
            await asyncio.sleep(seconds)
            return True

        evaluator = evalmesh.async_evaluator(sleeps, save_to="chat")
        evaluator.run({"seconds": 0})
        evaluator.flush()
        for seconds in [0.5] * 50 + [1000] * 3:
            evaluator.run({"seconds": seconds})
        print("Serving", flush=True)
        while True:
            evaluator.stats  # The signal is likely to find this thread with a lock.
        """
    with Script(source) as script:
        assert script.terminate() == -signal.SIGTERM
        assert "3 records unscored" in script.log()
    assert sorted(results(item)["sleeps"] for item in saved("chat")) == ["cancelled"] * 3 + ["passed"] * 51


@pytest.mark.parametrize("host_is_first", [True, False])
def test_a_handler_of_the_hosts_is_left_to_decide(host_is_first):
    source = f"""
        import signal, time, evalmesh

        def handler(*arguments):
            if callable(before):
                before(*arguments)
            raise SystemExit(7)

        if {host_is_first}:
            before = signal.signal(signal.SIGTERM, handler)
        evaluator = evalmesh.async_evaluator(lambda n: True)
        if not {host_is_first}:
            before = signal.signal(signal.SIGTERM, handler)
        evaluator.run({{"n": 1}})
        print("Serving", flush=True)
        time.sleep(60)
        """
    with Script(source) as script:
        assert script.terminate() == 7


UNCLOSED = """
    import asyncio, evalmesh, evalmesh.runner.exiting, fastapi
    evalmesh.runner.exiting.EXIT_FLUSH_SECONDS = 25  # However slow the machine.

    async def slow(n):
        await asyncio.sleep(1)
        return True

    app, evaluator = fastapi.FastAPI(), evalmesh.async_evaluator(slow, save_to="chat")

    @app.post("/answer")
    def answer():
        evaluator.run({"n": 1})

    print("Serving", flush=True)
    """

EXPORTING = """
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(), schedule_delay_millis=600_000))
    trace.set_tracer_provider(provider)
    reader = PeriodicExportingMetricReader(ConsoleMetricExporter(), 600_000)
    metrics.set_meter_provider(MeterProvider([reader]))

    from examples.service import app
    print("Serving", flush=True)
    """


GUNICORN = "gunicorn --bind 127.0.0.1:{} -k uvicorn.workers.UvicornWorker"
PRELOADED = GUNICORN + " --preload"


def served_and_stopped(source, command):
    """Make 60 requests of a server, send it SIGTERM at once, and return its log."""
    address = f"127.0.0.1:{(port := free_port())}"
    arguments = "-m", *command.format(port).split(), "app:app"
    with Script(source, *arguments) as server, httpx.Client(trust_env=False, timeout=60) as client:
        wait_until(lambda: "startup complete" in server.log() and client.get(f"http://{address}/docs"))
        for _ in range(60):
            assert client.post(f"http://{address}/answer", json={"question": "A refund?"}).is_success
        server.terminate()
        return server.log()


@pytest.mark.services
@pytest.mark.parametrize("command", [GUNICORN, PRELOADED, "uvicorn --workers 2 --port {}"])
def test_sigterm_under_a_server_with_no_close_loses_nothing(command):
    served_and_stopped(UNCLOSED, command)
    assert [item.status for item in saved("chat")] == ["passed"] * 60


@pytest.mark.services
def test_under_uvicorn_with_no_close_an_unfinished_record_keeps_the_scores_that_it_has():
    source = UNCLOSED.replace("= 25", "= 8").replace("sleep(1)", "sleep(1000)")
    source = source.replace("(slow, ", "(slow, evalmesh.simple_eval('quick', bool), ")
    source += "\n    evalmesh.runner.exiting._RESERVE_SECONDS = 25"
    assert "records not fully scored" in served_and_stopped(source, "uvicorn --workers 2 --port {}")
    assert [results(item) for item in saved("chat")] == [{"slow": "cancelled", "quick": "passed"}] * 60


@pytest.mark.services
def test_the_example_exports_every_span_and_its_metrics_at_shutdown():
    log = served_and_stopped(EXPORTING, PRELOADED)
    assert log.count('"name": "evalmesh.evaluate"') == 60
    assert '"name": "evalmesh.outcomes"' in log
    items = saved("prod-chat")
    assert len({item.trace_id for item in items}) == 60
    assert all(f'"trace_id": "0x{item.trace_id}"' in log for item in items)
