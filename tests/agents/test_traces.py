import json
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import agentevals_evaluator_sdk as sdk
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalmesh.agents import ToolTrajectory, read_traces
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
    command = [sys.executable, "-m", "tests.agents.traced_agent", tmp_path]
    from_messages = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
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
        ([span(n + 1, n, "chat", talk([ASKS])) for n in range(300)], "nested more than 200 deep"),
        ([{"name": "chat"}], "not valid OTLP or Jaeger JSON.*traceId"),
        ([span(1, 0, "chat", {"input.messages": '[{"role": "us'})], "span 0+1.*LENGTH_LIMIT"),
    ],
)
def test_a_bad_export_names_the_cause(read, spans, message):
    with pytest.raises(InputError, match=message):
        read(spans)


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"response": "resourceSpans"}')
    assert read_traces(tmp_path / "rows.jsonl") is read_traces(tmp_path / "absent.json") is None


def during(start, end):
    return {"startTimeUnixNano": str(start), "endTimeUnixNano": str(end)}


BAD = says("assistant", "Go away, I am busy.")
TITLE = says("assistant", "A lost parcel")
SIDE_CALLS = {
    "a title from the question": [says("user", "Write a short title for: Where?")],
    "a title by instruction": [says("system", "You generate a title."), ASKS],
    "a title after the history": [ASKS, BAD, says("user", "Now name this chat.")],
    "a call that quotes the exchange": [says("user", "Worum geht es? Where? Go away, I am busy.")],
}


@pytest.mark.parametrize("parent", [0, 1])
@pytest.mark.parametrize("prompt", SIDE_CALLS)
def test_a_call_about_the_chat_is_not_its_reply(read, prompt, parent):
    reply = span(2, parent, "chat", talk([ASKS], BAD) | {"request.model": "large"})
    title = span(3, parent, "chat", talk(SIDE_CALLS[prompt], TITLE) | {"request.model": "small"})
    (record,) = read([*[span(1, 0, "invoke_agent")] * parent, reply, title])
    assert (record["user_query"], record["output"], record["model"]) == (
        "Where?",
        "Go away, I am busy.",
        "large",
    )


def test_a_reply_after_a_router_is_still_the_reply_and_a_user_may_ask_for_a_title(read):
    routed = span(1, 0, "chat", talk([ASKS], says("assistant", "parcels")))
    (record,) = read([routed, span(2, 0, "chat", talk([says("user", "On parcels: Where?")], ANSWERS))])
    assert record["output"] == "Here."
    asked = talk([says("user", "Suggest a title for my poem")], ANSWERS)
    (record,) = read(
        [span(1, 0, "chat", asked), span(2, 0, "chat", talk(SIDE_CALLS["a title by instruction"], TITLE))]
    )
    assert record["output"] == "Here."


@pytest.mark.parametrize("orphans", [{3}, {2}, {4}, {2, 3, 4}])
def test_a_missing_parent_invents_no_turn(read, orphans):
    parts = {
        2: ("chat", talk([ASKS], CALLS)),
        3: ("execute_tool", FIND),
        4: ("chat", talk([ASKS, CALLS, FOUND], ANSWERS)),
    }
    spans = [span(number, 99 if number in orphans else 1, *part) for number, part in parts.items()]
    (record,) = read([span(1, 0, "invoke_agent", **during(1000, 9000)), *spans])
    assert story(record["invocations"]) == STORY


def test_a_tool_beside_the_agent_invents_no_turn(read):
    (record,) = read([span(1, 0, "invoke_agent", talk([ASKS], ANSWERS)), span(2, 0, "execute_tool", FIND)])
    assert story(record["invocations"]) == STORY


@pytest.mark.parametrize(("on_agent", "on_calls"), [(30, None), (None, 15), (30, 15)])
def test_tokens_count_once_wherever_they_are(read, on_agent, on_calls):
    def tokens(count):
        return {"usage.input_tokens": count} if count else {}

    calls = [span(number, 1, "chat", talk([ASKS], ANSWERS) | tokens(on_calls)) for number in (2, 3)]
    (record,) = read([span(1, 0, "invoke_agent", tokens(on_agent)), *calls])
    assert record["invocations"][0]["performance_metrics"]["tokens"]["total"] == 30


FIXTURES = Path(__file__).with_name("fixtures")
"""Exported by google-adk 2.17, in both of its schemas, and by OpenInference, around a scripted model."""
ORDERS = [("find_order", {"id": "A17"}), ("find_order", {"id": "B22"})]


@pytest.mark.parametrize("name", ["adk_1", "adk_2", "openinference_adk", "openinference_openai"])
def test_spans_of_other_instrumentations(name):
    (record,) = read_traces(FIXTURES / f"{name}.json")
    assert story(record["invocations"]) == [
        ("Where are A17 and B22?", ORDERS, [{"ships": "today"}] * 2, "Both ship today.")
    ]
    assert (record["model"], record["service"], record["conversation_id"]) == ("m-1", "shop", "chat-1")
    assert record["invocations"][0]["performance_metrics"]["tokens"]["total"] == 26
    expected = [
        {"intermediate_steps": {"tool_calls": [{"name": name, "args": args} for name, args in ORDERS]}}
    ]
    assert ToolTrajectory().score(record["invocations"], expected).value == 1


