"""Tell from an endpoint's complaint whose fault it is: the record's, the endpoint's or the setup's."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from evalmesh.core.http_errors import retry_after_in
from evalmesh.core.plain import decode
from evalmesh.judges import errors
from evalmesh.resilience.retry import MAX_RETRY_AFTER


def _any(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


# Providers disagree on statuses: Gemini answers 400 to a bad key, OpenAI 429 and Anthropic 400 to no credit.
# Each pattern has the codes of their structured errors first, and then words, for those that have no code.
_BAD_KEY = _any(
    "invalid_api_key", "API_KEY_INVALID", "(valid|incorrect) api key", "api key (not valid|expired)"
)
_NO_CREDIT = _any(
    "insufficient_quota",
    "billing_(error|hard_limit|required|unavailable)",
    "budget_exceeded",
    "spend_limit_reached",
    "organization_on_hold",
    "credit balance is too low",
    "specified [a-z ]{0,20}usage limits",
    "(key|budget) limit exceeded",
    "used all available credits",
)
_DAILY_QUOTA = _any("PerDayPerProject", "free-models-per-day", "too many tokens per day")
_UNUSABLE = _any(
    "inference_geo_required",
    "cmek_key_disabled",
    "location is not supported",
    "developer instruction is not enabled",
    "system role not supported",
    "support system messages",
)
_NO_MODEL = _any(
    "model_(not_found|decommissioned)",
    "(not a valid|invalid|unknown) model",
    "model (not exist|identifier is invalid)",
    "on-demand throughput isn",
)
_RESPONSES_ONLY = _any("only supported in v1/responses")
_FILTERED = _any(
    "content_(filter|policy)",
    "SAFETY_CHECK_TYPE",
    "content (management policy|violates|exists risk)",
    "flagged",
    "moderation",
    "request blocked",
)
_TOO_LONG = _any(
    "context.(length|size|window|limit)",
    "too long",
    "request too large",
    "maximum model length",
    "input token count",
)
_SCHEMA = _any(
    "response.format", "json.schema", "output.?(config|format)", "structured.output", "text.format"
)
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')  # Gemini's, in place of a header.


def classify(
    who: str, status: int, headers: Mapping[str, str], body: str, settings: Collection[str] = ()
) -> errors.JudgeError:
    """Return the error for an answer that is no completion. `settings` are the fields that the user set."""
    complaint = _complaint(body)
    said = " ".join((_message(complaint) or body).split())[:300] or "(no text)"
    clues = " ".join([*_codes(complaint), said])
    if status == 200 and isinstance(code := complaint.get("code"), int):
        status = code  # OpenRouter has sent its headers by the time that a provider fails.
    should_retry = headers.get("x-should-retry")
    wait = _retry_after(headers, body)

    def error(kind: type[errors.JudgeError], what: str) -> errors.JudgeError:
        found = kind(f"{who} {what} (HTTP {status}): {said}", body, wait)
        if isinstance(found, errors.Unavailable) and should_retry == "false":
            found.may_retry = found.outage = False
        return found

    if status < 300:
        return error(errors.ReplyLost, "sent something other than a model's reply")
    if status < 400:
        return error(
            errors.Misconfigured, "redirects, which is not followed. Set base_url to its new address"
        )
    if status in (408, 504, 524):  # A gateway gave up waiting for the model.
        return error(errors.ReplyLost, "is failing")
    if status >= 500 or status in (409, 424):
        return error(errors.Unavailable, "is failing")
    # OpenRouter: the requests under way have reserved the credit.
    if status == 402 and wait is not None and wait <= MAX_RETRY_AFTER:
        return error(errors.Throttled, "keeps refusing requests as too many for its credit")
    if status == 402 or _NO_CREDIT.search(clues):
        return error(errors.NoCredit, "has no credit left")
    if status == 401 or (status == 400 and _BAD_KEY.search(clues)):
        return error(errors.BadKey, "does not accept the key")
    if complaint.get("code") == "json_validate_failed":  # Groq checks the model's reply, and did not like it.
        return error(errors.UnreadableVerdict, "could not keep to the schema")
    if status == 413 or _TOO_LONG.search(clues):
        return error(errors.Rejected, "finds the text too long")
    if status == 429:
        if _DAILY_QUOTA.search(body):
            return error(errors.NoCredit, "has no quota left today")
        if wait is not None and wait > MAX_RETRY_AFTER:
            return error(errors.NoCredit, f"has no quota left for the next {wait:,.0f} s")
        return error(errors.Throttled, "keeps refusing requests as too many")
    if _RESPONSES_ONLY.search(clues):
        return error(errors.UnknownModel, "has only the Responses API. Name it as openai/responses/NAME")
    if status == 404 or _NO_MODEL.search(clues):
        return error(errors.UnknownModel, "was not found. Check the model's name and the base URL")
    if _FILTERED.search(clues):
        return error(errors.Refused, "refused to read the text")
    if status == 403 and complaint:  # A bare page comes from a firewall, which may dislike only this text.
        return error(errors.BadKey, "does not allow this key")
    if _UNUSABLE.search(clues):
        return error(errors.Misconfigured, "cannot serve as a judge")
    if _SCHEMA.search(clues):
        return error(errors.SchemaRejected, "rejected the request")
    if status in (405, 407) or any(name in clues for name in settings):
        return error(errors.Misconfigured, "does not accept these settings")
    if should_retry == "true":
        return error(errors.Unavailable, "is failing")
    return error(errors.Rejected, "rejected the request")


def _complaint(body: str) -> dict[str, Any]:
    try:
        found = decode(body)
    except (ValueError, RecursionError):
        return {}
    if isinstance(found, list) and found:  # Gemini.
        found = found[0]
    match found:
        case {"error": dict() as error} | {"choices": [{"error": dict() as error}, *_]}:
            return error
        case {"error": str() as message}:
            return {"message": message, **found}
    return found if isinstance(found, dict) else {"message": found}


def _codes(complaint: dict[str, Any]) -> list[str]:
    """Anthropic keeps a code in `details`, and Google a list of reasons."""
    details = complaint.get("details")
    holders = [complaint, *(details if isinstance(details, list) else [details])]
    names = ("code", "type", "param", "error_code", "reason")
    return [str(each[name]) for each in holders if isinstance(each, dict) for name in names if name in each]


def _message(complaint: dict[str, Any]) -> str:
    """OpenRouter says only "Provider returned error", and keeps that provider's words apart."""
    metadata = complaint.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    return ": ".join(
        str(part) for part in (complaint.get("message") or complaint.get("Message"), raw) if part
    )


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    if (wait := retry_after_in(headers)) is None and (in_body := _RETRY_DELAY.search(body)):
        return float(in_body[1])
    return wait
