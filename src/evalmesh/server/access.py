"""Who is asking, and from where."""

import hashlib
import re
import secrets
import time
from typing import Literal

from evalmesh.core.hosts import is_loopback
from evalmesh.server.responses import AnyRequest
from evalmesh.store.wire import API

SESSION_SECONDS = 30 * 24 * 3600
MAX_SESSIONS = 100_000

_HOST = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+)(?::\d+)?")
_FORM = re.compile(r"/runs/[^/]+/review/(sample|label)")
_QUERY = re.compile(rf"{API}/(runs/[^/]+/(search|positions|groups|periods)|verdicts/search)")
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


Right = Literal["read", "write"]


class Access:
    """Checks the tokens, and keeps the sessions that stand for them in browsers. A restart ends those."""

    def __init__(self, token: str, read_token: str | None = None) -> None:
        self._rights: dict[bytes, Right] = {_digest(token): "write"}
        if read_token:
            self._rights[_digest(read_token)] = "read"
        self._sessions: dict[bytes, tuple[Right, float]] = {}

    def right_with(self, token: str) -> Right | None:
        return self._rights.get(_digest(token.strip()))

    def new_session(self, right: Right) -> str:
        if len(self._sessions) >= MAX_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        session = secrets.token_urlsafe(32)
        self._sessions[_digest(session)] = right, time.time() + SESSION_SECONDS
        return session

    def end_session(self, request: AnyRequest) -> None:
        self._sessions.pop(_session_of(request), None)

    def right_of(self, request: AnyRequest) -> Right | None:
        """A cookie serves to read, and to post the review page's forms from a page of this server's."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.right_with(token)
        # The guard refuses any origin but ours, and a browser names the origin of every form that it posts.
        is_our_form = "origin" in request.headers and _FORM.fullmatch(request.scope["path"])
        right, expiry = self._sessions.get(_session_of(request), (None, 0.0))
        return right if (request.method == "GET" or is_our_form) and time.time() < expiry else None


def _digest(secret: str) -> bytes:
    """Secrets are looked up by their digests, so the time that it takes says nothing about them."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _session_of(request: AnyRequest) -> bytes:
    return _digest(request.cookies.get(cookie_name(request), ""))


def only_reads(request: AnyRequest) -> bool:
    """A few routes take their query as a body."""
    return request.method == "GET" or (
        request.method == "POST" and bool(_QUERY.fullmatch(request.scope["path"]))
    )


def cookie_name(request: AnyRequest) -> str:
    """Browsers share cookies between a host's ports, and two servers should not sign each other out."""
    return f"evalmesh_{(request.scope.get('server') or ('', 0))[1]}"


def names_this_machine(request: AnyRequest) -> bool:
    """A page that points its own DNS name at 127.0.0.1 still sends that name as the Host."""
    found = _HOST.fullmatch(request.headers.get("host", ""))
    return found is not None and is_loopback(found[1])


def comes_from_another_site(request: AnyRequest) -> bool:
    """Following a link from elsewhere is fine. Fetching, embedding or posting from there is not."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site == "same-origin":  # The browser's own word, which holds when a proxy has rewritten the Host.
        return False
    if origin is not None:
        return origin.lower().partition("://")[2] != request.headers.get("host", "").lower()
    return site not in (None, "none") and request.headers.get("sec-fetch-mode") != "navigate"


def own_path(target: str) -> str:
    """Return it if a browser would stay on this server, else the front page."""
    return target if _OWN_PATH.fullmatch(target) else "/"
