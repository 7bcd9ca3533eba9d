"""`evalmesh listen`, with the real OpenTelemetry exporter."""

import gzip
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
import zlib
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from google.protobuf.json_format import ParseDict
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from evalmesh import Evaluator, async_evaluator
from evalmesh.agents import read_traces
from evalmesh.agents.span import OUTPUT, Span
from evalmesh.evaluators import PII
from evalmesh.experiments import connection, init
from evalmesh.server.listener import assembly
from evalmesh.server.listener.app import create_listener
from evalmesh.server.listener.assembly import Assembler, Full
from evalmesh.server.listener.backend import TraceBackend
from evalmesh.server.listener.scoring import TraceScorer
from evalmesh.store import open_store
from tests.server.running import TOKEN, serving
from tests.services import Server

PROTOBUF = {"Content-Type": "application/x-protobuf"}
JSON = {"Content-Type": "application/json"}
FIXTURES = Path(__file__).parents[1] / "agents" / "fixtures"


def is_polite(question, response):
    return bool(question) and "Go away" not in response


def says(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def traced(*replies):
    """Return the spans of a request for each reply, in the order in which they ended."""
    provider = TracerProvider(resource=Resource({"service.name": "shop", "service.version": "7"}))
    provider.add_span_processor(SimpleSpanProcessor(memory := InMemorySpanExporter()))
    start = provider.get_tracer("shop").start_as_current_span
    for reply in replies:
        agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "chat-1"}
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
        chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m-1"}
        chat |= {"gen_ai.input.messages": says("user", "Where?"), OUTPUT: says("assistant", reply)}
        with start("POST /chat"), start("agent", attributes=agent):
            for attributes in (tool, chat):
                with start("step", attributes=attributes):
                    pass
    return list(memory.get_finished_spans())


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture
def listening(tmp_path):
    @contextmanager
    def listening(check=is_polite, token=None, room=2**24, wait=600, **options):
        init(f"sqlite:///{tmp_path / 'live.db'}")
        store = connection.current_store()
        store.add_records("prod", [], [])
        evaluator = async_evaluator(check, backend=TraceBackend(), save_to="prod", **options)
        scorer = TraceScorer(Assembler(room, wait), evaluator)
        with serving(create_listener(scorer, store, token)) as url:
            try:
                with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                    yield SimpleNamespace(
                        url=f"{url}/v1/traces",
                        client=client,
                        items=lambda: list(store.iter_items(store.run("prod").id)),
                        counts=scorer.assembler.counts,
                    )
            finally:
                scorer.close(60)

    return listening


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
def test_the_real_exporter(listening, compression):
    spans = traced("Here.", "Go away.")
    with listening(token=TOKEN) as listener:
        assert OTLPSpanExporter(listener.url).export(spans) is SpanExportResult.FAILURE
        headers = {"Authorization": f"Bearer {TOKEN}"}
        exporter = OTLPSpanExporter(listener.url, headers=headers, compression=compression)
        assert exporter.export(spans) is SpanExportResult.SUCCESS
        eventually(lambda: len(listener.items()) == 2)
    good, bad = sorted(listener.items(), key=lambda item: item.created_at)
    assert (good.status, bad.status, bad.inputs["output"]) == ("passed", "failed", "Go away.")
    assert good.trace_id == f"{spans[0].context.trace_id:032x}"
    assert good.created_at.timestamp() == pytest.approx(spans[2].start_time / 1e9, abs=1e-5)
    assert good.metadata == {
        "model": "m-1",
        "service": "shop",
        "release": "7",
        "conversation_id": "chat-1",
        "span_count": 4,
    }


@pytest.mark.parametrize("path", sorted(FIXTURES.iterdir()), ids=lambda path: path.stem)
@pytest.mark.parametrize("headers", [JSON, PROTOBUF], ids=["json", "protobuf"])
def test_it_reads_what_the_file_import_reads(listening, path, headers):
    body = path.read_bytes()
    if headers is PROTOBUF:
        body = ParseDict(json.loads(body), ExportTraceServiceRequest()).SerializeToString()
    with listening() as listener:
        sent = headers | {"Content-Encoding": "gzip"}
        reply = listener.client.post("/v1/traces", content=gzip.compress(body), headers=sent)
        assert (reply.status_code, reply.headers["content-type"]) == (200, headers["Content-Type"])
    [item], [record] = listener.items(), read_traces(path)
    assert item.status == "passed" and record.items() <= (item.inputs | item.metadata).items()


