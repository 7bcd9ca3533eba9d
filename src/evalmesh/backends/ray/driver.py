"""The process that talks to Ray: it keeps a pool of actors, and gives each parcel to the least busy."""

import logging
import math
import os
import threading
import time
from collections import deque
from concurrent.futures import Future
from functools import partial
from typing import Any

import msgspec
import ray
from ray.exceptions import RayError

from evalmesh.backends.ray.actor import Actor
from evalmesh.backends.ray.config import RayConfig
from evalmesh.backends.remote.child import Pipe, ignore_stop_signals, parent
from evalmesh.runtime.threads import Threads

_GROW_SECONDS = 5.0
_MAX_FAILED_STARTS = 3


class _Member(msgspec.Struct, eq=False):
    handle: Any
    busy: int = 0
    known: set[str] = set()


class _Pool:
    def __init__(self, config: RayConfig, home: str | None, host: Pipe) -> None:
        self._config, self._host = config, host
        options: dict[str, Any] = {
            "num_cpus": config.num_cpus,
            "num_gpus": config.num_gpus,
            "resources": config.resources,
            "scheduling_strategy": "SPREAD",
            "max_concurrency": 10_000,
        }
        self._create = partial(ray.remote(**options)(Actor).remote, home)
        self._lock = threading.RLock()
        self._ready: list[_Member] = []
        self._waiting: deque[tuple[str, bytes, list[str]]] = deque()
        self._shipped: dict[str, bytes] = {}
        self._size = self._failed_starts = 0
        self._aside = Threads(limit=1)  # Ray's callbacks must not call Ray.

    def grow_for_ever(self) -> None:
        while True:
            total, needs = ray.cluster_resources(), self._config.needs
            needs["CPU"] = needs["CPU"] or 1
            room = min(total.get(name, 0) / amount for name, amount in needs.items() if amount)
            while self._size < (self._config.actors or max(1, math.floor(room))):
                self._size += 1
                self._start_one()
            time.sleep(_GROW_SECONDS)

    def submit(self, parcel_id: str, body: bytes, keys: list[str], new: dict[str, bytes]) -> None:
        with self._lock:
            self._shipped |= new
            self._waiting.append((parcel_id, body, keys))
        self._dispatch()

    def flush(self) -> None:
        if flushes := [member.handle.flush.remote() for member in self._ready]:
            ray.wait(flushes, num_returns=len(flushes), timeout=5)

    def _dispatch(self) -> None:
        while True:
            with self._lock:
                if not (self._waiting and self._ready):
                    return
                parcel_id, body, keys = self._waiting.popleft()
                member = min(self._ready, key=lambda each: each.busy)
                member.busy += 1
                shipped = {key: self._shipped[key] for key in keys if key not in member.known}
            reply = member.handle.score.remote(body, shipped).future()
            reply.add_done_callback(partial(self._finished, member, parcel_id, keys))

    def _finished(self, member: _Member, parcel_id: str, keys: list[str], reply: Future[Any]) -> None:
        try:
            body, loaded = reply.result()
        except RayError:
            self._retire(member)
            self._host.send("crashed", parcel_id, None)
            return
        with self._lock:
            member.busy -= 1
            member.known.update(keys if loaded else ())
        self._host.send("answered", parcel_id, body)

    def _retire(self, member: _Member) -> None:
        with self._lock:
            if member in self._ready:
                self._ready.remove(member)
                self._host.send("actors", None, len(self._ready))
                self._aside.start(ray.kill, member.handle)
                self._aside.start(self._start_one)

    def _start_one(self) -> None:
        member = _Member(self._create())
        ready = member.handle.ready.remote().future()
        ready.add_done_callback(partial(self._aside.start, self._started, member))

    def _started(self, member: _Member, ready: Future[None]) -> None:
        if error := ready.exception():
            self._failed_starts += 1
            if self._failed_starts < _MAX_FAILED_STARTS * self._size:
                self._start_one()
            else:
                self._host.send("failed", None, f"its actors do not start. Is evalmesh on each node? {error}")
            return
        with self._lock:
            self._failed_starts = 0
            self._ready.append(member)
            self._host.send("actors", None, len(self._ready))
        self._dispatch()


def _connect(config: RayConfig, address: str | None) -> None:
    options: dict[str, Any] = {"runtime_env": config.runtime_env, "logging_level": logging.ERROR}
    if address is None:
        ray.init("local", include_dashboard=False, **options)
    else:
        bare = address.removeprefix("ray://")
        ray.init(f"ray://{bare}" if _is_client_server(bare) else bare, **options)
    ignore_stop_signals()


def _is_client_server(address: str) -> bool:
    """A head node and a Ray Client server both speak gRPC, but only one has this method."""
    import grpc

    with grpc.insecure_channel(address) as channel:
        try:
            channel.unary_unary("/ray.rpc.RayletDriver/ClusterInfo")(b"\x08\x06", timeout=5)  # A ping.
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:  # Perhaps behind TLS.
                return address.endswith(":10001")
            return bool(error.code() is not grpc.StatusCode.UNIMPLEMENTED)
    return True


def _drive() -> None:
    host = parent()
    messages = iter(host)
    config, address, home = next(messages)
    try:
        _connect(config, address)
        pool = _Pool(config, home, host)
        threading.Thread(target=pool.grow_for_ever, daemon=True).start()
        for message in messages:
            pool.submit(*message)
        pool.flush()
    except Exception as error:
        host.send("failed", None, str(error))
    ray.shutdown()
    os._exit(0)


if __name__ == "__main__":
    _drive()
