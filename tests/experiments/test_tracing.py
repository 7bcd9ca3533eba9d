import subprocess
import sys

# In a process of its own, since a tracer provider can be set only once.
PROGRAM = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from evalmesh.experiments import evaluate

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(BatchSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("app")

async def task(inputs):
    with tracer.start_as_current_span("llm"):
        return 1 / inputs["n"]

def small(output):
    return output < 1

with tracer.start_as_current_span("caller"):
    run = evaluate([{"n": n} for n in range(3000)], task, [small])
provider.force_flush()
spans = exporter.get_finished_spans()
items = {span.attributes["evalmesh.item.position"]: span for span in spans if span.name == "evalmesh.item"}
assert run.session_ids == [format(items[n].context.trace_id, "032x") for n in range(3000)]
assert len(set(run.session_ids)) == 3000 and not any(span.parent for span in items.values())
calls = {span.parent.span_id for span in spans if span.name == "llm"}
assert calls == {span.context.span_id for span in items.values()}
assert items[0].attributes["error.type"] == "ZeroDivisionError"
assert [items[n].attributes["eval.small.passed"] for n in (1, 2, 2999)] == [False, True, True]
assert not any("task" in name for span in spans for name in span.attributes)
"""


def test_each_item_is_a_trace_that_holds_the_tasks_spans_and_its_scores():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
