"""The requests and replies of each provider's API."""

from typing import Any, Literal, TypeVar

import msgspec

from evalmesh.core.plain import decode, encode
from evalmesh.core.usage import Usage
from evalmesh.judges.material import Prompt

T = TypeVar("T")

Body = dict[str, Any]
Ending = Literal["complete", "cut_off", "refused", "invalid"]

_ENDINGS: dict[str, Ending] = {
    "length": "cut_off",
    "max_tokens": "cut_off",
    "max_output_tokens": "cut_off",
    "model_length": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "refusal": "refused",
    "content_filter": "refused",
    "content_filtered": "refused",
    "guardrail_intervened": "refused",
    "schema_enforcement_failed": "invalid",
    "malformed_model_output": "invalid",
}


class Reply(msgspec.Struct, gc=False):
    """What a model said, and how it came to stop. An "invalid" reply is asked for again.

    A function that serves as a judge may return one:

        Reply('{"verdict": "yes"}', Usage(input_tokens=310, output_tokens=8))
    """

    text: str
    usage: Usage | None = None
    ending: Ending = "complete"
    written_tokens: int = 0
    """The input that went into the provider's prompt cache, which may cost more than the rest."""
    model: str | None = None
    """The model that the provider says it used."""


class Wire:
    path: str
    headers: tuple[tuple[str, str], ...] = ()
    more_room = "Raise Judge(max_tokens=...)."
    default_max_tokens: int | None = None

    def request(self, name: str, prompt: Prompt) -> Body:
        raise NotImplementedError

    def reply(self, body: bytes) -> Reply:
        """Raise `ValueError` if the body is something else."""
        raise NotImplementedError


def _read(body: bytes, shape: type[T]) -> T:
    # Decoding straight into the shape would refuse a reply that ends in half an emoji.
    return msgspec.convert(decode(body), shape)


def _ending(reason: str | None) -> Ending:
    return _ENDINGS.get((reason or "").partition(":")[0], "complete")  # Gemini adds a cause to the word.


def _marked(prompt: Prompt, mark: Body) -> str | list[Body]:
    """Return the user's message, with the mark where the prefix to be cached ends."""
    if not prompt.shared:
        return prompt.user
    prefix, rest = prompt.user[: prompt.shared], prompt.user[prompt.shared :]
    return [{"type": "text", "text": prefix, **mark}, {"type": "text", "text": rest}]


class _Block(msgspec.Struct, gc=False):
    type: str = "text"
    text: str = ""
    refusal: str = ""


class _Said(msgspec.Struct, gc=False):
    content: str | list[_Block] | None = None
    refusal: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(block.text for block in self.content if block.type in ("text", "output_text"))
        return self.content or ""


