"""The checks that stand before every route, and the headers that go on every response."""

from collections.abc import Callable
from typing import Any

from litestar import Litestar, Request, Response
from litestar.datastructures import MutableScopeHeaders
from litestar.types import Message, Receive, Scope, Send

from evalmesh.server.access import Access, comes_from_another_site, names_this_machine, only_reads
from evalmesh.server.responses import AnyRequest, most_bytes, too_large

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


Refuse = Callable[[AnyRequest, int, str], Response[Any]]


class Guard:
    """Wraps the whole application, so that a new route is protected without asking to be."""

    def __init__(self, app: Litestar, access: Access | None, open_paths: set[str], refuse: Refuse) -> None:
        self.app, self._access, self._open_paths = app, access, open_paths
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableScopeHeaders.from_message(message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        scope["app"] = scope["litestar_app"] = self.app
        scope.setdefault("state", {})
        request: AnyRequest = Request(scope)
        if (response := self._refusal(request)) is None:
            await self.app(scope, receive, send_with_headers)
        else:
            await response.to_asgi_response(None, request)(scope, receive, send_with_headers)

    def _refusal(self, request: AnyRequest) -> Response[Any] | None:
        if self._access is None and not names_this_machine(request):
            return self._refuse(
                request,
                403,
                "Without a token, this server answers only to localhost. "
                "Set EVALMESH_TOKEN on it, or EVALMESH_LISTEN_TOKEN on a listener.",
            )
        if comes_from_another_site(request):
            return self._refuse(request, 403, "This request came from another site's page.")
        if self._access and request.scope["path"] not in self._open_paths:
            right = self._access.right_of(request)
            if right is None:
                return self._refuse(request, 401, "Send the server's token as `Authorization: Bearer TOKEN`.")
            if right == "read" and not only_reads(request):
                return self._refuse(request, 403, "This token may only read. To write, give EVALMESH_TOKEN.")
        if (request.content_length or 0) > most_bytes(request):
            return self._refuse(request, 413, too_large(request))
        return None
