"""Read an export of OTLP JSON, Tempo or Jaeger as a table, one record a trace."""

import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec

from evalmesh.agents.exports import is_export
from evalmesh.agents.jaeger import decode_jaeger
from evalmesh.agents.otlp import Export, logs_of, spans_of
from evalmesh.agents.span import Event, Span
from evalmesh.agents.spans import find_invocations, is_genai, trace_attributes
from evalmesh.core.errors import BadInput
from evalmesh.files import InputError, Table, read_table
from evalmesh.files.input_file import InputFile
from evalmesh.files.table import Row

_COLUMNS = ("trace_id", "invocations", "user_query", "output")


def read_traces(path: str | os.PathLike[str], *, encoding: str | None = None) -> Table | None:
    """Return a record for each trace that has GenAI spans, or None if the file is no export of traces.

    The export is one JSON object, or one a line, as the Collector's file exporter, Tempo or Jaeger writes
    them. A record has `trace_id`, `invocations`, `user_query` and `output`, and the trace's `model`,
    `service`, `release`, `environment` and `conversation_id` if it names them.

        for record in read_traces("traces.jsonl"):
            print(record["output"])
    """
    if not (os.path.isfile(path) and is_export(source := InputFile(path))):
        return None
    return assemble_traces(read_table(source, encoding=encoding), source.name)


def assemble_traces(exports: Iterable[Any], source: str) -> Table:
    try:
        traces = _decode(exports)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"this is not valid OTLP or Jaeger JSON: {error}.", source) from None
    records, recorded, columns = [], False, dict.fromkeys(_COLUMNS)
    for trace_id in list(traces):
        spans = traces.pop(trace_id)
        if any(map(is_genai, spans.values())):
            try:
                record, attributes = record_of(trace_id, spans)
            except BadInput as error:
                raise InputError(f"trace {trace_id}, {error}", source) from None
            recorded = recorded or "invocations" in record
            record |= attributes
            columns |= dict.fromkeys(record)
            records.append(msgspec.json.encode(record))
    if not records:
        problem = (
            "no span follows the GenAI semantic conventions, or those of OpenInference, OpenLLMetry or ADK."
        )
        raise InputError(problem, source)
    if not recorded:
        fix = "Trace again with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only."
        raise InputError(f"the spans hold no messages. {fix}", source)
    return Table(source, tuple(columns), len(records), lambda: map(msgspec.json.decode, records))


def _decode(exports: Iterable[Any]) -> dict[str, dict[str, Span]]:
    """Return spans by trace id and span id. A trace may be spread over exports, and a span sent twice."""
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    logs: dict[tuple[str, str], list[Event]] = defaultdict(list)
    for fields in exports:
        match fields:
            case {"data": list(listed)}:
                spans = chain.from_iterable(map(decode_jaeger, listed))
            case {"spans": _}:
                spans = chain(decode_jaeger(fields))
            case _:
                if "resource" in fields:  # A table's reader takes Tempo's batches for its rows.
                    fields = {"batches": [fields]}
                inner = fields.get("trace") or fields.get("result") or fields
                export = msgspec.convert(inner, Export, strict=False)
                spans = chain(spans_of(export))
                for trace_id, span_id, event in logs_of(export):
                    logs[trace_id, span_id].append(event)
        for span in spans:
            traces[span.trace_id].setdefault(span.span_id, span)
    for (trace_id, span_id), events in logs.items():
        if owner := traces.get(trace_id, {}).get(span_id):
            owner.add_messages(events)
    return traces


def record_of(trace_id: str, spans: dict[str, Span]) -> tuple[Row, dict[str, str]]:
    """Return what evaluations read, and the trace's attributes. Raises `BadInput` for a bad message."""
    turns, speaker = find_invocations(trace_id, spans)
    record: Row = {"trace_id": trace_id}
    if turns:  # Otherwise evaluations err for a missing field, rather than score an empty turn.
        record |= {
            "invocations": turns,
            "user_query": turns[-1].user_content,
            "output": turns[-1].final_response,
        }
    return record, trace_attributes(spans.values(), speaker)
