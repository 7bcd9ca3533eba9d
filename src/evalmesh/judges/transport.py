"""HTTP for judges: one session for each of our loops, and none on the host's."""

import asyncio
import atexit
import concurrent.futures
import threading
import urllib.request
from collections.abc import Mapping

import aiohttp
from yarl import URL

from evalmesh.judges.errors import Misconfigured, ReplyLost, TimedOut, Unavailable
from evalmesh.runtime.forks import PerProcess
from evalmesh.runtime.loops import start_coroutine

MAX_REPLY_BYTES = 4 * 2**20
REPLIES_AT_ONCE = 4

Response = tuple[int, Mapping[str, str], bytes]


class _Client:
    """What the requests on one loop share."""

    def __init__(self) -> None:
        connector = aiohttp.TCPConnector(limit=0)
        self.session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        self._turns = asyncio.Semaphore(REPLIES_AT_ONCE)

    async def take_turn(self) -> None:
        """Pass on a few replies in each turn of the loop, so that new requests go out between them.

        Otherwise hundreds end together and hundreds then start together. The garbage collector takes that
        for growth, and its pauses bunch the next replies too.
        """
        await self._turns.acquire()
        asyncio.get_running_loop().call_soon(self._turns.release)


_clients: PerProcess[dict[asyncio.AbstractEventLoop, _Client]] = PerProcess(dict)


def _current_client() -> _Client | None:
    """Return None on a loop of the host's, which may end while a session is still open."""
    loop, clients = asyncio.get_running_loop(), _clients.get()
    if loop not in clients and threading.current_thread().name == "evalmesh-loop":
        clients[loop] = _Client()
    return clients.get(loop)


@atexit.register
def _close_sessions() -> None:
    clients = (_clients.pop() or {}).items()
    closing = [asyncio.run_coroutine_threadsafe(each.session.close(), loop) for loop, each in clients]
    concurrent.futures.wait(closing, timeout=1)


class Address:
    """Where to post, and how. Proxies are looked up here, once: `trust_env` would halve the rate."""

    def __init__(self, who: str, url: str, headers: dict[str, str], timeout: float) -> None:
        self._who = who
        self._url = URL(url, encoded="%" in url)  # A signature covers the path as it is spelled.
        ours = {"Content-Type": "application/json", "User-Agent": "evalmesh"}
        self._headers = dict(
            {name.lower(): (name, value) for name, value in (ours | headers).items()}.values()
        )
        self._timeout = aiohttp.ClientTimeout(total=timeout, ceil_threshold=timeout + 1)
        self._proxy = _proxy_for(self._url)

    async def post(self, body: bytes, signed: dict[str, str] | None = None) -> Response:
        if (client := _current_client()) is None:
            return await asyncio.wrap_future(start_coroutine(self.post(body, signed)))
        try:
            async with client.session.post(
                self._url,
                data=body,
                headers=self._headers | signed if signed else self._headers,
                proxy=self._proxy,
                timeout=self._timeout,
                allow_redirects=False,  # A redirect would carry the key and the text elsewhere.
            ) as response:
                content = await self._read(response.content)
            await client.take_turn()
            return response.status, response.headers, content
        except (aiohttp.ClientError, OSError) as error:
            failure = self._explain(error)
        raise failure  # Outside the handler, since aiohttp's errors hold the request's headers.

    async def _read(self, stream: aiohttp.StreamReader) -> bytes:
        content = bytearray()
        while not stream.at_eof():
            content += await stream.readany()
            if len(content) > MAX_REPLY_BYTES:
                raise ReplyLost(f"{self._who} sent a reply of more than {MAX_REPLY_BYTES // 2**20} MiB.")
        return bytes(content)

    def _explain(self, error: Exception) -> Exception:
        who = self._who + (
            f", through the proxy {self._proxy.host}:{self._proxy.port}," if self._proxy else ""
        )
        if isinstance(error, TimeoutError):
            return TimedOut(f"{who} did not answer within {self._timeout.total:g} s.")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            advice = "To trust a private authority, set SSL_CERT_FILE."
            return Misconfigured(f"{who} is not trusted: {error.certificate_error}. {advice}")
        if isinstance(error, aiohttp.ClientHttpProxyError):  # Its text would show the proxy's password.
            kind = Misconfigured if error.status in (403, 407) else Unavailable
            return kind(f"{who} cannot be reached: the proxy answered HTTP {error.status}.")
        if isinstance(error, aiohttp.ClientResponseError):
            return Unavailable(f"{who} did not answer in HTTP.")
        kind = Unavailable if isinstance(error, aiohttp.ClientConnectorError) else ReplyLost
        return kind(f"{who} cannot be reached: {error or type(error).__name__}")


def _proxy_for(url: URL) -> URL | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    try:
        found = URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        found = URL()
    if found.scheme not in ("http", "https") or not found.host:
        raise Misconfigured(
            f"The proxy for {url.host} must look like http://host:port. SOCKS is not supported."
        )
    return found
