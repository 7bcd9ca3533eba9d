"""A client for one model: it puts a question, and reads the verdict."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

from msgspec.structs import replace

from evalmesh.core import spending
from evalmesh.core.backend import check_count, check_positive
from evalmesh.core.plain import encode
from evalmesh.core.usage import Usage, add_usage
from evalmesh.judges import errors
from evalmesh.judges.asking import JudgeCall, answer, has_cache
from evalmesh.judges.endpoint import Endpoint, FunctionModel
from evalmesh.judges.limits import ClientLimits
from evalmesh.judges.logins import is_header_value
from evalmesh.judges.material import Prompt, lay_out
from evalmesh.judges.model import HttpModel
from evalmesh.judges.prefixes import sharing
from evalmesh.judges.prices import given_rates, lists_loaded, loading
from evalmesh.judges.question import Question, Verdict
from evalmesh.judges.request import Request
from evalmesh.judges.wire import Reply
from evalmesh.resilience.config import RateLimitConfig
from evalmesh.runtime.forks import PerProcess

MAX_ASKS = 3
"""How often a question is put before an unreadable reply becomes an error."""

_OURS = ("model", "messages", "system", "stream")
_HEADER_NAME = re.compile(r"[\w.-]+", re.ASCII)
_LIKE_A_KEY = re.compile(r"(?=[a-z]*\d)[a-z\d]{16}", re.IGNORECASE)


class Judge:
    """A model that gives verdicts. Evaluators, threads and loops may share one.

    `model` is "provider/name" or a function of `messages`, and defaults to `EVALMESH_MODEL`. `base_url`
    is another server's address. The key is `api_key` (text, or a function that returns it), the one that
    `credential` names, or the provider's usual one; a pickled judge leaves it and `headers` behind.
    `max_concurrency` and `rate_limit` (requests a second) hold for this judge in this process.
    `timeout_seconds` is for one request, and `max_retries` for a failing endpoint. `temperature`,
    `max_tokens` and `extra_body` go into each request. `price` replaces the list price: (input, output) or
    (input, output, cached input), in dollars a million tokens.

        Coherence(Judge("openai/gpt-6-luna", max_concurrency=16)).score("It arrives tomorrow.")
    """

    def __init__(
        self,
        model: str | Callable[..., Any] | None = None,
        *,
        base_url: str | None = None,
        api_key: str | Callable[[], Any] | None = None,
        credential: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_concurrency: int | None = None,
        rate_limit: float | RateLimitConfig | None = None,
        timeout_seconds: float = 120.0,
        max_retries: int = 5,
        temperature: float | None = None,
        max_tokens: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
        price: tuple[float, float] | tuple[float, float, float] | None = None,
    ) -> None:
        check_positive("timeout_seconds", timeout_seconds)
        check_count("max_retries", max_retries, least=0)
        for name, count in ("max_concurrency", max_concurrency), ("max_tokens", max_tokens):
            if count is not None:
                check_count(name, count)
        if temperature is not None and not (isinstance(temperature, int | float) and temperature >= 0):
            raise ValueError(f"temperature must be a number, 0 or more, not {temperature!r}.")
        if api_key is not None and credential is not None:
            raise ValueError("Pass api_key= or credential=, not both.")
        if not (isinstance(api_key, str | None) or callable(api_key)) or not isinstance(
            credential, str | None
        ):
            raise TypeError("api_key must be text or a function, and credential must be text.")
        if not isinstance(headers, Mapping | None) or not all(
            _HEADER_NAME.fullmatch(str(name)) and is_header_value(value)
            for name, value in (headers or {}).items()
        ):
            raise ValueError("headers must map the names of headers to single lines of ASCII text.")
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
                each is not None for each in (base_url, api_key, credential, headers, temperature, max_tokens)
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
                dict(headers or {}),
                timeout_seconds,
                temperature,
                max_tokens,
                settings,
            )
            max_concurrency = max_concurrency or self._source.provider.max_concurrency
        self.model, self.max_tokens = self._source.model, self._source.max_tokens
        self.max_retries = max_retries
        self._bounds = max_concurrency, _rate_and_burst(rate_limit)
        self._limits = PerProcess(partial(ClientLimits, *self._bounds))
        self._rates = None if price is None else given_rates(price)
        self._takes_schema = True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_limits": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._limits = PerProcess(partial(ClientLimits, *self._bounds))

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copy would lose the key, and escape the limits.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"

    def fingerprint_settings(self) -> object:
        return self._source

    def check(self) -> None:
        """Raise `JudgeError` if this process lacks the key or the address. Nothing is sent."""
        self._source.endpoint()

    def warm_up(self) -> None:
        """Load the list prices, which the first verdict would wait for. Nothing is sent."""
        self.cost_of(1, 1)

    def cost_of(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        """Return the dollars that one request of this size costs, or None if the price is unknown."""
        return self._cost(Reply(""), Usage(input_tokens, output_tokens, cached_tokens))

    async def ask(self, question: Question, material: Mapping[str, object]) -> Verdict:
        """Return the verdict on the material, whose parts are named texts or structured values.

        Put first what other questions may share, such as documents, so that a provider can cache it.
        Raises `JudgeError`, whose `usage` has what was spent.
        """
        call = self._call(question, material)
        return (await answer([call]))[0] if has_cache() else await self.send(call)

    async def ask_each(self, question: Question, materials: Iterable[Mapping[str, object]]) -> list[Verdict]:
        """Put the question about several materials at once. An error's `usage` has what all of them spent."""
        return await answer([self._call(question, material) for material in materials])

    def _call(self, question: Question, material: Mapping[str, object]) -> JudgeCall:
        prompt = lay_out(question.instructions, question.schema, material)
        return JudgeCall(self, question, prompt, self._source.digest(prompt) if has_cache() else None)

    def send(self, call: JudgeCall) -> Awaitable[Verdict]:
        """Put a call to the model itself, past any cache."""
        endpoint = self._source.endpoint()
        if self._limits.get().slots or call.prompt.shared:
            return self._ask_in_turn(endpoint, call)
        return self._ask(endpoint, call, call.prompt)

    async def _ask_in_turn(self, endpoint: Endpoint, call: JudgeCall) -> Verdict:
        async with self._limits.get().slots or nullcontext(), sharing(endpoint, call.prompt) as prompt:
            return await self._ask(endpoint, call, prompt)

    async def _ask(self, endpoint: Endpoint, call: JudgeCall, prompt: Prompt) -> Verdict:
        usage: Usage | None = None
        if needs_lists := self._rates is None and self._source.list_price() is not None:
            loading.get()
        try:
            for _ in range(MAX_ASKS):
                sent = prompt if self._takes_schema else replace(prompt, schema=None)
                request = Request(endpoint, self._limits.get().tokens, sent)
                try:
                    reply = await request.reply(self.max_retries)
                finally:
                    if request.unanswered:  # The cost stays known, but only as a lower bound.
                        usage = _count(usage, Usage(cost=0.0, unreported=request.unanswered))
                if request.prompt.schema is None:
                    self._takes_schema = False
                if needs_lists:
                    await lists_loaded()
                usage = _count(usage, self._spent(reply))
                try:
                    _check_ending(endpoint, reply)
                    verdict = call.read(reply.text)
                except ValueError as error:
                    problem = str(error)
                    complaint = f"\n\nYour last reply could not be read: {problem}. Reply in JSON only."
                    prompt = replace(prompt, user=call.prompt.user + complaint)
                else:
                    verdict.usage = usage
                    return verdict
            message = f"{endpoint.who} gave no readable verdict in {MAX_ASKS} tries: {problem}."
            raise errors.UnreadableVerdict(f"{message} It said: {reply.text[:200]!r}", reply.text)
        except errors.JudgeError as error:
            error.usage = usage
            raise

    def _spent(self, reply: Reply) -> Usage | None:
        usage = reply.usage or Usage()
        if not usage.input_tokens and usage.cost is None:  # Every request has some input.
            return replace(usage, unreported=1)
        return replace(usage, cost=self._cost(reply, usage))

    def _cost(self, reply: Reply, usage: Usage) -> float | None:
        if self._rates is not None and (usage.total_tokens or usage.cost is None):
            return self._rates.cost(usage, reply.written_tokens)
        if usage.cost is None and (listed := self._source.list_price()):
            return listed.cost(usage, reply.written_tokens, reply.model)
        return usage.cost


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
        raise NoModel(
            "No judge is chosen. Pass model=, as in model='openai/gpt-6-luna', or set EVALMESH_MODEL."
        )
    if not isinstance(model, str):
        raise TypeError(f"model must be a name, a Judge or a function, not {type(model).__name__}.")
    return model


def _count(usage: Usage | None, spent: Usage | None) -> Usage | None:
    """Add what was spent to the running evaluation's total, and return it added to `usage`."""
    spending.add(spent)
    return add_usage(usage, spent)


def _check_ending(endpoint: Endpoint, reply: Reply) -> None:
    if reply.ending == "refused":
        raise errors.Refused(
            f"{endpoint.who} refused to give a verdict. {reply.text[:200]}".strip(), reply.text
        )
    if reply.ending == "cut_off":
        message = f"{endpoint.who} ran out of tokens, so its reply was cut off. {endpoint.more_room}"
        raise errors.CutOff(message, reply.text)
    if reply.ending == "invalid":
        raise ValueError("it did not keep to the schema")


def _rate_and_burst(limit: float | RateLimitConfig | None) -> tuple[float, int] | None:
    if limit is None:
        return None
    if not isinstance(limit, RateLimitConfig):
        check_positive("rate_limit", limit)
        return float(limit), 1
    if limit.store_url is not None:
        raise ValueError("A judge's rate_limit holds for one process. Give store_url to a ResilienceConfig.")
    return limit.requests_per_second, limit.burst_size
