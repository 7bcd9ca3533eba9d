"""Get one reply from a model: wait for a turn, send, and try again while the endpoint fails."""

from functools import partial

import msgspec

from evalmesh.core.errors import ErrorInfo, describe
from evalmesh.judges import errors
from evalmesh.judges.endpoint import Endpoint
from evalmesh.judges.material import Prompt
from evalmesh.judges.pacing import MIN_PAUSE
from evalmesh.judges.wire import Reply
from evalmesh.resilience.breaker import Ticket, next_tick
from evalmesh.resilience.config import RetryConfig
from evalmesh.resilience.evidence import FailureHistory
from evalmesh.resilience.retry import retry
from evalmesh.resilience.waiting import WaitQueue, sleep
from evalmesh.runtime.timers import clock

BACKOFF = RetryConfig(base_delay_seconds=0.2, max_delay_seconds=20.0)
MAX_THROTTLES = 10
"""For one request, while the endpoint accepts others."""
HALT_SECONDS, MAX_HALT_SECONDS = 2.0, 60.0
"""How long calls fail without a request, after an error that all of them would meet."""
PROBE_POLL_SECONDS = 0.05


class Request:
    """One prompt on its way to a model. Afterwards `prompt.schema` is None if the endpoint refused it."""

    unanswered = 0
    """How many attempts got no reply that says what they used, and may be charged for all the same."""
    _reply: Reply | None = None
    _error: errors.Unavailable
    _history: FailureHistory
    _ticket: Ticket
    _throttles = 0
    _place: int | None = None

    def __init__(self, endpoint: Endpoint, tokens: WaitQueue | None, prompt: Prompt) -> None:
        self._endpoint, self._tokens, self.prompt = endpoint, tokens, prompt
        self._quota = endpoint.quota.get()
        self._breaker = self._quota.breaker(endpoint.identity, endpoint.who)

    async def reply(self, max_retries: int) -> Reply:
        """Return the reply, or raise the `JudgeError` that ended the last attempt."""
        # An open breaker holds back only retries. Other records may have opened it, so each gets one try.
        if error := await self._attempt():
            self._history = FailureHistory(self._breaker, self._ticket, error)
            config = msgspec.structs.replace(BACKOFF, max_retries=max_retries)
            await retry(config, error, self._retry, partial(sleep, clock))
        if self._reply is not None:
            return self._reply
        if self._history.is_bad_record:
            self._error.outage = False  # The endpoint works, though not for this text.
        raise self._error

    async def _retry(self) -> ErrorInfo | None:
        breaker, admission = self._breaker, (next_tick(), 0)
        while not breaker.admit(admission):
            self._raise_if_halted()
            if breaker.state == "open":  # A probe has just failed, which stands for this attempt too.
                return self._history.error
            await sleep(clock, PROBE_POLL_SECONDS)
        self._history.before_retry()
        try:
            if error := await self._attempt():
                self._history.add(admission, error)
                if not self._history.seconds_until_evidence:
                    self._history.count()
            return error
        finally:
            breaker.release(admission)

    async def _attempt(self) -> ErrorInfo | None:
        """Return the error if the endpoint is failing. A 429 or a refused schema uses up no attempt."""
        while self._reply is None:
            slow_start = self._quota.slow_starts[self._endpoint.identity]
            async with slow_start:
                sent_at = await self._wait_turn()
                slow_start.sending()
                error = await self._send(sent_at)
            if isinstance(error, errors.Throttled):
                await self._slow_down(sent_at, error)
            elif error:
                self._error = error
                return describe(error)
        slow_start.open()
        return None

    async def _send(self, sent_at: float) -> errors.Unavailable | None:
        self._ticket = (next_tick(), 0)
        try:
            self._reply = await self._endpoint.send(self.prompt)
        except errors.SchemaRejected:
            if self.prompt.schema is None:
                raise
            self.prompt = msgspec.structs.replace(self.prompt, schema=None)
        except errors.UnreadableVerdict as error:
            self._reply = Reply(error.reply or "", ending="invalid")
        except errors.Unavailable as error:
            self.unanswered += error.may_be_billed
            if not error.may_retry:
                raise
            return error
        except errors.Misconfigured as error:
            self._halt(error)
            raise
        else:
            self._quota.accepted()
            self._breaker.record_success(self._ticket, clock.now() - sent_at)
        return None

    async def _wait_turn(self) -> float:
        place = self._place
        # A first repeat goes next. Later ones fall back, so that a doomed request blocks nobody.
        self._place = 0 if place is None else min(4 * place + 4, 256)
        self._raise_if_halted()
        if self._tokens is not None:
            await self._tokens.wait(place)
        sent_at = await self._quota.wait_turn(place)
        self._raise_if_halted()
        return sent_at

    async def _slow_down(self, sent_at: float, error: errors.Throttled) -> None:
        pacer = self._quota.throttled(sent_at, error.retry_after)
        if pacer.is_exhausted:
            self._halt(error)
            raise error
        self._throttles += not pacer.nothing_accepted
        if self._throttles >= MAX_THROTTLES:
            error.outage = False
            raise error
        await sleep(clock, MIN_PAUSE if error.retry_after is None else error.retry_after)

    def _halt(self, error: errors.JudgeError) -> None:
        seconds = max(HALT_SECONDS, min(error.retry_after or 0.0, MAX_HALT_SECONDS))
        self._breaker.trip(describe(error), seconds)
        self._quota.slow_starts.pop(self._endpoint.identity, None)

    def _raise_if_halted(self) -> None:
        error = self._breaker.last_error
        if error and error.kind != errors.Unavailable.kind and self._breaker.is_cooling_down:
            raise errors.from_info(error)
