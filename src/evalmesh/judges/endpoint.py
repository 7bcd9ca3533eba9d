"""One request to a model: over HTTP, or through a function of the user's."""

import asyncio
import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import msgspec

from evalmesh.core.errors import Skip, describe
from evalmesh.core.evaluation import is_async
from evalmesh.core.http_errors import http_status, response_headers
from evalmesh.core.plain import encode
from evalmesh.core.secrets import SHORTEST_SECRET, redact
from evalmesh.core.usage import Usage, add_usage
from evalmesh.judges import errors
from evalmesh.judges.failures import classify
from evalmesh.judges.limits import Quota, quota_of
from evalmesh.judges.logins import Login
from evalmesh.judges.material import Prompt
from evalmesh.judges.providers import Provider
from evalmesh.judges.transport import Address, Response
from evalmesh.judges.wire import Body, OllamaChat, Reply
from evalmesh.runtime.forks import PerProcess
from evalmesh.runtime.timers import clock

MAX_COMPLAINT = 100_000
SMALLEST_OLLAMA_WINDOW = 2048

_MASKED_KEY = re.compile(r"\b[\w-]{1,16}\*{4,}[\w-]*")  # OpenAI quotes both ends of a wrong key.


class Endpoint(Protocol):
    """Where requests for one model go, with one key."""

    who: str
    quota: PerProcess[Quota]
    identity: object
    """Equal for endpoints that would meet the same fatal errors."""
    caches_if_asked: bool
    more_room: str
    """What to do about a reply that is cut off."""

    async def send(self, prompt: Prompt) -> Reply: ...


class Access(msgspec.Struct, frozen=True):
    """Where a model is, and what gets a request in."""

    url: str
    is_providers_own: bool
    headers: dict[str, str]
    """Any of these may be a secret."""
    login: Callable[[], Any] | None
    key_advice: str

    def __repr__(self) -> str:
        return f"Access({self.url!r})"


class HttpEndpoint:
    def __init__(
        self, model: str, provider: Provider, name: str, settings: Body, access: Access, timeout: float
    ) -> None:
        self.who = f"The judge {model} at {access.url.partition('?')[0]}"
        self.quota = quota_of(access.url, tuple(access.headers.values()), access.login and id(access.login))
        self.identity: object = (name, encode(settings))
        pattern = access.is_providers_own and provider.caches_if_asked
        self.caches_if_asked = bool(pattern and re.search(pattern, name))
        self.more_room = provider.api.more_room
        self._api, self._name, self._settings, self._access = provider.api, name, settings, access
        self._address = Address(self.who, access.url, dict(self._api.headers) | access.headers, timeout)
        self._login = access.login and PerProcess(partial(Login, access.login, timeout))

    async def send(self, prompt: Prompt) -> Reply:
        request = self._api.request(self._name, prompt)
        for name, value in self._settings.items():
            ours = request.get(name)
            request[name] = ours | value if isinstance(ours, dict) and isinstance(value, dict) else value
        if self._login is None:
            reply = self._read(await self._address.post(encode(request)), {})
        else:
            reply = self._read(*await self._post_signed(self._login.get(), encode(request)))
        if self._may_have_shifted(request, reply):
            self._settings = self._settings | {"shift": False}
            spent, reply = reply.usage, await self.send(prompt)
            reply.usage = add_usage(spent, reply.usage)
        return reply

    def _may_have_shifted(self, request: Body, reply: Reply) -> bool:
        """Ollama forgets part of the prompt once a reply fills its window, and does not say so.

        `shift: false` forbids that, but reloads the model whenever another client has used it. So it is
        sent only once a reply has been long enough to matter.
        """
        if not isinstance(self._api, OllamaChat) or "shift" in request:
            return False
        window = request.get("options", {}).get("num_ctx") or SMALLEST_OLLAMA_WINDOW
        return reply.ending == "complete" and (reply.usage or Usage()).total_tokens >= window

    def _read(self, response: Response, signed: dict[str, str]) -> Reply:
        status, headers, body = response
        secrets = [each.removeprefix("Bearer ") for each in (self._access.headers | signed).values()]
        if status == 200:
            try:
                reply = self._api.reply(body)
            except (ValueError, RecursionError):
                pass
            else:
                for secret in secrets:
                    if len(secret) >= SHORTEST_SECRET and not secret.isalpha():  # It may be a choice.
                        reply.text = reply.text.replace(secret, "[key]")
                return reply
        complaint = _without_keys(body.decode(errors="replace"), *secrets)
        error = classify(self.who, status, headers, complaint, self._settings)
        if isinstance(error, errors.BadKey) and self._access.key_advice:
            raise errors.BadKey(f"{error} {self._access.key_advice}", error.reply)
        raise error

    async def _post_signed(self, login: Login, body: bytes) -> tuple[Response, dict[str, str]]:
        """Return the response, and the headers that the login added."""
        signer = await login.signer(self.who)
        signed, sent_at = signer(self._access.url, body), clock.now()
        response = await self._address.post(body, signed)
        if response[0] == 401:  # The token may have just expired.
            renewed = (await login.signer(self.who, sent_at))(self._access.url, body)
            if renewed != signed:
                return await self._address.post(body, renewed), renewed
        return response, signed