def test_spans_that_come_late_out_of_order_and_twice(listening):
    spans = traced(*["Here.", "Go away."] * 10) * 2
    random.Random(1).shuffle(spans)
    with listening() as listener:
        exporter = OTLPSpanExporter(listener.url)
        for start in range(0, len(spans), 7):
            assert exporter.export(spans[start : start + 7]) is SpanExportResult.SUCCESS
    items = listener.items()
    assert sorted(item.status for item in items) == ["failed"] * 10 + ["passed"] * 10
    assert all(item.inputs["invocations"][0]["intermediate_steps"]["tool_calls"] for item in items)
    assert listener.counts.repeated == 80


def test_a_late_span_corrects_the_score(listening):
    def used_a_tool(invocations):
        return bool(invocations[0]["intermediate_steps"]["tool_calls"])

    tool, *rest = traced("Here.")
    with listening(used_a_tool) as listener:
        for spans, status in [(rest, "failed"), ([tool], "passed")]:
            OTLPSpanExporter(listener.url).export(spans)
            eventually(lambda status=status: [item.status for item in listener.items()] == [status])


def test_a_trace_with_no_root_is_scored_after_the_wait_and_one_with_no_reply_errs(listening, caplog):
    with listening(wait=0.1) as listener:
        OTLPSpanExporter(listener.url).export(traced("Here.")[:3] + traced("Here.")[2:] + traced("Here.")[3:])
        eventually(lambda: len(listener.items()) == 2)
    assert sorted(item.status for item in listener.items()) == ["error", "passed"]
    assert "has no reply to score" in caplog.text


@pytest.mark.parametrize(
    "messages, cause",
    [
        ({}, "record messages"),
        ({"gen_ai.input.messages": says("user", "Where?")}, "record messages"),
        ({OUTPUT: "[{"}, "cannot be read"),
    ],
)
def test_the_error_of_a_trace_with_no_reply_names_the_cause(listening, caplog, messages, cause):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(memory := InMemorySpanExporter()))
    provider.get_tracer("shop").start_span(
        "chat", attributes={"gen_ai.operation.name": "chat", **messages}
    ).end()
    with listening(wait=0) as listener:
        OTLPSpanExporter(listener.url).export(memory.get_finished_spans())
        [item] = eventually(listener.items)
        stats = listener.client.get("/stats").text
    assert cause in item.outcomes[0].error.message
    assert ".bind(" not in repr(item) + caplog.text + stats


def test_when_it_is_full_the_exporter_tries_again_and_nothing_is_lost(listening):
    started, released = threading.Event(), threading.Event()

    def slow(response):
        started.set()
        return released.wait(60)

    with listening(slow, room=40_000, max_pending=1) as listener:
        exporter, results = OTLPSpanExporter(listener.url, timeout=60), []
        sender = threading.Thread(
            target=lambda: results.extend(exporter.export(traced("Here.", "There.")) for _ in range(10))
        )
        sender.start()
        eventually(lambda: listener.counts.refused and started.is_set())
        refusal = listener.client.post("/v1/score", json={"record": {"response": "Here."}})
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
        released.set()
        sender.join()
    assert results == [SpanExportResult.SUCCESS] * 10
    assert [item.status for item in listener.items()] == ["passed"] * 20


def test_memory_is_bounded_and_a_span_of_a_forgotten_trace_is_turned_away(monkeypatch):
    def span(trace, number=1, parent=""):
        return Span(f"{trace:032x}", f"{number:016x}", parent, 1, 2, False, {OUTPUT: "x" * 1000}, {})

    assembler = Assembler(20_000, 600)
    for trace in range(1, 100):
        assert assembler.add([span(trace)]) == 0
        assembler.take()[0].scored = 1
        assert assembler.size <= 20_000
    assert (assembler.add([span(1, 2)]), assembler.counts.late) == (1, 1)
    monkeypatch.setattr(assembly, "MAX_SPANS", 2)
    assert assembler.add([span(100, number, "lost") for number in (1, 2, 3)]) == 1
    with pytest.raises(Full):
        for trace in range(101, 200):
            assembler.add([span(trace, parent="lost")])
    assert assembler.size <= 20_000 and assembler.take() is None and assembler.take(hurry=True)


def test_a_record_is_scored_and_saved(listening):
    body = {"record": {"question": "Hi", "response": "Go away."}, "attributes": {"model": "m-2"}, "id": "r1"}
    with listening() as listener:
        for _ in range(2):
            batch = listener.client.post("/v1/score", json=body).raise_for_status().json()
        assert (batch["passed"], batch["results"][0]["eval_name"]) == (False, "is_polite")
        assert listener.client.get("/stats").json()["stats"]["completed"] == 2
        assert listener.client.get("/ready").status_code == 200
    assert [(item.record_id, item.metadata) for item in listener.items()] == [("r1", {"model": "m-2"})]


