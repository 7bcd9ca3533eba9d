"""A client for one model: it asks, waits its turn, retries, and reads the verdict."""

import asyncio
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from evalmesh.core.errors import Usage, add_usage
from evalmesh.core.plain import encode
from evalmesh.judges import errors
from evalmesh.judges.endpoint import FunctionModel, HttpModel, Line
from evalmesh.judges.limits import Rate, Slots
from evalmesh.judges.material import set_apart
from evalmesh.judges.question import Question, Verdict
from evalmesh.judges.reading import read_verdict
from evalmesh.judges.wire import Reply
from evalmesh.resilience.retry import backoff

if TYPE_CHECKING:
    from evalmesh.resilience import RateLimitConfig

MAX_ASKS = 3
"""How often a question is put before an unreadable reply becomes an error."""
MAX_THROTTLES = 10
"""For one request, while the endpoint accepts others."""

_OURS = ("model", "messages", "system", "stream")
_LIKE_A_KEY = re.compile(r"(?=[a-z]*\d)[a-z\d]{16}", re.IGNORECASE)


class Judge:
    """A model that gives verdicts. Evaluators, threads and loops may share one.

    `model` is "provider/name" or a function, and defaults to `EVALMESH_MODEL`. docs/judges.md describes
    the options. A pickled judge leaves its key behind.
    """

    def __init__(
        self,
        model: str | Callable[..., Any] | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        credential: str | None = None,
        max_concurrency: int | None = None,
        rate_limit: "float | RateLimitConfig | None" = None,
        timeout_seconds: float = 120.0,
        max_retries: int = 5,
        temperature: float | None = None,
        max_tokens: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        _check_positive("timeout_seconds", timeout_seconds, float)
        for name, count in ("max_concurrency", max_concurrency), ("max_tokens", max_tokens):
            if count is not None:
                _check_positive(name, count, int)
        if type(max_retries) is not int or max_retries < 0:
            raise ValueError(f"max_retries must be a whole number, 0 or more, not {max_retries!r}.")
        if temperature is not None and not (isinstance(temperature, int | float) and temperature >= 0):
            raise ValueError(f"temperature must be a number, 0 or more, not {temperature!r}.")
        if api_key is not None and credential is not None:
            raise ValueError("Pass api_key= or credential=, not both.")
        if not isinstance(api_key, str | None) or not isinstance(credential, str | None):
            raise TypeError("api_key and credential must be text.")
        if credential and _LIKE_A_KEY.search(credential):  # Errors and jobs show a credential's name.
            raise ValueError(
                "credential= looks like a key. It takes a name, such as 'team-a' for the key in "
                "EVALMESH_CREDENTIAL_TEAM_A. To pass the key itself, use Judge(model, api_key=...)."
            )
        settings = dict(extra_body or {})
        if taken := [name for name in _OURS if name in settings]:
            raise ValueError(f"extra_body cannot set {', '.join(taken)}.")
        encode(settings)

        self._source: HttpModel | FunctionModel
        if callable(model):
            if settings or any(
                each is not None for each in (base_url, api_key, credential, temperature, max_tokens)
            ):
                raise ValueError(
                    "A function makes its own requests, so it takes no URL, key or model settings."
                )
            self._source = FunctionModel(model, timeout_seconds)
        else:
            self._source = HttpModel(
                _model_name(model),
                base_url,
                api_key,
                credential,
                timeout_seconds,
                temperature,
                max_tokens,
                settings,
            )
            max_concurrency = max_concurrency or self._source.provider.max_concurrency
        self.model, self.max_retries = self._source.model, max_retries
        self._bounds = max_concurrency, _rate_and_burst(rate_limit)
        self._start()

    def _start(self) -> None:
        concurrency, rate = self._bounds
        self._slots = Slots(concurrency) if concurrency else None
        self._rate = Rate(*rate) if rate else None
        self._takes_schema = True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_slots": None, "_rate": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copy would lose the key, and escape the limits.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"

    def fingerprint_settings(self) -> object:
        return self._source

    def check(self) -> None:
        """Raise `JudgeError` if this process lacks the key or the address. Nothing is sent."""
        self._source.line()

    async def ask(self, question: Question, material: Mapping[str, object]) -> Verdict:
        """Return the verdict on the material, whose parts are named texts or structured values.

        Raises `JudgeError`, whose `usage` has the tokens that were spent.
        """
        line, text = self._source.line(), set_apart(material)
        if (slots := self._slots) is None:
            return await self._ask(line, question, text)
        await slots.gate.enter()
        try:
            return await self._ask(line, question, text)
        finally:
            slots.leave()

    async def _ask(self, line: Line, question: Question, material: str) -> Verdict:
        usage: Usage | None = None
        user = material
        try:
            for _ in range(MAX_ASKS):
                reply = await self._complete(line, question, user)
                usage = add_usage(usage, reply.usage)
                _check_ending(line, reply)
                try:
                    verdict = read_verdict(question, reply.text, material)
                except ValueError as error:
                    problem = str(error)
                    user = f"{material}\n\nYour last reply could not be read: {problem}. Reply in JSON only."
                else:
                    verdict.usage = usage
                    return verdict
            message = f"{line.who} gave no readable verdict in {MAX_ASKS} tries: {problem}."
            raise errors.UnreadableVerdict(f"{message} It said: {reply.text[:200]!r}", reply.text)
        except errors.JudgeError as error:
            error.usage = usage
            raise

    async def _complete(self, line: Line, question: Question, user: str) -> Reply:
        """Return one reply, after as many requests as that takes."""
        quota, with_schema = line.quota, self._takes_schema
        failures = throttles = 0
        place: int | None = None
        while True:
            if self._rate is not None:
                quota.raise_if_halted(line.identity)
                await self._rate.gate.enter(place)
            sent_at = await quota.wait_turn(line.identity, place)
            # A first retry goes next. Later ones fall back, so that a doomed request blocks nobody.
            place = 0 if place is None else min(4 * place + 4, 256)
            try:
                reply = await line.send(question.system, user, question.schema if with_schema else None)
            except errors.SchemaRejected:
                if not with_schema:
                    raise
                with_schema = False
            except errors.Throttled as error:
                throttles += quota.throttled(line.identity, sent_at, error)
                if throttles >= MAX_THROTTLES:
                    raise
                await asyncio.sleep(error.retry_after or 0.0)
            except errors.Unavailable as error:
                failures += 1
                if failures > self.max_retries:
                    raise
                await asyncio.sleep(max(error.retry_after or 0.0, backoff(failures, 0.2, 2.0, 20.0, True)))
            except errors.Misconfigured as error:
                quota.halt(line.identity, error)
                raise
            else:
                quota.accepted()
                if not with_schema:
                    self._takes_schema = False
                return reply


def as_judge(model: "Judge | str | Callable[..., Any] | None", credential: str | None = None) -> Judge:
    """Return the judge that an evaluator's `model=` and `credential=` describe."""
    if not isinstance(model, Judge):
        return Judge(model, credential=credential)
    if credential is not None:
        raise ValueError("A Judge has its own key. Pass credential= to the Judge instead.")
    return model


class NoModel(errors.UnknownModel, ValueError):
    pass


def _model_name(model: object) -> str:
    if model is None and not (model := os.environ.get("EVALMESH_MODEL")):
        raise NoModel("No judge is chosen. Pass model=, as in model='openai/gpt-4o', or set EVALMESH_MODEL.")
    if not isinstance(model, str):
        raise TypeError(f"model must be a name, a Judge or a function, not {type(model).__name__}.")
    return model


def _check_ending(line: Line, reply: Reply) -> None:
    if reply.ending == "refused":
        raise errors.Refused(f"{line.who} refused to give a verdict. {reply.text[:200]}".strip(), reply.text)
    if reply.ending == "cut_off":
        message = f"{line.who} ran out of tokens, so its reply was cut off. Raise Judge(max_tokens=...)."
        raise errors.CutOff(message, reply.text)


def _check_positive(name: str, value: object, kind: type) -> None:
    if not (isinstance(value, int | float) and type(value) in (int, kind) and 0 < value < math.inf):
        raise ValueError(f"{name} must be a {'whole ' if kind is int else ''}number above 0, not {value!r}.")


def _rate_and_burst(limit: "float | RateLimitConfig | None") -> tuple[float, int] | None:
    if limit is None:
        return None
    if isinstance(limit, int | float) or not hasattr(limit, "requests_per_second"):
        _check_positive("rate_limit", limit, float)
        return float(limit), 1  # type: ignore[arg-type]
    if limit.store_url is not None:
        raise ValueError("A judge's rate_limit holds for one process. Give store_url to a ResilienceConfig.")
    return limit.requests_per_second, limit.burst_size