class FunctionModel:
    """Any other provider: `function(messages)` or `function(messages, schema)`, sync or async."""

    caches_if_asked = False
    max_tokens = None
    more_room = "Let the function ask for more."

    def __init__(self, function: Callable[..., Any], timeout: float) -> None:
        self.function, self.timeout = function, timeout
        self.model = getattr(function, "__name__", type(function).__name__)
        self.who = f"The judge {self.model}"
        self.quota = PerProcess(Quota)
        self.identity: object = None
        parameters = list(inspect.signature(function).parameters.values())
        self._takes_schema = any(each.name == "schema" for each in parameters)
        try:
            inspect.signature(function).bind([], **({"schema": {}} if self._takes_schema else {}))
        except TypeError:
            raise TypeError(f"{self.model} must take `messages`, and may take `schema`.") from None
        self._is_async = is_async(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionModel, (self.function, self.timeout)

    def fingerprint_settings(self) -> object:
        return self.function

    def endpoint(self) -> Endpoint:
        return self

    def digest(self, prompt: Prompt) -> None:
        return None

    def list_price(self) -> None:
        return None

    async def send(self, prompt: Prompt) -> Reply:
        messages, extra = prompt.messages, {"schema": prompt.schema} if self._takes_schema else {}
        try:
            async with asyncio.timeout(self.timeout):
                if self._is_async:
                    returned = self.function(messages, **extra)
                else:
                    returned = await asyncio.to_thread(self.function, messages, **extra)
                if inspect.isawaitable(returned):
                    returned = await returned
        except (errors.JudgeError, Skip):
            raise
        except Exception as error:
            raise self._explain(error) from None
        if isinstance(returned, Reply):
            return msgspec.structs.replace(returned)
        return Reply(returned if isinstance(returned, str) else encode(returned).decode())

    def _explain(self, error: Exception) -> Exception:
        info = describe(error)
        if status := http_status(error):  # An SDK's error.
            wait = {} if info.retry_after is None else {"retry-after": str(info.retry_after)}
            complaint = encode({"message": _without_keys(str(error))}).decode()
            return classify(self.who, status, response_headers(error) | wait, complaint)
        if info.retryable:
            is_late = "Timeout" in type(error).__name__
            kind = errors.ReplyLost if is_late else errors.Unavailable
            failure = kind(f"{self.who} failed: {info.message}", None, info.retry_after)
            failure.outage = info.outage
            return failure
        return error


def _without_keys(complaint: str, *keys: str) -> str:
    return _MASKED_KEY.sub("[key]", redact(complaint, *keys)[:MAX_COMPLAINT])
