"""Pages, downloads and refusals, as HTTP responses."""

import logging
import re
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import Any, Literal, cast

from litestar import MediaType, Request, Response
from litestar.exceptions import HTTPException
from litestar.exceptions.http_exceptions import RequestEntityTooLarge
from litestar.response import Stream

from evalmesh.files import encode_csv, encode_jsonl
from evalmesh.server.render import render
from evalmesh.store import StoreError
from evalmesh.store.wire import NO_ROUTE, STATUS_CODES, Problem

AnyRequest = Request[Any, Any, Any]
Export = Literal["csv", "jsonl"]

_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl", "html": "text/html"}
_log = logging.getLogger("evalmesh.server")


def page(request: AnyRequest, template: str, status: int = 200, /, **values: Any) -> Response[str]:
    text = render(template, has_token=request.app.state.access is not None, **values)
    return Response(text, status_code=status, media_type=MediaType.HTML, headers=_challenge(status))


def refusal(request: AnyRequest, status: int, message: str) -> Response[Any]:
    if is_for_a_person(request):
        return page(request, "error.html", status, title=HTTPStatus(status).phrase, message=message)
    return Response(Problem(message), status_code=status, headers=_challenge(status))


def explain(request: AnyRequest, error: Exception, no_route: str = NO_ROUTE) -> tuple[int, str]:
    """Return the status and the message for a request that raised. What is not its own fault is logged."""
    if isinstance(error, StoreError):
        status = next(code for kind, code in STATUS_CODES.items() if isinstance(error, kind))
        if status == 503:
            _log.error("%s", error)
        return status, str(error)
    if isinstance(error, HTTPException) and error.status_code != 500:
        if isinstance(error, RequestEntityTooLarge):
            return 413, too_large(request)
        return error.status_code, no_route if error.status_code == 404 else _message(error)
    if isinstance(error, RecursionError):
        return 400, "The JSON is nested too deeply."
    _log.error("A request failed.", exc_info=error)
    return 500, "The server failed. Its log has the cause."


def most_bytes(request: AnyRequest) -> int:
    return cast(int, request.app.request_max_body_size)


def too_large(request: AnyRequest) -> str:
    return f"The request is too large. The most that any route takes is {most_bytes(request) >> 20} MiB."


def _message(error: HTTPException) -> str:
    if error.extra == [{"message": "'data'", "key": "data", "source": "body"}]:
        return "This request needs a JSON body."
    if isinstance(error.extra, list):
        return "; ".join(f"{each.get('key')}: {each.get('message')}" for each in error.extra)
    return error.detail


def is_for_a_person(request: AnyRequest) -> bool:
    return not request.scope["path"].startswith("/api/") and "text/html" in request.headers.get("accept", "")


def table_download(name: str, export: Export, rows: Iterable[object]) -> Stream:
    return download(name, export, encode_csv(rows) if export == "csv" else encode_jsonl(rows))


def download(name: str, suffix: str, chunks: Iterator[bytes]) -> Stream:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:100] or "evalmesh"
    headers = {"Content-Disposition": f'attachment; filename="{stem}.{suffix}"'}
    return Stream(chunks, media_type=_MEDIA_TYPES[suffix], headers=headers)


def _challenge(status: int) -> dict[str, str]:
    return {"WWW-Authenticate": "Bearer"} if status == 401 else {}
