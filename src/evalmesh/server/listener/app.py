"""The listener's routes. Replies to `/v1/traces` are as the OTLP/HTTP specification has them."""

from typing import Annotated, Any

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from litestar import Litestar, Response, get, post
from litestar.datastructures import State
from litestar.exceptions import HTTPException
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from evalmesh.agents.otlp import Export, spans_of
from evalmesh.agents.span import Span
from evalmesh.core.errors import describe
from evalmesh.core.plain import encode
from evalmesh.core.redaction import Blocked
from evalmesh.server.access import Access
from evalmesh.server.guard import Guard
from evalmesh.server.listener import bodies
from evalmesh.server.listener.assembly import Full
from evalmesh.server.listener.protobuf import decode_spans
from evalmesh.server.listener.scoring import TraceScorer
from evalmesh.server.probes import Readiness, health, ready
from evalmesh.server.responses import AnyRequest, explain
from evalmesh.store import Store, wire

PROTOBUF, JSON = "application/x-protobuf", "application/json"

_FULL = "The listener is full. Send this again."
_ROUTES = "The listener serves /v1/traces, /v1/score, /stats, /health and /ready."
_TURNED_AWAY = "These spans had invalid ids, came too late for their trace, or made it too large."
_decode_export = msgspec.json.Decoder(Export, strict=False).decode


class ToScore(msgspec.Struct, forbid_unknown_fields=True):
    record: dict[str, Any]
    attributes: dict[str, str | int | float | bool | None] = {}
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=200)] | None = None
    redact: Annotated[list[str], msgspec.Meta(max_length=100)] = []


def create_listener(scorer: TraceScorer, store: Store, token: str | None = None) -> Guard:
    """Without a token, it answers only requests that are addressed to localhost."""
    try:
        scorer.evaluator.warm_up()  # Before the port opens, so that no probe finds it ready too soon.
    except Exception as error:
        raise ValueError(f"A check could not be loaded. {describe(error).message}") from error
    access = Access(token) if (token := wire.usable_token(token)) else None
    app = Litestar(
        [receive_traces, score, stats, health, ready],
        state=State({"scorer": scorer, "bodies": bodies.Bodies(), "readiness": Readiness(store)}),
        exception_handlers={Exception: _explain, HTTPException: _explain},
        request_max_body_size=bodies.MAX_BYTES,
        openapi_config=None,
        logging_config=None,
    )
    return Guard(app, access, {"/health", "/ready"}, _refusal)


@post("/v1/traces")
async def receive_traces(request: AnyRequest) -> Response[bytes]:
    if (kind := request.content_type[0]) not in (PROTOBUF, JSON):
        raise HTTPException(f"The Content-Type must be {PROTOBUF} or {JSON}.", status_code=415)
    async with request.app.state.bodies.read(request) as body:
        spans = _decode(kind, body)  # On the loop, so that only one body is ever being parsed.
    reply = ExportTraceServiceResponse()
    if turned_away := request.app.state.scorer.assembler.add(spans):
        reply.partial_success.rejected_spans, reply.partial_success.error_message = turned_away, _TURNED_AWAY
    return _reply(request, 200, reply)


@post("/v1/score")
async def score(request: AnyRequest) -> Response[bytes]:
    evaluator = request.app.state.scorer.evaluator
    async with request.app.state.bodies.read(request) as body:  # Held until the record is let go.
        bodies.check_json(body)
        given = msgspec.json.decode(body, type=ToScore)
        if not evaluator.room:
            raise Full
        batch = await evaluator.run(given.record, attributes=given.attributes, id=given.id)
        reply = batch.to_dict()
        if given.redact:
            reply["redacted"] = {field: batch.redacted(field) for field in given.redact}
        return Response(encode(reply), status_code=200, media_type=JSON)


@get("/stats")
async def stats(state: State) -> dict[str, Any]:
    assembler = state.scorer.assembler
    traces = {"backlog": assembler.backlog, "bytes": assembler.size}
    return {"spans": assembler.counts, "traces": traces, **state.scorer.evaluator.health()}


def _decode(kind: str, body: bytearray) -> list[Span]:
    try:
        if kind == PROTOBUF:
            bodies.check_protobuf(body)
            return bodies.limited(decode_spans(bytes(body)))
        bodies.check_json(body)
        return bodies.limited(spans_of(_decode_export(body)))
    except (DecodeError, ValueError) as error:
        raise HTTPException(f"The body is not valid OTLP: {error}.", status_code=400) from None


def _explain(request: AnyRequest, error: Exception) -> Response[Any]:
    if isinstance(error, Full):
        return _refusal(request, 503, _FULL)
    if isinstance(error, Blocked):
        return _refusal(request, 422, str(error))
    if isinstance(error, msgspec.DecodeError | UnicodeDecodeError):
        return _refusal(request, 400, f"The body cannot be read: {error}.")
    return _refusal(request, *explain(request, error, _ROUTES))


def _refusal(request: AnyRequest, status: int, message: str) -> Response[Any]:
    message = message[:1000]
    is_otlp = request.scope["path"] == "/v1/traces"
    response: Response[Any] = (
        _reply(request, status, Status(message=message))
        if is_otlp
        else Response(wire.Problem(message), status_code=status)
    )
    response.headers |= {503: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(status, {})
    return response


def _reply(request: AnyRequest, status: int, message: Message) -> Response[bytes]:
    if request.content_type[0] == PROTOBUF:
        return Response(message.SerializeToString(), status_code=status, media_type=PROTOBUF)
    return Response(encode(MessageToDict(message)), status_code=status, media_type=JSON)
