"""OTLP spans into `evalmesh listen` beside MLflow, and the last hour's page of a large live run."""

import http.client
import json
import os
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx
import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.harness import EVALMESH, TARGET, Figure, peer_python, show
from benchmarks.server import milliseconds
from evalmesh.store import open_store
from tests.server.running import Serve
from tests.services import Server
from tests.store.builders import record, scored, steps

REQUESTS, TRACES_A_REQUEST = 20, 128
AN_HOUR, LARGE = 50_000, int(os.environ.get("BENCH_LIVE_ITEMS", 5_000_000))
CHECKS = """
def is_brief(response): return len(response) < 2000
def keeps_to_the_question(question, response): return question.split()[0] in response
def used_a_tool(invocations): return bool(invocations[0]["intermediate_steps"]["tool_calls"])
"""
CHANCE, WORDS = random.Random(0), [f"w{number:04}" for number in range(50)]


def export():
    """Return 512 spans of 2 KB, in traces of an agent, two model calls and a tool; and the last id."""

    def text(words):
        return " ".join(CHANCE.choices(WORDS, k=words))

    def talk(operation):
        sides = {"input": ("user", 240), "output": ("assistant", 100)}
        return {"operation.name": operation, "request.model": "m-1"} | {
            f"{side}.messages": json.dumps(
                [{"role": role, "parts": [{"type": "text", "content": text(size)}]}]
            )
            for side, (role, size) in sides.items()
        }

    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    for _ in range(TRACES_A_REQUEST):
        trace, root, began = os.urandom(16), os.urandom(8), time.time_ns() - 10**9
        tool = {"operation.name": "execute_tool", "tool.name": "find", "tool.call.result": text(360)}
        for step, attributes in enumerate([talk("chat"), tool, talk("chat"), talk("invoke_agent")], 1):
            span = spans.add(trace_id=trace, span_id=root, name=f"step-{step}")
            span.start_time_unix_nano, span.end_time_unix_nano = began + step % 4, began + step + 1
            if step < 4:
                span.span_id, span.parent_span_id = os.urandom(8), root
            for key, value in attributes.items():
                span.attributes.add(key=f"gen_ai.{key}").value.string_value = value
    return request.SerializeToString(), trace.hex()


def receive(server, is_readable):
    """Return the spans a second until all can be read, and the megabytes of the server's processes."""
    headers = {"Content-Type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}
    url, sent = f"http://127.0.0.1:{server.port}", []
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=300) as client:
        for count in (1, REQUESTS):  # The first warms it up.
            exports, start = [export() for _ in range(count)], time.perf_counter()
            for body, last in exports:
                while (reply := client.post("/v1/traces", content=body)).status_code == 503:
                    time.sleep(0.5)
                reply.raise_for_status()
                sent.append(last)
            while not is_readable(client, sent):
                time.sleep(0.05)
            seconds = time.perf_counter() - start
    leader = psutil.Process(server.process.pid)
    memory = sum(each.memory_full_info().pss for each in [leader, *leader.children(recursive=True)])
    return REQUESTS * TRACES_A_REQUEST * 4 / seconds, memory / 2**20


def ours():
    server = Server()
    (server.folder / "checks.py").write_text(CHECKS)
    options = ["--evals", "checks.py", "--save-to", "prod", "--store", f"sqlite:///{server.folder}/live.db"]
    server.command = lambda: [*EVALMESH, "listen", "--port", server.port, *options]
    with server, open_store(options[-1]) as store:
        store.add_records("prod", [], [])

        def is_readable(_, sent):
            metrics = store.run("prod").summary.metrics
            return [each.scored for each in metrics] == [len(sent) * TRACES_A_REQUEST] * 3

        return receive(server, is_readable)


def mlflow():
    folder = Path(peer_python("mlflow", "mlflow")).parent
    server, options = Server(), ["--host", "127.0.0.1", "--backend-store-uri", "sqlite:///mlflow.db"]
    server.command = lambda: [folder / "mlflow", "server", "--port", server.port, *options]
    offline = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": "", "DO_NOT_TRACK": "true"}
    server.environment = lambda: {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", **offline}

    def is_readable(client, sent):
        return "step-4" in client.get(f"/api/3.0/mlflow/traces/get?trace_id=tr-{sent[-1]}").text

    with server:
        time.sleep(45)  # Its workers take that long to start, and would be charged for it.
        return receive(server, is_readable)


def fill(store, name, count):
    """Add items at the same pace, ending now, so that each run has as many in its last hour."""
    verdicts = [[scored(check, float(passed), passed) for check in "abc"] for passed in (True, False)]
    now, fields = datetime.now(UTC), {"metadata": {"model": "m-1"}}
    for first in range(-count, 0, 10_000):
        if first == -AN_HOUR:
            now = datetime.now(UTC)
        items = [
            record(f"{n + count:08}", *verdicts[n % 10 == 0], start=now, second=n * 3600 / AN_HOUR, **fields)
            for n in range(first, first + 10_000)
        ]
        store.add_records(name, steps(*"abc"), items)


def pages():
    with tempfile.TemporaryDirectory() as folder, open_store(url := f"sqlite:///{folder}/live.db") as store:
        for count in (LARGE, AN_HOUR):
            fill(store, f"live-{count}", count)
        with Serve("--store", url) as server:
            connection = http.client.HTTPConnection("127.0.0.1", server.port)
            times = [
                [milliseconds(connection, f"/runs/live-{n}") for n in (LARGE, AN_HOUR)] for _ in range(15)
            ]
    large, small = map(statistics.median, zip(*times, strict=True))
    yield Figure(
        f"The last hour's page, {LARGE:,} items", "ms", large, f"{AN_HOUR:,} items", small, 0.5, True
    )


def measure():
    (rate, memory), (their_rate, _) = ours(), mlflow()
    yield Figure(
        "OTLP spans received, scored by three checks and readable", "spans/s", rate, "MLflow", their_rate, 5
    )
    yield Figure("The listener's memory", "MB", memory, TARGET, 200, 1, True)
    yield from pages()


if __name__ == "__main__":
    show(measure)
