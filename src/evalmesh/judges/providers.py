"""Where each provider is, how it is spoken to, and which variables hold its address and key."""

import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from evalmesh.core.secrets import hide_secrets
from evalmesh.judges import logins, wire
from evalmesh.judges.errors import Misconfigured


class Provider(msgspec.Struct, frozen=True):
    base_url: str | None = None
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()
    own_urls: str = ""
    """A pattern for the scheme and host of the provider's other addresses."""
    price_list: str | None = None
    """What genai-prices calls the provider."""
    needs_key: bool = True
    key_header: str | None = None
    """Where a key goes, unless it is a bearer token. Those in `token_variables` always are."""
    token_variables: tuple[str, ...] = ()
    header_variables: dict[str, str] = {}
    api: wire.Wire = wire.ChatCompletions()
    bare_host_path: str = ""
    """Where the API is, under an address that has no path."""
    max_tokens_field: str = "max_tokens"
    sampling_field: str | None = None
    """The object that holds the temperature and the token limit, if the request itself does not."""
    max_concurrency: int | None = None
    caches_if_asked: str = ""
    """A pattern for the models whose prompt cache needs a mark at the end of a prefix."""

    def settings(
        self, temperature: float | None, max_tokens: int | None, extra_body: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the fields that the user's options add to each request."""
        given = {"temperature": temperature, self.max_tokens_field: max_tokens}
        sampling = {name: value for name, value in given.items() if value is not None}
        if sampling and self.sampling_field:
            return extra_body | {self.sampling_field: {**extra_body.get(self.sampling_field, {}), **sampling}}
        return extra_body | sampling

    def max_tokens(self, settings: dict[str, Any]) -> int | None:
        """Return the most that a reply may use, if a request with these settings says."""
        sampling = settings.get(self.sampling_field, {}) if self.sampling_field else settings
        limit = sampling.get(self.max_tokens_field, self.api.default_max_tokens)
        return limit if isinstance(limit, int) and limit > 0 else None

    def home(self) -> str | None:
        return self.base_url

    def named_url(self) -> str | None:
        """Return the address in the provider's own variable."""
        return os.environ.get(self.url_variable) or None

    def owns(self, base_url: str) -> bool:
        """Return whether the provider's key and prices apply at this address."""
        parts, named = urlsplit(base_url.strip()), self.named_url()
        return bool(
            re.fullmatch(self.own_urls, f"{parts.scheme}://{parts.hostname}")
            or parts[:2] == urlsplit(self.home() or "")[:2]
            or (named and self.url(named) == self.url(base_url))  # A gateway's other paths may lead anywhere.
        )

    def url(self, base_url: str) -> str:
        """Return where requests go, but for the blanks that `fill` fills."""
        try:
            parts = urlsplit(base_url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ValueError("A judge's base URL must look like https://host/v1 or http://host:8000/v1.")
        if "@" in parts.netloc or hide_secrets(base_url) != base_url:
            raise ValueError("A judge's base URL must not hold a secret. Use api_key= or credential=.")
        path = self._api_root(parts.path.rstrip("/").removesuffix(self.api.path), parts.query)
        return parts._replace(path=path + self.api.path, fragment="").geturl()

    def _api_root(self, path: str, query: str) -> str:
        return path.removesuffix("/v1") if self.api.path.startswith("/v1/") else path or self.bare_host_path

    def fill(self, url: str, name: str) -> str:
        return url.replace("{model}", quote(name, safe=""))

    def login(self, url: str) -> Callable[[], Any] | None:
        """Return the source of credentials for when there is no key."""
        return None


class Ollama(Provider, frozen=True):
    def named_url(self) -> str | None:
        host = os.environ.get(self.url_variable, "").strip()
        if not host or "://" in host:
            return host or None
        # As Ollama reads it. Its server takes the same variable, so 0.0.0.0 is usual.
        host, slash, path = re.sub(r"^(0\.0\.0\.0|(?=:))", "127.0.0.1", host).partition("/")
        return f"http://{host}{'' if re.search(':[0-9]+$', host) else ':11434'}{slash}{path}"

    def _api_root(self, path: str, query: str) -> str:
        return path.removesuffix("/v1").removesuffix("/api")


class Azure(Provider, frozen=True):
    def _api_root(self, path: str, query: str) -> str:
        if path.endswith("/v1") or "api-version=" in query:  # The latter is the older, dated API.
            return path
        return path.removesuffix("/openai") + "/openai/v1"

    def login(self, url: str) -> Callable[[], Any]:
        return logins.entra_login()


class Bedrock(Provider, frozen=True):
    def home(self) -> str | None:
        return (region := _aws_region()) and f"https://bedrock-runtime.{region}.amazonaws.com"

    def login(self, url: str) -> Callable[[], Any]:
        in_url = re.match(self.own_urls, url)
        if not (region := in_url["region"] if in_url else _aws_region()):
            raise Misconfigured("Bedrock needs a region. Set AWS_REGION.")
        return logins.AwsLogin(region)


def _aws_region() -> str | None:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or None


class Vertex(Provider, frozen=True):
    def home(self) -> str:
        location = _google_location()
        if location in ("us", "eu"):
            return f"https://aiplatform.{location}.rep.googleapis.com"
        return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"

    def _api_root(self, path: str, query: str) -> str:
        return path.removesuffix("/v1") + "/v1/projects/{project}/locations/" + _google_location()

    def fill(self, url: str, name: str) -> str:
        if not (project := os.environ.get("GOOGLE_CLOUD_PROJECT")):
            raise Misconfigured("Vertex AI needs a project. Set GOOGLE_CLOUD_PROJECT.")
        return url.replace("{project}", project).replace("{model}", quote(name, safe="@"))

    def login(self, url: str) -> Callable[[], Any]:
        return logins.GoogleLogin()


def _google_location() -> str:
    return os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"


PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        own_urls=r"https://\w+\.api\.openai\.com",
        price_list="openai",
        header_variables={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
        max_tokens_field="max_completion_tokens",
        caches_if_asked=r"gpt-(5\.[6-9]|[6-9])",
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        price_list="anthropic",
        key_header="x-api-key",
        token_variables=("ANTHROPIC_AUTH_TOKEN",),
        api=wire.Messages(),
        caches_if_asked="claude",
    ),
    "azure": Azure(
        None,
        "AZURE_OPENAI_ENDPOINT",
        ("AZURE_OPENAI_API_KEY",),
        own_urls=r"https://[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com",
        price_list="azure",
        key_header="api-key",
        token_variables=("AZURE_OPENAI_AD_TOKEN",),
        max_tokens_field="max_completion_tokens",
    ),
    "bedrock": Bedrock(
        None,
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        own_urls=r"https://(vpce-[\w-]+\.)?bedrock-runtime(-fips)?\.(?P<region>[\w-]+-\d+)(\.vpce)?\.amazonaws\.com",
        price_list="aws",
        api=wire.Converse(),
        max_tokens_field="maxTokens",
        sampling_field="inferenceConfig",
        caches_if_asked=r"anthropic\.claude",
    ),
    "vertex": Vertex(
        None,
        "GOOGLE_VERTEX_BASE_URL",
        own_urls=r"https://([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
        price_list="google",
        api=wire.VertexChatCompletions(),
        caches_if_asked="claude",
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GOOGLE_GEMINI_BASE_URL",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        price_list="google",
        bare_host_path="/v1beta/openai",
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        ("OPENROUTER_API_KEY",),
        price_list="openrouter",
        api=wire.OpenRouterChatCompletions(),
    ),
    "groq": Provider(
        "https://api.groq.com",
        "GROQ_BASE_URL",
        ("GROQ_API_KEY",),
        price_list="groq",
        bare_host_path="/openai/v1",
    ),
    "mistral": Provider(
        "https://api.mistral.ai/v1", "MISTRAL_BASE_URL", ("MISTRAL_API_KEY",), price_list="mistral"
    ),
    "deepseek": Provider(
        "https://api.deepseek.com",
        "DEEPSEEK_BASE_URL",
        ("DEEPSEEK_API_KEY",),
        price_list="deepseek",
        api=wire.JsonModeChatCompletions(),
    ),
    "xai": Provider("https://api.x.ai/v1", "XAI_BASE_URL", ("XAI_API_KEY",), price_list="x-ai"),
    # Ollama answers a few requests at a time, and the rest would time out in its queue.
    "ollama": Ollama(
        "http://localhost:11434",
        "OLLAMA_HOST",
        ("OLLAMA_API_KEY",),
        own_urls=r"https://ollama\.com",
        needs_key=False,
        api=wire.OllamaChat(),
        max_tokens_field="num_predict",
        sampling_field="options",
        max_concurrency=4,
    ),
    "vllm": Provider(
        "http://localhost:8000",
        "VLLM_BASE_URL",
        ("VLLM_API_KEY",),
        own_urls=".*",  # It has no address but the one that its user gives.
        needs_key=False,
        bare_host_path="/v1",
    ),
    "compatible": Provider(needs_key=False),
}

# Other hosts put these words in their own names for models, as in "deepseek/deepseek-chat".
_MAKERS = ("groq", "mistral", "deepseek", "xai")


def find_provider(model: str, base_url: str | None) -> tuple[Provider, str]:
    """Split "provider/name" into the provider and the name that it knows the model by."""
    model = model.strip()
    prefix, slash, name = model.partition("/")
    if prefix and not slash:
        guess = {"claude": "anthropic", "gemini": "gemini"}.get(prefix.partition("-")[0], "openai")
        prefix, name = "openai" if base_url and guess == "gemini" else guess, model
    prefix = prefix.lower()
    is_elsewhere = base_url and prefix in _MAKERS and not PROVIDERS[prefix].owns(base_url)
    if name and base_url and (prefix not in PROVIDERS or is_elsewhere):
        return PROVIDERS["compatible"], model
    if not name or prefix not in PROVIDERS:
        raise ValueError(
            f"{model!r} is not a model. Write provider/name, as in 'openai/gpt-6-luna', where the provider "
            f"is one of {', '.join(PROVIDERS)}; or pass Judge(name, base_url=...) for another server."
        )
    provider = PROVIDERS[prefix]
    if prefix == "openai" and name.startswith("gpt-oss"):  # Only others serve these, under the whole name.
        return provider, model
    if prefix in ("openai", "azure") and name.startswith("responses/"):
        changes = {"api": wire.Responses(), "max_tokens_field": "max_output_tokens", "caches_if_asked": ""}
        return msgspec.structs.replace(provider, **changes), name.removeprefix("responses/")
    if prefix == "vertex" and name.startswith("claude"):
        return msgspec.structs.replace(provider, api=wire.VertexMessages()), name
    return provider, name
