"""A provider's model: its address, and which credentials may go there."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

import msgspec

from evalmesh.core.plain import encode
from evalmesh.core.secrets import is_secret_name
from evalmesh.judges import errors
from evalmesh.judges.endpoint import Access, Endpoint, HttpEndpoint
from evalmesh.judges.logins import is_header_value
from evalmesh.judges.material import Prompt
from evalmesh.judges.prices import ListPrice
from evalmesh.judges.providers import PROVIDERS, find_provider

# With one of these a request is not charged at the ordinary rates.
_OTHER_RATES = ("service_tier", "serviceTier", "speed", "inference_geo")


class HttpModel:
    """The key is looked up for each call, so that a new one takes effect."""

    def __init__(
        self,
        model: str,
        base_url: str | None,
        api_key: str | Callable[[], Any] | None,
        credential: str | None,
        headers: dict[str, str],
        timeout: float,
        temperature: float | None,
        max_tokens: int | None,
        extra_body: dict[str, Any],
    ) -> None:
        if base_url is not None:
            PROVIDERS["compatible"].url(base_url)
        self.model, self.timeout = model, timeout
        self.provider, self.name = find_provider(model, base_url)
        self.settings = self.provider.settings(temperature, max_tokens, extra_body)
        self.max_tokens = self.provider.max_tokens(self.settings)
        self._api_key, self._credential = api_key, credential
        self._headers: dict[str, str | None] = dict(headers)
        self._base_url = base_url or self.provider.named_url()
        if self._base_url is not None:
            self.provider.url(self._base_url)
        # A worker takes the caller's word for the address, unless the caller had another key for it.
        self._is_vouched_for = api_key is None and bool(self._base_url and self.provider.owns(self._base_url))
        self._latest: tuple[object, HttpEndpoint] | None = None
        self._named: tuple[str | None, bytes] = (None, b"")
        self._price: tuple[str | None, ListPrice | None] = (None, None)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the secrets behind. Workers read their own."""
        left = {"_api_key": self._api_key and "", "_headers": dict.fromkeys(self._headers), "_latest": None}
        return vars(self) | left

    def fingerprint_settings(self) -> object:
        base_url = self._current_base_url()
        return self.name, base_url and self.provider.url(base_url), self.settings

    def digest(self, prompt: Prompt) -> str:
        """Return a digest of all that would reach the model, but for keys."""
        if (base_url := self._current_base_url()) != self._named[0] or not self._named[1]:
            named = msgspec.json.encode(self.fingerprint_settings(), order="sorted")
            self._named = base_url, named + self._plain_headers()
        return hashlib.sha256(self._named[1] + encode(prompt)).hexdigest()[:32]

    def _plain_headers(self) -> bytes:
        """A gateway may choose the model by a header."""
        headers = sorted((name.lower(), self._header(name, value)) for name, value in self._headers.items())
        return b"".join(encode(each) for each in headers if not is_secret_name(each[0]))

    def endpoint(self) -> Endpoint:
        base_url, provider = self._current_base_url(), self.provider
        variables = (_variable(self._credential),) if self._credential else provider.key_variables
        current = base_url, [os.environ.get(each) for each in (*variables, *provider.token_variables)]
        latest = self._latest
        if latest is None or latest[0] != current:
            access = self._access(base_url)
            endpoint = HttpEndpoint(self.model, provider, self.name, self.settings, access, self.timeout)
            latest = self._latest = current, endpoint
        return latest[1]

    def list_price(self) -> ListPrice | None:
        """Return the price at this address. Another host's price for the same model may be anything."""
        if (base_url := self._current_base_url()) and base_url != self._price[0]:
            provider = self.provider.price_list if self._is_own(base_url) else None
            may_be_listed = provider or base_url.startswith("https://")
            is_ordinary = all(self.settings.get(name) in (None, "default", "auto") for name in _OTHER_RATES)
            price = ListPrice(provider, base_url, self.name) if may_be_listed and is_ordinary else None
            self._price = base_url, price
        return self._price[1]

    def _current_base_url(self) -> str | None:
        return self._base_url or self.provider.named_url() or self.provider.home()

    def _is_own(self, base_url: str) -> bool:
        return self._is_vouched_for or self.provider.owns(base_url)

    def _access(self, base_url: str | None) -> Access:
        provider = self.provider
        if base_url is None:
            variable = "AWS_REGION" if provider.price_list == "aws" else provider.url_variable
            either = f"Set {variable}, or pass" if variable else "Pass"
            raise errors.Misconfigured(f"{self.model} has no address. {either} Judge(..., base_url=...).")
        try:
            url = provider.fill(provider.url(base_url), self.name)
        except ValueError as error:
            raise errors.Misconfigured(str(error)) from None
        is_own, advice = self._is_own(base_url), ""
        login = self._api_key if callable(self._api_key) else None
        headers = {} if login else self._key_header(is_own)
        if not (login or headers):
            if self._api_key is not None and not is_own:
                raise self._no_key("api_key= is empty, or was not sent to this worker. Use credential=.")
            if not is_own:
                advice = "No key was sent, since a provider's goes only to its own address. Use credential=."
            elif not self._has_key_in_headers():
                login = self._cloud_login(url)
        if is_own:
            named = {name: os.environ.get(variable) for name, variable in provider.header_variables.items()}
            headers |= {name: value for name, value in named.items() if value}
        headers |= {name: self._header(name, value) for name, value in self._headers.items()}
        if not all(map(is_header_value, headers.values())):
            raise errors.BadKey(f"A key for {self.model} holds a line break or a character outside ASCII.")
        return Access(url, is_own, headers, login, advice)

    def _key_header(self, is_own: bool) -> dict[str, str]:
        provider, token = self.provider, ""
        if self._credential:
            if not (key := _first_set((_variable(self._credential),))):
                raise self._no_key(f"Set {_variable(self._credential)} where the evaluation runs.")
        elif not (key := str(self._api_key or "").strip()) and is_own:
            key, token = _first_set(provider.key_variables), _first_set(provider.token_variables)
        if key and provider.key_header:
            return {provider.key_header: key}
        return {"Authorization": f"Bearer {key or token}"} if key or token else {}

    def _has_key_in_headers(self) -> bool:
        return any(name.lower() in ("authorization", self.provider.key_header) for name in self._headers)

    def _cloud_login(self, url: str) -> Callable[[], Any] | None:
        advice = "".join(
            f"Set {name} where the evaluation runs. " for name in self.provider.key_variables[-1:]
        )
        try:
            login = self.provider.login(url)
        except (ImportError, ValueError) as error:
            raise self._no_key(f"{advice}It cannot sign in without one: {error}") from None
        if login is None and self.provider.needs_key:
            raise self._no_key(advice.strip())
        return login

    def _header(self, name: str, value: str | None) -> str:
        if value is None and not (value := _first_set((_variable(name),))):
            raise self._no_key(f"headers= is not sent to workers, so set {_variable(name)} there.")
        return value

    def _no_key(self, advice: str) -> errors.BadKey:
        return errors.BadKey(f"There is no key for {self.model}. {advice}")


def _variable(credential: str) -> str:
    return f"EVALMESH_CREDENTIAL_{credential.upper().replace('-', '_')}"


def _first_set(variables: tuple[str, ...]) -> str:
    return next(filter(None, map(os.environ.get, variables)), "").strip()
