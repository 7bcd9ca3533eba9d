"""Whether to try again, and after how long. Nothing here waits."""

import logging
import random

from tenacity import RetryCallState, Retrying, wait_exponential

from evalmesh.core.errors import ErrorInfo
from evalmesh.resilience.config import RetryConfig

LONGEST_REQUESTED_WAIT = 300.0
"""An error that asks for a longer wait than this, or than `max_delay_seconds`, is not retried."""

_uniform = random.SystemRandom().uniform  # Forked workers must not share a sequence.


def backoff(attempt: int, base: float, factor: float, cap: float, jitter: bool) -> float:
    """Return the seconds to wait after this attempt, counted from 1."""
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = attempt
    delay = wait_exponential(multiplier=base, exp_base=factor, max=cap)(state)
    return delay * _uniform(0.5, 1.0) if jitter else delay


def is_transient(config: RetryConfig | None, error: ErrorInfo) -> bool:
    wanted = config.retry_on if config else None
    if wanted is None or error.final:
        return error.retryable
    if callable(wanted) and not isinstance(wanted, type):
        try:
            return bool(wanted(error))
        except Exception:
            logging.getLogger("evalmesh").exception("retry_on raised")
            return False
    if error.exception_type is None:  # A timeout or a lost backend, which no exception type describes.
        return error.retryable
    kinds = [wanted] if isinstance(wanted, type) else wanted
    named = any(kind.__name__ in (error.exception_type, *error.exception_bases) for kind in kinds)
    return named and error.kind not in ("missing_field", "bad_return")


def next_delay(config: RetryConfig | None, error: ErrorInfo, attempt: int) -> float | None:
    """Return the seconds to wait after this attempt, counted from 1, or None to stop."""
    if config is None or attempt > config.max_retries or error.final or not is_transient(config, error):
        return None
    if error.retry_after is not None:
        bearable = error.retry_after <= max(config.max_delay_seconds, LONGEST_REQUESTED_WAIT)
        return error.retry_after if bearable else None
    base, factor, cap = config.base_delay_seconds, config.exponential_base, config.max_delay_seconds
    return backoff(attempt, base, factor, cap, config.jitter)
