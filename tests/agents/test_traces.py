import json
import subprocess
import sys
from pathlib import Path

import agentevals_evaluator_sdk as sdk
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalmesh.agents import read_traces
from evalmesh.files import InputError


def story(turns):
    return [
        (
            turn["user_content"],
            [(call["name"], call["args"]) for call in turn["intermediate_steps"]["tool_calls"]],
            [result["response"] for result in turn["intermediate_steps"]["tool_responses"]],
            turn["final_response"],
        )
        for turn in turns
    ]


def test_spans_from_the_openai_instrumentation(tmp_path):
    script = Path(__file__).with_name("traced_agent.py")
    from_messages = json.loads(subprocess.check_output([sys.executable, script, tmp_path]))
    told = [
        ("Where is A17?", [("find_order", {"id": "A17"})], [{"ships": "today"}], "It ships today."),
        ("And B22?", [("find_order", {"id": "B22"})], [{"ships": "today"}], "It ships today."),
    ]
    assert story(from_messages) == told
    for capture in ("span_only", "event_only"):
        (record,) = read_traces(tmp_path / f"{capture}.jsonl")
        assert story(record["invocations"]) == told
        assert (record["user_query"], record["output"]) == ("And B22?", "It ships today.")
        turn = sdk.InvocationData.model_validate(record["invocations"][0], strict=True)
        assert (len(bytes.fromhex(turn.trace_id)), turn.performance_metrics["tokens"]["total"]) == (16, 52)
    with pytest.raises(InputError, match="CAPTURE_MESSAGE_CONTENT"):
        read_traces(tmp_path / "no_content.jsonl")


def wire(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": wire(item)} for key, item in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(wire, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def span(number, parent, operation, attributes=(), trace="a", **fields):
    attributes = {"operation.name": operation, **dict(attributes)}
    return {
        "traceId": trace * 32,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(number * 1000),
        "endTimeUnixNano": str(number * 1000 + 500),
        "attributes": [{"key": f"gen_ai.{key}", "value": wire(value)} for key, value in attributes.items()],
        **fields,
    }


def says(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def talk(heard, said=None):
    return {"input.messages": heard, **({"output.messages": [said]} if said else {})}


ASKS, ANSWERS = says("user", "Where?"), says("assistant", "Here.")
CALLS = {"role": "assistant", "parts": [{"type": "tool_call", "name": "find", "arguments": {"id": 1}}]}
FOUND = {"role": "tool", "parts": [{"type": "tool_call_response", "response": "shelf"}]}
FIND = {"tool.name": "find", "tool.call.arguments": '{"id": 1}', "tool.call.result": "shelf"}
STORY = [("Where?", [("find", {"id": 1})], ["shelf"], "Here.")]
AGENT = [
    span(1, 0, "invoke_agent"),
    span(2, 1, "chat", talk([ASKS], CALLS)),
    span(3, 1, "execute_tool", {"tool.name": "find"}),
    span(4, 3, "execute_tool", {"tool.name": "find"}),
    span(5, 4, "chat", talk([says("user", "A tool's own prompt")], says("assistant", "Its reply"))),
    span(6, 1, "chat", talk([ASKS, CALLS, FOUND], ANSWERS)),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "traces.json"

    def read(*batches, encoding="utf-8"):
        exports = [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]} for spans in batches]
        path.write_text(
            "\n".join(json.dumps(e, indent=1 if len(batches) == 1 else None) for e in exports), encoding
        )
        return list(read_traces(path))

    return read


def event(name, body):
    return {"name": name, "body": wire(body)}


SHAPES = {
    "an agent": AGENT,
    "no agent span": AGENT[1:],
    "a custom operation": [span(1, 0, "respond", talk([ASKS, CALLS, FOUND], ANSWERS))],
    "a judge beside the agent": [*AGENT, span(7, 0, "chat", talk([says("user", "Grade it")], ANSWERS))],
    "only the agent and its tools": [
        span(1, 0, "invoke_agent", talk([ASKS], ANSWERS)),
        span(2, 1, "execute_tool", FIND),
    ],
    "the last call alone": [
        span(1, 0, "chat", talk([says("user", "Hi"), ANSWERS, ASKS, CALLS, FOUND], ANSWERS))
    ],
    "failed calls tried again": [
        span(1, 0, "chat", talk([ASKS])),
        span(2, 0, "chat", talk([ASKS], CALLS)),
        span(3, 0, "chat", talk([ASKS, CALLS, FOUND])),
        span(4, 0, "chat", talk([ASKS, CALLS, FOUND], ANSWERS)),
    ],
    "a call traced twice": [
        span(1, 0, "chat", talk([ASKS], CALLS)),
        span(2, 1, "chat", talk([ASKS], CALLS)),
        span(3, 0, "execute_tool", FIND),
        AGENT[5] | {"parentSpanId": ""},
    ],
    "an event for each message": [
        span(
            1,
            0,
            "chat",
            events=[
                event("gen_ai.user.message", {"content": "Where?"}),
                event("gen_ai.assistant.message", {"tool_calls": [{"function": CALLS["parts"][0]}]}),
                event("gen_ai.tool.message", {"content": "shelf"}),
                event("gen_ai.choice", {"message": {"content": "Here."}}),
            ],
        )
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_way_to_trace_a_turn_tells_the_same_story(read, shape):
    (record,) = read(SHAPES[shape])
    assert story(record["invocations"]) == STORY


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(spans=st.permutations(AGENT + AGENT[:2]), cut=st.integers(0, 8))
def test_order_batches_and_repeats_do_not_matter(read, spans, cut):
    assert read(spans[:cut], spans[cut:]) == read(AGENT, encoding="utf-16")


def test_one_record_a_trace_and_no_empty_turn_for_a_silent_one(read):
    records = read([*AGENT, span(1, 0, "other", trace="b"), span(1, 0, "chat", trace="c")])
    assert [story(records[0]["invocations"]), *records[1:]] == [STORY, {"trace_id": "c" * 32}]


def test_a_failed_tool_and_a_loop_of_parents(read):
    (record,) = read(
        [span(1, 2, "execute_tool", {"tool.name": "find"}, status={"code": 2}), span(2, 1, "other")]
    )
    assert record["invocations"][0]["intermediate_steps"]["tool_responses"][0]["status"] == "error"


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([span(1, 0, "other")], "no span follows the GenAI semantic conventions"),
        (
            [
                span(
                    1,
                    0,
                    "chat",
                    events=[event("gen_ai.choice", {"message": {"tool_calls": [{"name": "a"}]}})],
                )
            ],
            "the spans hold no messages",
        ),
        ([{"name": "chat"}], "not valid OTLP JSON.*traceId"),
        ([span(1, 0, "chat", {"input.messages": '[{"role": "us'})], "span 0+1.*LENGTH_LIMIT"),
    ],
)
def test_a_bad_export_names_the_cause(read, spans, message):
    with pytest.raises(InputError, match=message):
        read(spans)


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"response": "resourceSpans"}')
    assert read_traces(tmp_path / "rows.jsonl") is read_traces(tmp_path / "absent.json") is None
