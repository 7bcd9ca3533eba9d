"""What the resilience layers cost while all is well, and how late a guardrail is in an outage."""

import asyncio
import time
from collections.abc import Iterator

from benchmarks.harness import Figure, show
from benchmarks.inprocess import PEER, both, run
from evalmesh import CircuitBreakerConfig, ResilienceConfig, RetryConfig, resilient_evaluator, simple_eval

DEADLINE = 0.3


async def outage_p99(primary: object, breaker: CircuitBreakerConfig | None) -> float:
    """Call a guardrail whose check hangs, 200 times a second for four seconds."""
    config = ResilienceConfig(breaker, retry=RetryConfig(), deadline_seconds=DEADLINE)
    with resilient_evaluator(primary, resilience=config) as guardrail:

        async def call(after: float) -> float:
            await asyncio.sleep(after)
            start = time.perf_counter()
            await guardrail.run({"text": "hello"})
            return (time.perf_counter() - start) * 1000

        waits = sorted(await asyncio.gather(*[call(n / 200) for n in range(800)]))
    return waits[792]


async def hangs(text: str) -> None:
    await asyncio.sleep(3600)


def measure() -> Iterator[Figure]:
    ours, theirs = both("guarded")
    yield Figure("A call with breaker, rate limit and retry", "µs", ours["us"], PEER, theirs["us"], 2.5, True)
    guarded, bare = (run(True, f"many:300000:{kind}_evaluator")["rate"] for kind in ("resilient", "async"))
    yield Figure("`run_many` with retry and breaker", "records/s", guarded, "unguarded", bare, 0.8)
    with_fallback = simple_eval("safe", lambda _: time.sleep(3600)).with_fallback(lambda text: True)
    for work, primary, breaker in [
        ("with a fallback", with_fallback, CircuitBreakerConfig()),
        ("with no fallback and no breaker", hangs, None),
    ]:
        p99 = asyncio.run(outage_p99(primary, breaker))
        work = f"p99 of a guardrail in an outage at 200 calls/s, {work}"
        yield Figure(work, "ms", p99, "the deadline", DEADLINE * 1000, DEADLINE / (DEADLINE + 0.02), True)


if __name__ == "__main__":
    show(measure)
