"""Give objects new locks, queues and threads in a forked child, where the parent's are dead."""

import os
from typing import Protocol
from weakref import WeakSet


class Restartable(Protocol):
    def start_afresh(self) -> None: ...


_watched: WeakSet[Restartable] = WeakSet()


def start_now_and_after_fork(target: Restartable) -> None:
    target.start_afresh()
    _watched.add(target)


def _restart_all() -> None:
    for target in list(_watched):
        target.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
