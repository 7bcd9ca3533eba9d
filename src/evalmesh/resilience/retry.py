"""Which errors are worth another try, and the loop that makes them. Judges use it too."""

import random
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from evalmesh.core.errors import ErrorInfo
from evalmesh.resilience.config import RetryConfig
from evalmesh.runtime.logs import logger

if TYPE_CHECKING:
    from tenacity import RetryCallState

MAX_RETRY_AFTER = 300.0
"""An error that asks for a longer wait than this, and than `max_delay_seconds`, is not retried."""

_uniform = random.SystemRandom().uniform  # Forked workers must not share a sequence.


def is_transient(config: RetryConfig | None, error: ErrorInfo) -> bool:
    """Return whether another attempt may succeed, by the error's own word or by `retry_on`."""
    wanted = config.retry_on if config else None
    if wanted is None or error.final:
        return error.retryable
    if callable(wanted) and not isinstance(wanted, type):
        try:
            return bool(wanted(error))
        except Exception:
            logger.exception("retry_on raised")
            return False
    if error.exception_type is None:  # A timeout or a lost backend, which no exception type describes.
        return error.retryable
    kinds = [wanted] if isinstance(wanted, type) else wanted
    named = any(kind.__name__ in (error.exception_type, *error.exception_bases) for kind in kinds)
    return named and error.kind not in ("missing_field", "bad_return")


async def retry(
    config: RetryConfig,
    error: ErrorInfo,
    attempt: Callable[[], Awaitable[ErrorInfo | None]],
    sleep: Callable[[float], Awaitable[None]],
    gives_up: Callable[[float], bool] = lambda delay: False,
) -> None:
    """Go on from a first attempt that ended in `error`: back off and call `attempt`, as `config` says.

    `attempt` returns its error if yet another try is wanted. `gives_up` is asked before each wait,
    and is told how long that would be. Callers come here only after a failure, since a pass through
    tenacity costs more than a cheap evaluation.
    """
    import tenacity

    # tenacity is shown the first attempt as its attempt 1, so attempt N has had N - 1 retries.
    already_made = [error]
    exponential = tenacity.wait_exponential(
        config.base_delay_seconds, config.max_delay_seconds, config.exponential_base
    )
    longest = max(config.max_delay_seconds, MAX_RETRY_AFTER)

    async def next_attempt() -> ErrorInfo | None:
        return already_made.pop() if already_made else await attempt()

    def delay(state: "RetryCallState") -> float:
        assert state.outcome is not None
        requested: float | None = state.outcome.result().retry_after
        return requested or exponential(state) * (_uniform(0.5, 1.0) if config.jitter else 1.0)

    def stops(state: "RetryCallState") -> bool:
        is_spent = state.attempt_number > config.max_retries
        return is_spent or state.upcoming_sleep > longest or gives_up(state.upcoming_sleep)

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_result(lambda error: error is not None),
        wait=delay,
        stop=stops,
        sleep=sleep,
        retry_error_callback=lambda state: None,  # The caller has kept the last error.
    )
    await retrying(next_attempt)
