"""The store of an evalmesh server. Every call is safe to repeat, so one that gets no answer is sent again."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode
from urllib.request import getproxies, proxy_bypass

import msgspec
import tenacity
import urllib3

from evalmesh.core.hosts import is_loopback
from evalmesh.results.items import DatasetItem, Item
from evalmesh.results.labels import Label
from evalmesh.results.runs import Lease, Run, Step
from evalmesh.results.scores import ScoreTable
from evalmesh.runtime.forks import PerProcess
from evalmesh.store import wire
from evalmesh.store.base import NotFound, Store, StoreError, StoreUnavailable
from evalmesh.store.types import Entry, Group, ItemPage, ItemQuery, Kind, Period, RunQuery, Window
from evalmesh.store.values import as_json

T = TypeVar("T")

PATIENCE_SECONDS = 120.0
"""How long a call keeps trying while the server is away."""
LAST_SECONDS = 3.0
"""How long `stop_waiting` leaves for a server that is up to take the last results."""

_PART_BYTES = 8 * 2**20
_GREETING = urllib3.Timeout(connect=10, read=15)
_WORKING = urllib3.Timeout(connect=10, read=300)
_TRY_AGAIN = (429, 502, 503, 504)
_ERRORS = {code: kind for kind, code in wire.STATUS_CODES.items()}
_log = logging.getLogger("evalmesh")


class _TooLarge(StoreError):
    pass


class HttpStore(Store):
    def __init__(self, url: str, token: str | None = None) -> None:
        self._url = _parse(url)
        self.location = self._url.url.rstrip("/")
        self._headers = {"Content-Type": "application/json", wire.PROTOCOL_HEADER: str(wire.PROTOCOL)}
        if token := wire.usable_token(token):
            self._headers["Authorization"] = f"Bearer {token}"
        self._pool, self._deadlines = PerProcess(self._new_pool), list[float]()
        server = self._send("GET", "/info", None, wire.Info, _GREETING)
        if server.protocol != wire.PROTOCOL:
            older = "that server" if server.protocol < wire.PROTOCOL else "this machine"
            raise StoreError(
                f"The server at {self.location} has another release of evalmesh, which saves runs "
                f"differently. Upgrade evalmesh on {older}."
            )

    def _new_pool(self) -> urllib3.PoolManager:
        options: dict[str, Any] = {"maxsize": 16, "retries": False}
        proxy = getproxies().get(str(self._url.scheme))
        if not proxy or proxy_bypass(str(self._url.netloc)) or is_loopback(str(self._url.host)):
            return urllib3.PoolManager(**options)
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        account = urllib3.util.parse_url(proxy).auth
        headers = urllib3.make_headers(proxy_basic_auth=account and unquote(account))
        return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)

    def close(self) -> None:
        if (pool := self._pool.pop()) is not None:
            pool.clear()

    @contextmanager
    def stop_waiting(self) -> Iterator[None]:
        self._deadlines.append(deadline := time.monotonic() + LAST_SECONDS)
        try:
            yield
        finally:
            self._deadlines.remove(deadline)

    def add_entry(self, entry: Entry) -> Entry:
        return self._call("POST", "/entries", entry, Entry)

    def entries(
        self, kind: Kind, parent_id: str | None = None, name: str | None = None, id: str | None = None
    ) -> list[Entry]:
        path = "/entries" + _query(kind=kind, parent_id=parent_id, name=name, id=id)
        return self._call("GET", path, None, list[Entry])

    def delete_entry(self, id: str) -> None:
        with suppress(NotFound):
            self._call("DELETE", _path("entries", id), None, type(None))

    def stage_items(self, dataset_id: str, upload_id: str, start: int, items: list[DatasetItem]) -> None:
        path = _path("datasets", dataset_id, "uploads", upload_id)
        self._upload(path, _each_as_json(items), lambda offset, part: wire.Staging(start + offset, part))

    def commit_upload(self, dataset_id: str, upload_id: str, count: int) -> int:
        path = _path("datasets", dataset_id, "uploads", upload_id, "commit")
        return self._call("POST", path, wire.Commit(count), int)

    def dataset_items(self, dataset_id: str, start: int, limit: int) -> list[DatasetItem]:
        path = _path("datasets", dataset_id, "items") + _query(start=start, limit=limit)
        return self._call("GET", path, None, list[DatasetItem])

    def claim_run(self, run: Run, lease: Lease, replacing: str | None = None) -> Run:
        return self._call("POST", "/runs", wire.Claim(run, lease, replacing), Run)

    def update_run(self, run: Run, token: str, drop: Sequence[str] = ()) -> Run:
        return self._call("PUT", _path("runs", run.id), wire.Update(run, token, list(drop)), Run)

    def save_items(self, run_id: str, token: str, items: list[Item]) -> None:
        self._upload(
            _path("runs", run_id, "items"), _each_as_json(items), lambda _, part: wire.Batch(token, part)
        )

    def add_records(self, name: str, evaluations: list[Step], items: list[Item]) -> None:
        self._upload("/records", _each_as_json(items), lambda _, part: wire.Records(name, evaluations, part))

    def periods(self, run_id: str, window: Window) -> list[Period]:
        return self._call("POST", _path("runs", run_id, "periods"), window, list[Period])

    def delete_oldest(self, run_id: str, before: datetime) -> int:
        return self._call("POST", _path("runs", run_id, "prune"), wire.Pruning(before), int)

    def ping(self) -> None:
        self._send("GET", "/runs?limit=1", None, list[Run], _GREETING)

    def runs(self, query: RunQuery) -> list[Run]:
        return self._call("GET", "/runs" + _query(**msgspec.to_builtins(query)), None, list[Run])

    def delete_run(self, run_id: str) -> None:
        with suppress(NotFound):  # An earlier try may have deleted it.
            self._call("DELETE", _path("runs", run_id), None, type(None))

    def items(self, run_id: str, query: ItemQuery) -> ItemPage:
        return self._call("POST", _path("runs", run_id, "search"), query, ItemPage)

    def positions(self, run_id: str, query: ItemQuery) -> list[int]:
        return self._call("POST", _path("runs", run_id, "positions"), query, list[int])

    def groups(self, run: Run, query: ItemQuery, by: str | None) -> list[Group]:
        return self._call("POST", _path("runs", run.id, "groups"), wire.Grouping(run, query, by), list[Group])

    def score_table(self, run_id: str, start: int = 0, stop: int | None = None) -> ScoreTable:
        return self._call(
            "GET", _path("runs", run_id, "scores") + _query(start=start, stop=stop), None, ScoreTable
        )

    def save_labels(self, run_id: str, labels: list[Label]) -> None:
        self._upload(_path("runs", run_id, "labels"), _each_as_json(labels), lambda _, part: part)

    def labels(self, run_id: str) -> list[Label]:
        return self._call("GET", _path("runs", run_id, "labels"), None, list[Label])

    def save_verdicts(self, verdicts: Mapping[str, str], seconds: float) -> None:
        self._upload("/verdicts", list(verdicts.items()), lambda _, part: wire.Verdicts(dict(part), seconds))

    def verdicts(self, digests: Sequence[str]) -> dict[str, str]:
        return self._call("POST", "/verdicts/search", list(digests), dict[str, str])

    def _upload(
        self, path: str, items: list[Any], pack: Callable[[int, list[Any]], object], at: int = 0
    ) -> None:
        """Send items, in halves if they are many bytes for us or for a proxy on the way."""
        body = msgspec.json.encode(pack(at, items))
        if len(body) <= _PART_BYTES or len(items) <= 1:
            try:
                return self._call("PUT", path, body, type(None))
            except _TooLarge:
                if len(items) <= 1:
                    raise
        del body
        half = len(items) // 2
        self._upload(path, items[:half], pack, at)
        self._upload(path, items[half:], pack, at + half)

    def _call(self, method: str, path: str, content: object, reply: type[T]) -> T:
        body = content if isinstance(content, bytes | None) else as_json(content).encode()
        send = partial(self._send, method, path, body, reply, _WORKING)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(StoreUnavailable),
            wait=tenacity.wait_random_exponential(0.1, max=1),
            stop=lambda state: bool(self._deadlines) or tenacity.stop_before_delay(PATIENCE_SECONDS)(state),
            before_sleep=_warn_once,
            reraise=True,
        )
        return retrying(lambda: self._in_background(send))

    def _in_background(self, send: Callable[[], T]) -> T:
        """A thread that waits on a socket cannot be told to stop, so another thread does the waiting."""
        answer = Future[T]()

        def settle() -> None:
            try:
                answer.set_result(send())
            except BaseException as error:
                answer.set_exception(error)

        threading.Thread(target=settle, name="evalmesh-store", daemon=True).start()
        while not wait([answer], timeout=0.2).done:
            if time.monotonic() > min(self._deadlines, default=math.inf):
                raise StoreUnavailable(f"The server at {self.location} did not answer in time.")
        return answer.result()

    def _send(
        self, method: str, path: str, body: bytes | None, reply: type[T], timeout: urllib3.Timeout
    ) -> T:
        if body and len(body) > wire.MAX_REQUEST_BYTES:
            limit = wire.MAX_REQUEST_BYTES >> 20
            raise _TooLarge(f"An item of {len(body) / 2**20:,.1f} MiB is over a server's {limit} MiB limit.")
        url = self.location + wire.API + path
        try:
            response = self._pool.get().urlopen(
                method, url, False, body=body, headers=self._headers, timeout=timeout
            )
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error.__context__ or error
            raise StoreUnavailable(
                f"Cannot reach {self.location}: {cause}. Check the URL, and that `evalmesh serve` is running."
            ) from None
        try:
            if response.status < 300:
                return msgspec.json.decode(response.data or b"null", type=reply)
            message = msgspec.json.decode(response.data, type=wire.Problem).error
        except msgspec.DecodeError:
            message = None
        raise self._refusal(response, message, is_greeting=reply is wire.Info)

    def _refusal(
        self, response: urllib3.BaseHTTPResponse, message: str | None, is_greeting: bool
    ) -> Exception:
        status, where = response.status, self.location
        if status == 401 and message:
            if "Authorization" in self._headers:
                return StoreError(f"The server at {where} refused the token. It wants its EVALMESH_TOKEN.")
            return StoreError(f"The server at {where} needs a token. Pass token=, or set EVALMESH_TOKEN.")
        if status in _TRY_AGAIN:
            return StoreUnavailable(message or f"The server at {where} is unavailable (HTTP {status}).")
        if status == 413:
            return _TooLarge(message or f"A proxy before {where} refused a request as too large (HTTP 413).")
        if target := response.get_redirect_location():  # Following it could hand the token to another host.
            target = target.partition("?")[0].removesuffix(wire.API + "/info")
            return StoreError(f"The URL {where} redirects to {target}. Give the server's own URL.")
        if message is None or (is_greeting and status != 403):
            return StoreError(f"The URL {where} does not answer as an evalmesh server does (HTTP {status}).")
        if message == wire.NO_ROUTE:
            return StoreError(
                f"The server at {where} has an earlier evalmesh, which cannot do this. Upgrade it."
            )
        return _ERRORS.get(status, StoreError)(message)


def _parse(url: str) -> urllib3.util.Url:
    try:
        parsed = urllib3.util.parse_url(url.strip())
    except urllib3.exceptions.LocationParseError:
        parsed = urllib3.util.Url()
    if not parsed.host or parsed.auth or parsed.query or parsed.fragment:
        raise StoreError("A server's URL looks like https://host:port. Its token is given apart from it.")
    return parsed


def _each_as_json(items: Sequence[object]) -> list[msgspec.Raw]:
    """One at a time, so that only an item that needs it is repaired."""
    return [msgspec.Raw(as_json(item)) for item in items]


def _path(*segments: str) -> str:
    return "".join("/" + quote(segment, safe="", errors="backslashreplace") for segment in segments)


def _query(**values: object) -> str:
    return "?" + urlencode(
        {name: value for name, value in values.items() if value is not None}, errors="backslashreplace"
    )


def _warn_once(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 3 and state.outcome:
        _log.warning("%s Trying again for up to %g s.", state.outcome.exception(), PATIENCE_SECONDS)
