"""The ASGI application. It reads and writes a store, and runs no evaluation."""

from typing import Any

from litestar import Litestar, Response, Router, get
from litestar.datastructures import State
from litestar.exceptions import HTTPException, NotFoundException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.params import FromPath

from evalmesh.server import api, login
from evalmesh.server.access import Access
from evalmesh.server.guard import Guard
from evalmesh.server.pages import breakdown, catalog, compare, review, run, runs
from evalmesh.server.probes import Readiness, health, ready
from evalmesh.server.render import ASSETS
from evalmesh.server.responses import AnyRequest, explain, is_for_a_person, refusal
from evalmesh.store import Store, wire


def create_app(store: Store, token: str | None = None, read_token: str | None = None) -> Guard:
    """Without a token, it answers only requests that are addressed to localhost."""
    access = Access(token, wire.usable_token(read_token)) if (token := wire.usable_token(token)) else None
    pages = [
        health,
        ready,
        asset,
        *breakdown.ROUTES,
        *catalog.ROUTES,
        *compare.ROUTES,
        *review.ROUTES,
        *run.ROUTES,
        *runs.ROUTES,
    ]
    pages += login.ROUTES if access else []
    app = Litestar(
        [api.router, Router("/", route_handlers=pages, include_in_schema=False)],
        state=State({"store": store, "access": access, "readiness": Readiness(store)}),
        exception_handlers={Exception: _explain, HTTPException: _explain},
        request_max_body_size=wire.MAX_REQUEST_BYTES,
        openapi_config=_openapi(),
        logging_config=None,
    )
    open_paths = {"/health", "/ready", *login.OPEN_PATHS, *(f"/static/{name}" for name in ASSETS)}
    return Guard(app, access, open_paths, _turn_away)


def _turn_away(request: AnyRequest, status: int, message: str) -> Response[Any]:
    if status == 401 and is_for_a_person(request):
        return login.sign_in_page(request)
    return refusal(request, status, message)


@get("/static/{name:str}")
async def asset(name: FromPath[str]) -> Response[str]:
    if name not in ASSETS:
        raise NotFoundException
    forever = {"Cache-Control": "public, max-age=31536000, immutable"}  # Its URL holds its digest.
    return Response(ASSETS[name].text, media_type=ASSETS[name].media_type, headers=forever)


def _openapi() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="evalmesh",
        version=api.VERSION,
        description='Every call is safe to repeat. A refusal has the body `{"error": "why"}`.',
        path="/api",
        render_plugins=[JsonRenderPlugin()],
        use_handler_docstrings=True,
        operation_id_creator=lambda handler, *_: handler.handler_name,
        components=Components(security_schemes={"token": SecurityScheme("http", scheme="bearer")}),
        security=[{"token": []}],
    )


def _explain(request: AnyRequest, error: Exception) -> Response[Any]:
    return refusal(request, *explain(request, error))