def endless_gzip():
    packer = zlib.compressobj(wbits=31)
    return packer.compress(bytes(2**26)) + packer.flush(zlib.Z_SYNC_FLUSH)


def test_bad_requests_get_a_4xx_that_says_why(listening):
    zipped = {"Content-Encoding": "gzip"}
    cases = [
        (b"\xff\xff\xff", PROTOBUF, 400, "not valid OTLP"),
        (b'{"resourceSpans": 1}', JSON, 400, "resourceSpans"),
        (b'{"a": "\xff', JSON, 400, ""),
        (b'{"record": {"a": ' + b"[" * 100_000, JSON, 400, ""),
        (b"{}", {"Content-Type": "text/plain"}, 415, "Content-Type"),
        (b"{}", JSON | {"Content-Encoding": "br"}, 415, "gzip"),
        (b"{}", JSON | zipped, 400, "gzip"),
        (gzip.compress(b"{}")[:-4], JSON | zipped, 400, "cut short"),
        (endless_gzip(), PROTOBUF | zipped, 413, "16 MiB"),
        (b" " * (2**24 + 1), JSON, 413, ""),
        (b"\n\4\x12\2\x12\0" * 30_000, PROTOBUF, 413, "20,000 spans"),
        (b"\n\0" * 2**22, PROTOBUF, 413, "too many parts"),
        (b'{"resourceSpans": [' + b"{}," * 2**22, JSON, 413, "too many parts"),
        (b"{}", JSON | {"Host": "elsewhere.example"}, 403, "localhost"),
        (b"{}", JSON | {"Origin": "https://elsewhere.example"}, 403, "another site"),
    ]
    with listening() as listener:
        post = listener.client.post
        for body, headers, status, why in cases:
            reply = post("/v1/traces", content=body, headers=headers)
            is_json = reply.headers["content-type"] == "application/json"
            message = reply.json()["message"] if is_json else Status.FromString(reply.content).message
            assert (reply.status_code, why in message) == (status, True), message
            assert 400 <= post("/v1/score", content=body, headers=headers).status_code < 500
        export = {"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "abc", "spanId": ""}]}]}]}
        assert post("/v1/traces", json=export).json()["partialSuccess"]["rejectedSpans"] == "1"
    assert listener.items() == []


class Listen(Server):
    def __init__(self, store):
        super().__init__()
        self.options = ["--check", "regex_search:pattern=Here", "--save-to", "prod", "--store", store]

    def command(self):
        return [sys.executable, "-m", "evalmesh", "listen", "--port", self.port, *self.options]


def test_the_command_scores_what_it_holds_before_it_stops(tmp_path):
    url = f"sqlite:///{tmp_path / 'live.db'}"
    with Listen(url) as server:
        exporter = OTLPSpanExporter(f"http://127.0.0.1:{server.port}/v1/traces")
        assert exporter.export(traced("Here.")[:3]) is SpanExportResult.SUCCESS
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
    with open_store(url) as store:
        assert store.run("prod").summary.statuses["passed"] == 1


@pytest.mark.parametrize("own", ["", TOKEN])
def test_exporters_are_never_given_the_stores_token(own, tmp_path):
    command = [
        sys.executable,
        "-m",
        "evalmesh",
        "listen",
        "--check",
        "pii",
        "--save-to",
        "prod",
        "--port",
        "0",
    ]
    environment = {**os.environ, "EVALMESH_TOKEN": TOKEN, "EVALMESH_LISTEN_TOKEN": own}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "a different token, in EVALMESH_LISTEN_TOKEN" in done.stderr


def test_a_caller_gets_the_redacted_text_or_a_refusal(listening):
    record = {"question": "I am a@example.com.", "response": "Write to b@example.com."}
    with listening(PII()) as listener:
        reply = listener.client.post("/v1/score", json={"record": record, "redact": ["response"]})
        assert reply.json()["redacted"] == {"response": "Write to [EMAIL]."}
        refusal = listener.client.post("/v1/score", json={"record": record, "redact": ["question"]})
        assert refusal.status_code == 422 and "example.com" not in refusal.text


def test_the_checks_warm_up_before_it_listens(listening):
    class Model(Evaluator):
        is_loaded = False

        def warm_up(self):
            self.is_loaded = True

        def score(self, output):
            return self.is_loaded

    with listening(Model()) as listener:
        assert listener.client.post("/v1/score", json={"record": {"output": "Hi"}}).json()["passed"]
