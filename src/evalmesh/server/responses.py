"""Pages, downloads and refusals, as HTTP responses."""

import re
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import Any, Literal

from litestar import MediaType, Request, Response
from litestar.response import Stream

from evalmesh.files import encode_csv, encode_jsonl
from evalmesh.server.render import render
from evalmesh.store.wire import MAX_REQUEST_BYTES, Problem

AnyRequest = Request[Any, Any, Any]
Export = Literal["csv", "jsonl"]

TOO_LARGE = f"The request is too large. The most that any route takes is {MAX_REQUEST_BYTES >> 20} MiB."

_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl", "html": "text/html"}


def page(request: AnyRequest, template: str, status: int = 200, /, **values: Any) -> Response[str]:
    text = render(template, has_token=request.app.state.access is not None, **values)
    return Response(text, status_code=status, media_type=MediaType.HTML, headers=_challenge(status))


def refusal(request: AnyRequest, status: int, message: str) -> Response[Any]:
    if is_for_a_person(request):
        return page(request, "error.html", status, title=HTTPStatus(status).phrase, message=message)
    return Response(Problem(message), status_code=status, headers=_challenge(status))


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