def test_numbered_prompts_and_completions(read):
    heard = {
        "prompt.0.role": "user",
        "prompt.0.content": '[{"type": "text", "text": "Where?"}]',
        "prompt.2.role": "assistant",
        "prompt.2.tool_calls.0.name": "find",
        "prompt.2.tool_calls.0.arguments": '{"id": 1}',
        "prompt.10.role": "tool",
        "prompt.10.content": "shelf",
    }
    call = span(1, 0, "", heard | {"completion.0.content": "Here.", "completion.1.content": "Or there."})
    del call["attributes"][0]
    (record,) = read([call])
    assert story(record["invocations"]) == STORY


def in_jaeger(each):
    tags = {tag["key"]: json.dumps(plain(tag["value"])).strip('"') for tag in each["attributes"]}
    parents = [{"refType": "CHILD_OF", "traceID": each["traceId"], "spanID": each["parentSpanId"]}]
    return {
        "traceID": each["traceId"],
        "spanID": each["spanId"],
        "references": parents if each["parentSpanId"] else [],
        "startTime": int(each["startTimeUnixNano"]),
        "duration": 500,
        "tags": [{"key": key, "type": "string", "value": value} for key, value in tags.items()],
        "logs": [],
        "processID": "p1",
    }


def plain(value):
    [(kind, inner)] = value.items()
    if kind == "kvlistValue":
        return {each["key"]: plain(each["value"]) for each in inner["values"]}
    return (
        list(map(plain, inner["values"]))
        if kind == "arrayValue"
        else int(inner)
        if kind == "intValue"
        else inner
    )


SHOP = {"attributes": [{"key": "service.name", "value": wire("shop")}]}
JAEGER = {
    "traceID": "a" * 32,
    "spans": list(map(in_jaeger, AGENT)),
    "processes": {"p1": {"serviceName": "shop"}},
}
EXPORTS = {
    "Tempo": {"batches": [{"resource": SHOP, "scopeSpans": [{"spans": AGENT}]}]},
    "Grafana": {"batches": [{"resource": SHOP, "instrumentationLibrarySpans": [{"spans": AGENT}]}]},
    "Tempo's second API": {
        "trace": {"resourceSpans": [{"resource": SHOP, "scopeSpans": [{"spans": AGENT}]}]}
    },
    "Jaeger": {"data": [JAEGER], "total": 0, "errors": None},
    "one Jaeger trace": JAEGER,
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("source", EXPORTS)
def test_exports_of_tempo_and_jaeger(tmp_path, source, indent):
    (tmp_path / "trace.json").write_text(json.dumps(EXPORTS[source], indent=indent))
    (record,) = read_traces(tmp_path / "trace.json")
    assert (story(record["invocations"]), record["service"]) == (STORY, "shop")


def test_attributes_of_the_wrong_type_are_read_or_refused_and_never_crash(tmp_path):
    odd, chance = [7, "", "{", "[1]", '{"content": 1, "contents": 2}', [1, [2]], {"a": 1}], random.Random(0)
    for path in sorted(FIXTURES.iterdir()) * 60:
        export = json.loads(path.read_text())
        spans = [each for scope in export["resourceSpans"][0]["scopeSpans"] for each in scope["spans"]]
        for attribute in chance.sample([each for span in spans for each in span.get("attributes", [])], 6):
            attribute["value"] = wire(chance.choice(odd))
        (tmp_path / "odd.json").write_text(json.dumps(export))
        with suppress(InputError):
            assert len(list(read_traces(tmp_path / "odd.json"))) == 1


def test_strands_keeps_its_messages_in_the_attributes_of_events(tmp_path):
    def event(name, **values):
        texts = {key: each if isinstance(each, str) else json.dumps(each) for key, each in values.items()}
        return {
            "name": f"gen_ai.{name}",
            "attributes": [{"key": key, "value": wire(each)} for key, each in texts.items()],
        }

    asked = event("user.message", content=[{"text": "Where is A17?"}])
    call = [{"toolUse": {"toolUseId": "t1", "name": "find", "input": {"id": "A17"}}}]
    result = [{"toolResult": {"toolUseId": "t1", "status": "success", "content": [{"text": "today"}]}}]
    history = [asked, event("assistant.message", content=call), event("tool.message", content=result)]
    ran = [
        event("tool.message", role="tool", content={"id": "A17"}, id="t1"),
        event("choice", message=[{"text": "today"}], id="t1"),
    ]
    model = {"request.model": "nova", "usage.input_tokens": 7, "usage.output_tokens": 2}
    spans = [
        span(1, 0, "invoke_agent", events=[asked, event("choice", message="It ships today.\n")]),
        span(2, 1, "chat", model, events=[asked, event("choice", message=call)]),
        span(3, 1, "execute_tool", {"tool.name": "find", "tool.call.id": "t1"}, events=ran),
        span(4, 1, "chat", model, events=[*history, event("choice", message=[{"text": "It ships today."}])]),
    ]
    (path := tmp_path / "strands.json").write_text(
        json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
    )
    (record,) = read_traces(path)
    assert story(record["invocations"]) == [
        ("Where is A17?", [("find", {"id": "A17"})], ["today"], "It ships today.")
    ]
    figures = record["invocations"][0]["performance_metrics"]
    assert (figures["models"], figures["tool_names"], figures["tokens"]["per_llm_call"]["max"]) == (
        ["nova"],
        ["find"],
        9,
    )


def test_an_agent_whose_own_prompt_asks_for_a_title_keeps_its_last_reply(read):
    prompt = [says("system", "Give the title of the book."), ASKS]
    first, last = says("assistant", "Let me look that up."), says("assistant", "Dune.")
    calls = [span(2, 1, "chat", talk(prompt, first)), span(3, 1, "chat", talk([*prompt, first], last))]
    (record,) = read([span(1, 0, "invoke_agent"), *calls])
    assert record["output"] == "Dune."
