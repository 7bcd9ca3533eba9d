"""Decode OTLP JSON into spans, with the messages that log records carry put back on them."""

import base64
from collections.abc import Iterable
from typing import Any

import msgspec

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"

# Up to version 1.36 of the conventions, each message was an event of its own.
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("user", "assistant", "tool")}


class Span(msgspec.Struct, eq=False):
    span_id: str
    parent_id: str
    start: int
    end: int
    failed: bool
    attributes: dict[str, Any]


class _Wire(msgspec.Struct, rename="camel"):
    """Only the fields that are read."""


class _Attribute(_Wire):
    key: str
    value: "_Value | None" = None


class _Values(_Wire):
    values: "list[_Value]" = []


class _Attributes(_Wire):
    values: list[_Attribute] = []


class _Value(_Wire):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: _Values | None = None
    kvlist_value: _Attributes | None = None


class _Event(_Wire):
    """A span's event, or a log record."""

    trace_id: str = ""
    span_id: str = ""
    name: str = ""
    event_name: str = ""
    attributes: list[_Attribute] = []
    body: _Value | None = None


class _Status(_Wire):
    code: int | str = 0


class _Span(_Wire):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[_Attribute] = []
    events: list[_Event] = []
    status: _Status | None = None


class _Scope(_Wire):
    spans: list[_Span] = []
    log_records: list[_Event] = []


class _Resource(_Wire):
    scope_spans: list[_Scope] = []
    scope_logs: list[_Scope] = []


class _Export(_Wire):
    resource_spans: list[_Resource] = []
    resource_logs: list[_Resource] = []


def decode_traces(exports: Iterable[dict[str, Any]]) -> dict[str, dict[str, Span]]:
    """Return spans by trace id and span id. A trace may be spread over exports, and a span sent twice."""
    traces: dict[str, dict[str, Span]] = {}
    events: list[tuple[str, str, _Event]] = []
    for fields in exports:
        export = msgspec.convert(fields, _Export, strict=False)
        for resource in export.resource_spans + export.resource_logs:
            for scope in resource.scope_spans + resource.scope_logs:
                events += ((_hex(log.trace_id), _hex(log.span_id), log) for log in scope.log_records)
                for wire in scope.spans:
                    trace_id, span = _hex(wire.trace_id), _decode_span(wire)
                    if traces.setdefault(trace_id, {}).setdefault(span.span_id, span) is span:
                        events += ((trace_id, span.span_id, event) for event in wire.events)
    logged: dict[Span, dict[str, Any]] = {}
    for trace_id, span_id, event in events:
        if owner := traces.get(trace_id, {}).get(span_id):
            _add_messages(logged.setdefault(owner, {}), event)
    for span, messages in logged.items():
        if _has_content(messages.get(INPUT)):
            span.attributes = messages | span.attributes
    return traces


def _has_content(messages: object) -> bool:
    """With capture off, the old events are still sent, but say nothing."""
    if not isinstance(messages, list):
        return bool(messages)
    return any(not isinstance(each, dict) or "parts" in each or "content" in each for each in messages)


def _decode_span(wire: _Span) -> Span:
    attributes = {each.key: _plain(each.value) for each in wire.attributes if each.key.startswith("gen_ai.")}
    failed = wire.status is not None and wire.status.code in (2, "STATUS_CODE_ERROR")
    failed = failed or any(each.key == "error.type" for each in wire.attributes)
    ids = _hex(wire.span_id), _hex(wire.parent_span_id or "")
    return Span(*ids, wire.start_time_unix_nano, wire.end_time_unix_nano, failed, attributes)


def _add_messages(messages: dict[str, Any], event: _Event) -> None:
    attributes = {each.key: _plain(each.value) for each in event.attributes}
    messages.update((key, attributes[key]) for key in (INPUT, OUTPUT) if key in attributes)
    name, body = event.event_name or event.name or str(attributes.get("event.name")), _plain(event.body)
    if not isinstance(body, dict):
        return
    if name in _MESSAGE_EVENTS:
        key, message = INPUT, {"role": _MESSAGE_EVENTS[name], **body}
    elif name == "gen_ai.choice" and isinstance(body.get("message"), dict):
        key, message = OUTPUT, {"role": "assistant", **body["message"]}
    else:
        return
    if isinstance(messages.setdefault(key, []), list):
        messages[key].append(message)


def _plain(value: _Value | None) -> Any:
    if value is None:
        return None
    if value.array_value is not None:
        return [_plain(item) for item in value.array_value.values]
    if value.kvlist_value is not None:
        return {each.key: _plain(each.value) for each in value.kvlist_value.values}
    scalars = (value.string_value, value.int_value, value.double_value, value.bool_value)
    return next((scalar for scalar in scalars if scalar is not None), None)


def _hex(identifier: str) -> str:
    """OTLP JSON has ids in hex, but protobuf's own JSON printer gives base64."""
    return base64.b64decode(identifier).hex() if identifier.endswith("=") else identifier.lower()
