"""Decide when to pay for a place in a provider's prompt cache.

Writing a prefix costs a quarter more than sending it, and it can be read only once its request is being
answered. So it is marked only if other questions share it, and one of them goes ahead of the rest.
"""

import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from evalmesh.core.plain import encode
from evalmesh.judges.endpoint import Endpoint
from evalmesh.judges.limits import Slots
from evalmesh.judges.material import Prompt
from evalmesh.resilience.waiting import sleep
from evalmesh.runtime.forks import PerProcess
from evalmesh.runtime.timers import clock

GATHER_SECONDS = 0.02
"""The questions about one record start within this time of each other."""
HEAD_START_SECONDS = 3.0
CACHE_SECONDS = 300.0


class _Prefix:
    def __init__(self) -> None:
        self.first = Slots(1)
        self.uses = self.under_way = 0
        self.is_marked = False
        self.used_at = clock.now()


@functools.lru_cache(maxsize=10_000)
def _prefix(key: int) -> PerProcess[_Prefix]:
    return PerProcess(_Prefix)


@asynccontextmanager
async def sharing(endpoint: Endpoint, prompt: Prompt) -> AsyncIterator[Prompt]:
    """Wait until the prompt should go, and give it with `shared` as 0 unless its prefix is to be marked."""
    unmarked = replace(prompt, shared=0)
    if not (prompt.shared and endpoint.caches_if_asked):
        yield unmarked
        return
    # Providers put the schema before the messages, so it is part of the prefix.
    start = encode(prompt.schema), prompt.user[: prompt.shared]
    known = _prefix(hash((endpoint.quota, endpoint.identity, start)))
    if clock.now() - known.get().used_at > CACHE_SECONDS:
        known.pop()
    prefix = known.get()
    prefix.uses, prefix.under_way, prefix.used_at = prefix.uses + 1, prefix.under_way + 1, clock.now()
    is_ahead = False
    try:
        await sleep(clock, GATHER_SECONDS)
        prefix.is_marked = prefix.is_marked or prefix.under_way > 1 or prefix.uses > 3
        if is_marked := prefix.is_marked:
            is_ahead = await prefix.first.queue.wait(timeout=HEAD_START_SECONDS)
        yield prompt if is_marked else unmarked
    finally:
        prefix.under_way -= 1
        if is_ahead:
            prefix.first.open()
