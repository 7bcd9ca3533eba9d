"""The judges' replies that are kept in a store, and those that are being asked for now."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from functools import partial

from evalmesh.runtime.threads import Threads
from evalmesh.runtime.timers import Alarm, clock
from evalmesh.store.base import Store, StoreError

KEPT_SECONDS = 30 * 24 * 3600

_RECENT = 10_000
_GATHER_SECONDS = 0.05
"""Replies are saved together, since a transaction for each would slow a fast judge."""
_log = logging.getLogger("evalmesh")


class ReplyCache:
    """For one run, and thread-safe. A store that fails costs only the saving: the judge is asked."""

    def __init__(self, store: Store, repeats: int) -> None:
        self._store, self._repeats = store, repeats
        self._lock = threading.Lock()
        self._asking: dict[str, Future[None]] = {}
        self._unsaved: dict[str, str] = {}
        self._recent: OrderedDict[str, str] = OrderedDict()
        self._saving = threading.Lock()
        self._alarm = Alarm(partial(Threads(limit=1).start, self.save), clock)

    def key(self, digest: str, position: int) -> str:
        """Each repeat of an item gets a verdict of its own, or the judge's variance would be hidden."""
        return f"{digest}.{position % self._repeats}"

    def find(self, keys: Collection[str]) -> dict[str, str]:
        with self._lock:
            found = {key: reply for key in keys if (reply := self._recent.get(key) or self._unsaved.get(key))}
        try:
            rest = [key for key in keys if key not in found]
            return found | self._store.verdicts(rest) if rest else found
        except StoreError as error:
            _log.warning("The judges' cache cannot be read. %s", error)
            return found

    def claim(self, keys: Collection[str]) -> Future[None] | None:
        """Return None if the caller is to ask for and `release` these, and else what to wait for."""
        with self._lock:
            if other := next(filter(None, map(self._asking.get, keys)), None):
                return other
            done = Future[None]()
            done.set_running_or_notify_cancel()  # One waiter's cancellation must not reach the others.
            if all(key in self._recent for key in keys):  # They came while the store was being read.
                done.set_result(None)
                return done
            self._asking |= dict.fromkeys(keys, done)
        return None

    def keep(self, replies: Mapping[str, str]) -> None:
        with self._lock:
            self._unsaved |= replies
            self._recent.update(replies)
            while len(self._recent) > _RECENT:
                self._recent.popitem(last=False)
        if replies:
            self._alarm.set(clock.now() + _GATHER_SECONDS)

    def release(self, keys: Collection[str]) -> None:
        with self._lock:
            claims = {self._asking.pop(key) for key in set(keys)}
        for claim in claims:
            claim.set_result(None)

    def save(self) -> None:
        """Return once all that has been kept is in the store."""
        with self._saving:
            if replies := self._unsaved.copy():
                try:
                    self._store.save_verdicts(replies, KEPT_SECONDS)
                except StoreError as error:
                    _log.warning("%d verdicts are left out of the judges' cache. %s", len(replies), error)
                with self._lock:
                    for key in replies:
                        del self._unsaved[key]
