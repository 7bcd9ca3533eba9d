"""Passes parcels to a driver process of our own.

A Ray driver replaces signal handlers, cannot fork, and is ended when its cluster goes away. None of
that may happen to the host.
"""

import os
import shutil
import tempfile
import threading
from hashlib import sha256
from pathlib import Path
from weakref import WeakKeyDictionary

from evalmesh.backends.ray.cluster import check_listening, find_address, private_environment
from evalmesh.backends.ray.config import RayConfig
from evalmesh.backends.ray.shipping import ship
from evalmesh.backends.remote.child import Child
from evalmesh.backends.remote.transport import Events, Parcel, Transport
from evalmesh.core.evaluation import Evaluation

_LOOK_SECONDS = 0.4
_TRIES_TO_START = 3  # A Ray Client server sometimes fails to start a session.


class _Driver:
    """One life of the driver process."""

    def __init__(self, config: RayConfig, address: str | None, events: Events) -> None:
        self.actors: int | None = None
        self.failure: str | None = None
        self.parcels: set[str] = set()
        self.known: set[str] = set()
        self._events, self._home = events, None
        environment = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
        if address is None:
            self._home = Path(tempfile.mkdtemp(prefix="evalmesh-ray-"))
            environment |= private_environment(self._home)
        self.child = Child("evalmesh.backends.ray.driver", environment)
        self.child.send(config, address, None if address else os.path.expanduser("~"))
        threading.Thread(target=self._read, name="evalmesh-ray", daemon=True).start()

    def end(self, grace_seconds: float) -> None:
        self.child.end(grace_seconds)
        for parcel_id in self.parcels.copy():
            self._events.lost(parcel_id, crashed=False)
        if self._home is not None:
            shutil.rmtree(self._home, ignore_errors=True)

    def _read(self) -> None:
        for kind, parcel_id, value in self.child:
            self.parcels.discard(parcel_id)
            if kind == "answered":
                self._events.answered(parcel_id, value)
            elif kind == "crashed":
                self._events.lost(parcel_id, crashed=True)
            elif kind == "actors":
                self.actors = value
                self._events.reached(value)
            else:
                self.failure = value
        self.failure = self.failure or "the connection to it was lost"


class RayTransport(Transport):
    def __init__(self, config: RayConfig, events: Events) -> None:
        self._config, self._events = config, events
        self._shipped: WeakKeyDictionary[Evaluation, tuple[str, bytes]] = WeakKeyDictionary()
        self._driver: _Driver | None = None
        self._failed_starts = 0
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch_for_ever, name="evalmesh-ray", daemon=True)
        self._watcher.start()

    def identify(self, evaluation: Evaluation) -> str:
        """Not the fingerprint, which leaves out the lists and dicts that a function closes over."""
        if evaluation not in self._shipped:
            shipped = ship(evaluation)
            self._shipped[evaluation] = sha256(shipped).hexdigest()[:24], shipped
        return self._shipped[evaluation][0]

    def send(self, parcel: Parcel) -> None:
        with self._lock:
            if (driver := self._driver) is None:
                raise ConnectionError("the connection to it was lost")
            driver.parcels.add(parcel.id)
        shipped = dict(self._shipped[evaluation] for evaluation in parcel.evaluations)
        new = {key: shipped[key] for key in shipped.keys() - driver.known}
        driver.known.update(new)
        driver.child.send(parcel.id, parcel.body, list(shipped), new)

    def withdraw(self, parcel_id: str) -> None:
        """Actors start a parcel as it arrives, so there is no queue to take it from."""

    def close(self) -> None:
        self._closed.set()
        if self._watcher is not threading.current_thread():
            self._watcher.join()

    def _watch_for_ever(self) -> None:
        while not self._closed.is_set():
            try:
                self._watch()
            except Exception as error:
                self._events.unreachable(str(error) or type(error).__name__)
            with self._lock:
                driver, self._driver = self._driver, None
            if driver is not None:
                driver.end(grace_seconds=15 if self._closed.is_set() else 1)
            self._closed.wait(_LOOK_SECONDS)

    def _watch(self) -> None:
        if address := find_address(self._config):
            check_listening(address)
        self._driver = driver = _Driver(self._config, address, self._events)
        while driver.failure is None:
            if driver.actors is None:
                self._events.starting()
            else:
                self._events.reached(driver.actors)
            if self._closed.wait(_LOOK_SECONDS):
                return
            if address:
                check_listening(address)
        self._failed_starts = self._failed_starts + 1 if driver.actors is None else _TRIES_TO_START
        if self._failed_starts >= _TRIES_TO_START:
            raise ConnectionError(driver.failure)