class _CacheUse(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Choice(msgspec.Struct, gc=False):
    message: _Said = msgspec.field(default_factory=_Said)
    finish_reason: str | None = None
    error: Any = None


class _ChatUsage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _CacheUse | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek's.
    cost: Any = None
    is_byok: bool | None = None


class _Completion(msgspec.Struct, gc=False):
    choices: list[_Choice]
    usage: _ChatUsage | None = None
    model: str | None = None


class ChatCompletions(Wire):
    path = "/chat/completions"

    def request(self, name: str, prompt: Prompt) -> Body:
        user = _marked(prompt, {"prompt_cache_breakpoint": {"mode": "explicit"}})
        messages = [{"role": "system", "content": prompt.system}, {"role": "user", "content": user}]
        body: Body = {"model": name, "messages": messages}
        if prompt.schema is not None:
            named = {"name": "verdict", "strict": True, "schema": prompt.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        return body

    def reply(self, body: bytes) -> Reply:
        completion = _read(body, _Completion)
        choice, used = next(iter(completion.choices), None), completion.usage or _ChatUsage()
        if (
            choice is None
            or choice.error
            or choice.finish_reason in ("error", "insufficient_system_resource")
        ):
            raise ValueError("no completion")
        read, cache = used.prompt_tokens or 0, used.prompt_tokens_details or _CacheUse()
        # Gemini and xAI count their thinking only in the total.
        said = max(used.completion_tokens or 0, (used.total_tokens or 0) - read)
        return Reply(
            choice.message.refusal or choice.message.text,
            Usage(read, said, cache.cached_tokens or used.prompt_cache_hit_tokens or 0, self._billed(used)),
            "refused" if choice.message.refusal else _ending(choice.finish_reason),
            cache.cache_write_tokens or 0,
            completion.model,
        )

    def _billed(self, used: _ChatUsage) -> float | None:
        return None


class JsonModeChatCompletions(ChatCompletions):
    """For a provider that can hold a model to JSON, but not to a schema."""

    def request(self, name: str, prompt: Prompt) -> Body:
        body = super().request(name, prompt)
        return body | {"response_format": {"type": "json_object"}} if prompt.schema else body


class VertexChatCompletions(ChatCompletions):
    path = "/endpoints/openapi/chat/completions"

    def request(self, name: str, prompt: Prompt) -> Body:
        return super().request(name if "/" in name else f"google/{name}", prompt)


class OpenRouterChatCompletions(ChatCompletions):
    def request(self, name: str, prompt: Prompt) -> Body:
        # Left on, this drops the middle of a text that is too long for a small model.
        return super().request(name, prompt) | {"plugins": [{"id": "context-compression", "enabled": False}]}

    def _billed(self, used: _ChatUsage) -> float | None:
        # With the user's own key for the model's provider, the cost is only OpenRouter's fee.
        return float(used.cost) if isinstance(used.cost, int | float) and not used.is_byok else None


class _ResponseUsage(msgspec.Struct, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: _CacheUse | None = None


class _Response(msgspec.Struct, gc=False):
    output: list[_Said]
    status: Literal["completed", "incomplete"]
    incomplete_details: dict[str, Any] | None = None
    usage: _ResponseUsage | None = None
    model: str | None = None


class Responses(Wire):
    """OpenAI's newer API, the only one that some of its models have."""

    path = "/responses"

    def request(self, name: str, prompt: Prompt) -> Body:
        body: Body = {"model": name, "input": prompt.messages, "store": False}
        held = {"type": "json_schema", "name": "verdict", "strict": True, "schema": prompt.schema}
        return body | {"text": {"format": held}} if prompt.schema else body

    def reply(self, body: bytes) -> Reply:
        response = _read(body, _Response)
        used = response.usage or _ResponseUsage()
        cache = used.input_tokens_details or _CacheUse()
        blocks = [
            block for each in response.output if isinstance(each.content, list) for block in each.content
        ]
        refusal = "".join(block.refusal for block in blocks)
        reason = (response.incomplete_details or {}).get("reason")
        ending = _ENDINGS.get(str(reason), "complete" if response.status == "completed" else "cut_off")
        return Reply(
            refusal or _Said(blocks).text,
            Usage(used.input_tokens, used.output_tokens, cache.cached_tokens or 0),
            "refused" if refusal else ending,
            cache.cache_write_tokens or 0,
            response.model,
        )


class _OllamaReply(msgspec.Struct, gc=False):
    message: _Said
    done_reason: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0


class OllamaChat(Wire):
    """Ollama's own API. Its OpenAI-style one cuts a long prompt short, and cannot be told not to."""

    path = "/api/chat"
    more_room = 'Widen its window, as in extra_body={"options": {"num_ctx": 32768}}, or raise any max_tokens.'

    def request(self, name: str, prompt: Prompt) -> Body:
        body = {"model": name, "messages": prompt.messages, "stream": False, "truncate": False}
        return body | {"format": prompt.schema} if prompt.schema else body

    def reply(self, body: bytes) -> Reply:
        said = _read(body, _OllamaReply)
        usage = Usage(said.prompt_eval_count, said.eval_count)
        return Reply(said.message.text, usage, _ending(said.done_reason))


class _MessageUsage(msgspec.Struct, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None


class _Message(msgspec.Struct, gc=False):
    content: list[_Block]
    stop_reason: str | None = None
    stop_details: dict[str, Any] | None = None
    usage: _MessageUsage | None = None


class Messages(Wire):
    path = "/v1/messages"
    headers = (("anthropic-version", "2023-06-01"),)
    default_max_tokens = 16_000  # This API requires a limit, and the model's thinking counts toward it.

    def request(self, name: str, prompt: Prompt) -> Body:
        user = {"role": "user", "content": _marked(prompt, {"cache_control": {"type": "ephemeral"}})}
        body: Body = {"model": name, "system": prompt.system, "messages": [user]}
        body["max_tokens"] = self.default_max_tokens
        if prompt.schema is not None:
            body["output_config"] = {"format": {"type": "json_schema", "schema": prompt.schema}}
        return body

    def reply(self, body: bytes) -> Reply:
        message = _read(body, _Message)
        used, text = message.usage or _MessageUsage(), _Said(message.content).text
        cached, written = used.cache_read_input_tokens or 0, used.cache_creation_input_tokens or 0
        if message.stop_reason == "refusal" and (why := message.stop_details):
            text = ": ".join(
                str(each) for each in (why.get("category"), why.get("explanation"), text) if each
            )
        usage = Usage(used.input_tokens + cached + written, used.output_tokens, cached)
        return Reply(text, usage, _ending(message.stop_reason), written)


class VertexMessages(Messages):
    path = "/publishers/anthropic/models/{model}:rawPredict"

    def request(self, name: str, prompt: Prompt) -> Body:
        body = super().request(name, prompt)
        del body["model"]
        return body | {"anthropic_version": "vertex-2023-10-16"}


class _ConverseUsage(msgspec.Struct, gc=False, rename="camel"):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_write_input_tokens: int = 0


class _ConverseReply(msgspec.Struct, gc=False, rename="camel"):
    output: dict[str, _Said]
    stop_reason: str
    usage: _ConverseUsage | None = None


class Converse(Wire):
    """Bedrock's one API for all its models."""

    path = "/model/{model}/converse"

    def request(self, name: str, prompt: Prompt) -> Body:
        content: list[Body] = [{"text": prompt.user[prompt.shared :]}]
        if prompt.shared:
            content = [{"text": prompt.user[: prompt.shared]}, {"cachePoint": {"type": "default"}}, *content]
        body: Body = {"system": [{"text": prompt.system}], "messages": [{"role": "user", "content": content}]}
        if prompt.schema is not None:
            named = {"jsonSchema": {"name": "verdict", "schema": encode(prompt.schema).decode()}}
            body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": named}}
        return body

    def reply(self, body: bytes) -> Reply:
        said = _read(body, _ConverseReply)
        used = said.usage or _ConverseUsage()
        cached, written = used.cache_read_input_tokens, used.cache_write_input_tokens
        usage = Usage(used.input_tokens + cached + written, used.output_tokens, cached)
        return Reply(said.output.get("message", _Said()).text, usage, _ending(said.stop_reason), written)
