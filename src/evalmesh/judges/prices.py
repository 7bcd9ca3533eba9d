"""What tokens cost: at the user's price, or at the list price that genai-prices was released with."""

import asyncio
import functools
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from evalmesh.core.usage import Usage
from evalmesh.runtime.forks import PerProcess
from evalmesh.runtime.loops import start_coroutine
from evalmesh.runtime.timeouts import timeout_paused

FLAT_TOKENS = 16_000
"""Longer prompts may be charged at higher rates."""


class Rates(NamedTuple):
    """Dollars a million tokens."""

    input: float
    output: float
    cached: float
    written: float

    def cost(self, usage: Usage, written: int) -> float:
        fresh = max(usage.input_tokens - usage.cached_tokens - written, 0)
        reading = fresh * self.input + usage.cached_tokens * self.cached + written * self.written
        return round((reading + usage.output_tokens * self.output) / 1e6, 12)


def given_rates(price: Sequence[float]) -> Rates:
    is_valid = isinstance(price, tuple | list) and len(price) in (2, 3)
    if not is_valid or not all(isinstance(each, int | float) and 0 <= each < math.inf for each in price):
        raise ValueError(f"price must be (input, output), in dollars a million tokens, not {price!r}.")
    return Rates(price[0], price[1], price[2] if len(price) == 3 else price[0], price[0])


class ListPrice(NamedTuple):
    """One model's list price. The provider is found by its name in genai-prices, or else by its address."""

    provider: str | None
    url: str
    model: str

    def cost(self, usage: Usage, written: int, answered_by: str | None) -> float | None:
        if self.provider == "azure" and answered_by not in (None, self.model):  # A deployment has any name.
            return self._replace(model=str(answered_by)).cost(usage, written, None)
        rates = _flat_rates(self, int(time.time() // 60))  # Some prices change with the time of day.
        if rates is not None and usage.input_tokens <= FLAT_TOKENS:
            return rates.cost(usage, written)
        return self.look_up(usage, written)

    def look_up(self, usage: Usage, written: int = 0) -> float | None:
        import genai_prices

        try:
            used = genai_prices.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cached_tokens,
                cache_write_tokens=written,
            )
            if self.provider:
                found = genai_prices.calc_price(used, self.model, provider_id=self.provider)
            else:
                found = genai_prices.calc_price(used, self.model, provider_api_url=self.url)
        except (LookupError, ValueError):
            return None
        return round(float(found.total_price), 12) or None  # Some models are listed without a price.


@functools.lru_cache(maxsize=256)
def _flat_rates(prices: ListPrice, minute: int) -> Rates | None:
    """Read the rates off a few look-ups, since each takes a third as long as all else in a request."""
    probes = (Usage(1000), 0), (Usage(0, 1000), 0), (Usage(1000, 0, 1000), 0), (Usage(1000), 1000)
    if prices.look_up(Usage()):  # It charges for each request, too.
        return None
    costs = [cost for probe in probes if (cost := prices.look_up(*probe)) is not None]
    return Rates(*(cost * 1000 for cost in costs)) if len(costs) == len(probes) else None


def _start_loading() -> Future[float | None]:
    """Import the lists on another thread: a loop would stand still for a third of a second."""
    return start_coroutine(asyncio.to_thread(ListPrice("openai", "", "").look_up, Usage()))


loading = PerProcess(_start_loading)


async def lists_loaded() -> None:
    if not loading.get().done():
        with timeout_paused():
            await asyncio.shield(asyncio.wrap_future(loading.get()))
