"""What each fault of an endpoint becomes."""

import asyncio
import email.utils
import json
import time
from dataclasses import dataclass

import pytest
from aiohttp import web
from botocore.exceptions import ClientError

from evalmesh import BatchStopped, Usage, async_evaluator, blocking_evaluator, resilient_evaluator
from evalmesh.evaluators import Coherence
from evalmesh.judges import Judge, pacing
from evalmesh.judges.failures import classify
from evalmesh.judges.transport import MAX_REPLY_BYTES, Address
from evalmesh.runtime.timers import clock
from evalmesh.testing import FakeJudge
from tests.judges.endpoint import KEY, failure, page
from tests.services import free_port


def rows(count):
    return [{"response": f"row {number}."} for number in range(1, count + 1)]


def outcomes(judge, count, factory=async_evaluator):
    with factory(Coherence(judge)) as evaluator:
        return [batch.results[0] for batch in evaluator.run_many(rows(count))]


def outcome(judge):
    return blocking_evaluator(Coherence(judge)).run(rows(1)[0]).batch.results[0]


def test_an_unreadable_verdict_is_an_error_that_keeps_the_reply(serve, model, make_evaluator):
    endpoint = serve(lambda request: "Let me get back to you." if "row 3" in request.text else None)
    *good, bad = outcomes(endpoint.judge(model), 3, make_evaluator)
    assert [each.status for each in (*good, bad)] == ["passed", "passed", "error"]
    assert (bad.error.kind, bad.error.final, bad.value.score) == ("unreadable_verdict", False, None)
    assert bad.error.details == {"reply": "Let me get back to you."}
    assert len(endpoint.requests) == 5
    assert (good[0].usage, bad.usage) == (Usage(100, 10), Usage(300, 30))


def test_a_second_ask_says_what_was_wrong(serve):
    endpoint = serve(lambda request: {"verdict": "perhaps"} if request.attempt == 1 else {"verdict": "no"})
    result = outcome(endpoint.judge())
    assert (result.status, result.usage) == ("failed", Usage(200, 20))
    assert 'exactly one of "yes", "no"' in endpoint.requests[1].text


@pytest.mark.parametrize(
    "reply",
    [
        '{"reasoning": "Fine \ud83d", "verdict": "yes"}',
        r'{"reasoning": "Fine \ud83d", "verdict": "yes"}',
        r'Here: {"reasoning": "Fine \ud83d", "verdict": "yes"}',
    ],
    ids=["in the body", "in the verdict", "among prose"],
)
def test_half_an_emoji_in_the_reason_loses_nothing(serve, model, reply):
    endpoint = serve(lambda request: reply)
    for judge in endpoint.judge(model), Judge(lambda messages: reply):
        result = outcome(judge)
        assert result.status == "passed" and result.value.reasoning.encode().startswith(rb"Fine \ud83d")
    assert len(endpoint.requests) == 1


def test_an_outage_is_told_from_a_text_that_the_endpoint_fails_on(serve):
    endpoint = serve(lambda request: failure(500) if "row 1." in request.text else None)
    judge = endpoint.judge(max_retries=100)
    bad, *good = outcomes(judge, 5)
    assert (bad.error.kind, bad.error.outage) == ("judge_unavailable", False)
    assert {each.status for each in good} == {"passed"}
    endpoint.script = lambda request: failure(503)
    assert {each.error.outage for each in outcomes(endpoint.judge(), 5)} == {True}


def test_in_an_outage_retries_share_one_probe(serve):
    endpoint = serve(lambda request: failure(503))
    assert {each.error.kind for each in outcomes(endpoint.judge(), 100)} == {"judge_unavailable"}
    assert len(endpoint.requests) < 200  # Not the 600 of five retries each.
    endpoint.script = None
    assert outcome(endpoint.judge()).status == "passed"


def test_throttling_is_not_failure(serve):
    def script(request):
        if request.attempt == 1 and any(f"row {number}." in request.text for number in range(4, 21, 4)):
            return failure(429, retry_after=1)

    endpoint = serve(script)
    assert [each.status for each in outcomes(endpoint.judge(max_retries=0), 20)] == ["passed"] * 20
    first, second = (request.time for request in endpoint.requests if "row 4." in request.text)
    assert second - first >= 1


@pytest.mark.parametrize("status", [200, 403, 502])
def test_one_bad_reply_loses_one_row(serve, status):
    endpoint = serve(lambda request: page(status) if "row 4" in request.text else None)
    results = outcomes(endpoint.judge(), 5)
    assert [each.status for each in results] == ["passed"] * 3 + ["error", "passed"]
    assert "Down for maintenance" in results[3].error.message


def test_nothing_is_sent_that_the_user_did_not_set(serve):
    endpoint = serve(
        lambda r: failure(400, "Unsupported: 'temperature'.") if "temperature" in r.body else None
    )
    assert outcome(endpoint.judge()).status == "passed"
    assert set(endpoint.requests[0].body) == {"model", "messages", "response_format"}
    error = outcome(endpoint.judge(temperature=0)).error
    assert (error.kind, error.fatal) == ("judge_misconfigured", True)
    assert outcome(endpoint.judge()).status == "passed"


@dataclass
class Basket:
    fruit: str
    count: int


class PlainBasket:
    def __init__(self):
        self.fruit, self.count = "pear", 3


@pytest.mark.parametrize("output", [{"fruit": "pear", "count": 3}, Basket("pear", 3), PlainBasket()])
def test_structured_output_reaches_the_judge_whole(serve, output):
    endpoint = serve()
    Coherence(endpoint.judge()).score(output)
    assert '{"fruit":"pear","count":3}' in endpoint.requests[0].text


def test_a_passing_failure_is_retried_and_a_lasting_one_is_final(serve, model):
    endpoint = serve(
        lambda request: failure(529 if request.is_anthropic else 500) if request.attempt < 4 else None
    )
    assert outcome(endpoint.judge(model)).status == "passed"
    endpoint = serve(lambda request: failure(503, "Overloaded."))
    evaluator = resilient_evaluator(Coherence(endpoint.judge(model, max_retries=2)))
    (result,) = evaluator.run(rows(1)[0]).batch.results
    assert (result.error.kind, result.error.final, result.error.fatal) == ("judge_unavailable", True, False)
    assert len(endpoint.requests) == 3  # The resilience layer adds none.


def test_an_endpoint_that_is_silent_or_absent_is_named(serve):
    endpoint = serve(lambda request: asyncio.sleep(60))
    assert "within 0.05 s" in outcome(endpoint.judge(timeout_seconds=0.05, max_retries=1)).error.message
    url = f"http://127.0.0.1:{free_port()}/v1"
    assert f"{url}/chat/completions cannot be reached" in outcome(endpoint.judge(base_url=url)).error.message


@pytest.mark.parametrize(("status", "unanswered"), [(503, 0), (504, 1), (200, 1)])
def test_a_request_that_may_be_charged_for_is_counted_though_a_retry_succeeds(serve, status, unanswered):
    endpoint = serve(lambda request: web.Response(status=status) if request.attempt == 1 else None)
    usage = outcome(endpoint.judge(price=(1, 1))).usage
    assert (usage.unreported, usage.cost) == (unanswered, pytest.approx(usage.total_tokens / 1e6))


def test_a_timeout_may_be_charged_for_and_a_refused_connection_cannot(serve):
    endpoint = serve(lambda request: asyncio.sleep(60))
    assert outcome(endpoint.judge(timeout_seconds=0.05, max_retries=0)).usage.unreported == 1
    assert outcome(endpoint.judge(base_url=f"http://127.0.0.1:{free_port()}/v1", max_retries=0)).usage is None


@pytest.mark.parametrize("model", ["openai/m", "openai/responses/m", "anthropic/m", "bedrock/m", "ollama/m"])
def test_a_judge_knows_the_bound_on_its_replies(model):
    assert Judge(model, max_tokens=300).max_tokens == 300
    assert Judge(model).max_tokens == (16_000 if "anthropic" in model else None)


def test_a_long_error_page_is_quoted_briefly(serve):
    endpoint = serve(lambda request: web.Response(status=500, text="a" * 1_000_000 + " ****"))
    error = outcome(endpoint.judge(max_retries=0)).error
    assert len(error.message) < 500 and len(error.details["reply"]) <= 20_000


def test_a_reply_that_breaks_off_is_asked_for_again(serve):
    def script(request):
        if request.attempt == 1:
            response = web.Response(body=b'{"choi', headers={"Content-Length": "500"})
            response.force_close()
            return response

    assert outcome(serve(script).judge()).status == "passed"


@pytest.mark.parametrize("compressed", [False, True])
def test_a_huge_reply_is_refused(serve, compressed):
    def script(request):
        response = request.reply("x" * MAX_REPLY_BYTES)
        if compressed:
            response.enable_compression(web.ContentCoding.gzip)
        return response

    assert "more than 4 MiB" in outcome(serve(script).judge(max_retries=0)).error.message


@pytest.mark.parametrize(
    ("model", "stop", "message", "kind"),
    [
        ("openai/m", "length", {}, "judge_cut_off"),
        ("openai/m", "content_filter", {}, "judge_refused"),
        ("openai/m", "stop", {"refusal": "I will not."}, "judge_refused"),
        ("gemini/m", "content_filter: PROHIBITED_CONTENT", {}, "judge_refused"),
        ("ollama/m", "length", {}, "judge_cut_off"),
        ("mistral/m", "model_length", {}, "judge_cut_off"),
        ("anthropic/m", "max_tokens", {}, "judge_cut_off"),
        ("anthropic/m", "refusal", {}, "judge_refused"),
    ],
)
def test_a_refusal_or_a_cut_off_says_so(serve, model, stop, message, kind):
    endpoint = serve(lambda request: request.reply('{"verdict": "yes"}', stop, **message))
    result = outcome(endpoint.judge(model))
    assert (result.error.kind, result.error.final, result.usage) == (kind, False, Usage(100, 10))
    assert len(endpoint.requests) == 1


def test_an_endpoint_without_schemas_is_asked_in_words(serve, model):
    complaint = "response_format / output_config.format is not supported"
    endpoint = serve(lambda request: failure(400, complaint) if request.schema else {"verdict": "yes"})
    assert [each.status for each in outcomes(endpoint.judge(model), 3, blocking_evaluator)] == ["passed"] * 3
    assert [bool(request.schema) for request in endpoint.requests] == [True, False, False, False]


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (401, "invalid_api_key", "judge_key"),
        (404, "model_not_found", "judge_model"),
        (429, "insufficient_quota", "judge_credit"),
    ],
)
def test_a_fatal_fault_stops_a_batch_early(serve, status, code, kind):
    endpoint = serve(lambda request: failure(status, "The provider's words.", code=code))
    with pytest.raises(BatchStopped, match="The provider's words") as stopped:
        outcomes(endpoint.judge(), 5000)
    assert stopped.value.kind == kind
    assert len(endpoint.requests) <= 2 * pacing.FIRST_BURST


def test_a_fatal_fault_costs_no_more_requests_on_a_slow_machine(serve, monkeypatch):
    post = Address.post

    async def sluggish(*args, **options):
        time.sleep(0.1)  # The loop is held up, while the clock runs on.
        return await post(*args, **options)

    monkeypatch.setattr(Address, "post", sluggish)
    endpoint = serve(lambda request: failure(401))
    with pytest.raises(BatchStopped):
        outcomes(endpoint.judge(), 5000)
    assert len(endpoint.requests) <= 2 * pacing.FIRST_BURST


def test_after_a_fatal_fault_calls_fail_at_once_and_then_recover(serve, monkeypatch):
    monkeypatch.setattr("evalmesh.judges.request.HALT_SECONDS", 1000)
    endpoint = serve(lambda request: failure(404) if request.body["model"] == "new" else None)
    judge = endpoint.judge("openai/new")
    assert [outcome(judge).error.kind for _ in range(5)] == ["judge_model"] * 5
    assert len(endpoint.requests) == 1
    assert outcome(endpoint.judge("openai/other")).status == "passed"
    endpoint.script = None
    monkeypatch.setattr(clock, "now", lambda: time.monotonic() + 1000)
    assert outcome(judge).status == "passed"


def test_endless_throttling_ends_in_errors(serve, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_REFUSING_SECONDS", 0.1)
    endpoint = serve(lambda request: failure(429, retry_after=0))
    assert {each.error.kind for each in outcomes(endpoint.judge(), 200)} == {"judge_throttled"}
    assert len(endpoint.requests) < 200


def test_a_spell_of_throttling_is_waited_out(serve, monkeypatch):
    monkeypatch.setattr(pacing, "MIN_PAUSE", 0.001)
    endpoint = serve(lambda request: failure(429, retry_after=0) if request.attempt < 25 else None)
    assert outcome(endpoint.judge()).status == "passed"


def test_a_row_that_is_always_throttled_blocks_no_others(serve, monkeypatch):
    monkeypatch.setattr("evalmesh.judges.request.MAX_THROTTLES", 3)
    endpoint = serve(lambda request: failure(429, retry_after=0) if "row 1." in request.text else None)
    first, *others = outcomes(endpoint.judge(), 60)
    assert first.error.kind == "judge_throttled"
    assert {each.status for each in others} == {"passed"}


def test_a_missing_key_is_an_error_before_any_request(serve, model, monkeypatch):
    endpoint = serve()
    provider = model.partition("/")[0].upper()
    monkeypatch.setenv(f"{provider}_BASE_URL", endpoint.url)
    judge, variable = Judge(model), f"{provider}_API_KEY"
    error = outcome(judge).error
    assert error.fatal and variable in error.message and not endpoint.requests
    monkeypatch.setenv(variable, KEY)
    assert outcome(judge).status == "passed"


def error_body(message, **fields):
    return json.dumps({"error": {"message": message, **fields}})


def xai(message):
    return json.dumps({"code": "permission-denied", "error": message})


def anthropic(kind, code):
    return error_body("See your settings.", type=kind, details={"error_code": code})


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, f"[{error_body('API key not valid. Please pass a valid API key.')}]", "judge_key"),
        (403, error_body("Your key may not use this.", type="permission_error"), "judge_key"),
        (400, error_body("Your credit balance is too low to access the API."), "judge_credit"),
        (402, error_body("Insufficient credits."), "judge_credit"),
        (429, error_body("Quota exceeded.", details=[{"retryDelay": "7200s"}]), "judge_credit"),
        (429, error_body("You exceeded your current quota, check your plan and billing."), "judge_throttled"),
        (404, '{"error": "model not found, try pulling it first"}', "judge_model"),
        (400, error_body("x/y is not a valid model ID"), "judge_model"),
        (400, error_body("Too many tokens.", code="context_length_exceeded"), "judge_rejected"),
        (400, error_body("prompt is too long: 300000 tokens > 200000 maximum"), "judge_rejected"),
        (429, error_body("Request too large for gpt-6-luna on tokens per min"), "judge_rejected"),
        (400, error_body("The response was filtered.", code="content_filter"), "judge_refused"),
        (403, error_body("This model requires moderation. Your input was flagged."), "judge_refused"),
        (200, error_body("Rate limited upstream.", code=429), "judge_throttled"),
        (403, error_body("Request blocked: prompt injection patterns detected"), "judge_refused"),
        (403, error_body("Key limit exceeded (total limit)."), "judge_credit"),
        (429, error_body("Rate limit exceeded: free-models-per-day."), "judge_credit"),
        (
            429,
            error_body("Quota.", details=[{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]),
            "judge_credit",
        ),
        (
            429,
            error_body("Quota.", details=[{"quotaId": "GenerateRequestsPerMinutePerProjectPerModel"}]),
            "judge_throttled",
        ),
        (400, error_body("User location is not supported for the API use."), "judge_misconfigured"),
        (400, error_body("Developer instruction is not enabled for this model"), "judge_misconfigured"),
        (400, error_body("System role not supported"), "judge_misconfigured"),
        (403, xai("Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO"), "judge_refused"),
        (403, xai("Your team has either used all available credits or reached its limit."), "judge_credit"),
        (400, xai("Incorrect API key provided: xa***yz."), "judge_key"),
        (400, error_body("Invalid.", details=[{"reason": "API_KEY_INVALID"}]), "judge_key"),
        (422, error_body("Budget has been exceeded!", type="budget_exceeded", code="422"), "judge_credit"),
        (429, anthropic("rate_limit_error", "enforced_spend_limit_reached"), "judge_credit"),
        (429, anthropic("rate_limit_error", "contract_spend_limit_reached"), "judge_credit"),
        (429, anthropic("rate_limit_error", "ramp_limit_exceeded"), "judge_throttled"),
        (400, anthropic("invalid_request_error", "organization_on_hold"), "judge_credit"),
        (400, error_body("It is no longer supported.", code="model_decommissioned"), "judge_model"),
        (404, error_body("This model is only supported in v1/responses and not in v1/chat."), "judge_model"),
        (400, '{"message": "The provided model identifier is invalid."}', "judge_model"),
        (400, '{"message": "Input is too long for requested model."}', "judge_rejected"),
        (403, '{"Message": "User is not authorized to perform: bedrock:InvokeModel"}', "judge_key"),
        (424, '{"message": "The model failed."}', "judge_unavailable"),
        (429, '{"message": "Too many tokens, please wait before trying again."}', "judge_throttled"),
        (429, '{"message": "Too many tokens per day, please wait before trying again."}', "judge_credit"),
        (408, "", "judge_unavailable"),
        (422, "[]", "judge_rejected"),
    ],
)
def test_providers_complaints_are_told_apart(status, body, kind):
    assert classify("It", status, {}, body).kind == kind


@pytest.mark.parametrize(
    "message",
    [
        "the input length exceeds the context length",
        "The decoder prompt (length 5951) is longer than the maximum model length of 4096.",
        "The input token count (134123) exceeds the maximum number of tokens allowed (131072).",
        "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000",
    ],
)
def test_too_long_a_text_is_named(message):
    assert "finds the text too long" in str(classify("It", 400, {}, error_body(message), ["max_tokens"]))


def in_choices(code):
    choice = {"message": {"content": ""}, "finish_reason": "error", "error": {"code": code, "message": "No."}}
    return web.json_response({"choices": [choice]})


@pytest.mark.parametrize(
    ("model", "first"),
    [
        ("anthropic/m", lambda request: request.reply('{"verdict": "no"}', "schema_enforcement_failed")),
        ("openai/m", lambda request: failure(400, "Failed to generate JSON.", code="json_validate_failed")),
        ("openrouter/m", lambda request: in_choices(429)),
    ],
)
def test_what_a_provider_says_to_ask_again_is_asked_again(serve, model, first):
    endpoint = serve(lambda request: first(request) if request.attempt == 1 else None)
    assert outcome(endpoint.judge(model, max_retries=0)).status == "passed"
    assert [bool(request.schema) for request in endpoint.requests] == [True, True]


@pytest.mark.parametrize(
    ("status", "should", "requests"), [(500, "false", 1), (429, "false", 1), (400, "true", 3)]
)
def test_an_endpoint_may_say_whether_to_retry(serve, status, should, requests):
    endpoint = serve(lambda request: web.json_response({}, status=status, headers={"X-Should-Retry": should}))
    assert outcome(endpoint.judge(max_retries=2)).status == "error"
    assert len(endpoint.requests) == requests


def test_claudes_cause_for_a_refusal_is_shown(serve):
    why = {"type": "refusal", "category": "cyber", "explanation": "It could enable harm."}
    endpoint = serve(
        lambda r: web.json_response({"content": [], "stop_reason": "refusal", "stop_details": why})
    )
    assert "cyber: It could enable harm." in outcome(endpoint.judge("anthropic/m")).error.message


def boto_error(status):
    metadata = {"HTTPStatusCode": status, "HTTPHeaders": {"retry-after": "0"}}
    return ClientError({"Error": {"Code": "Refused"}, "ResponseMetadata": metadata}, "Converse")


def google_error(status):
    return type("APIError", (Exception,), {"code": status, "status": "REFUSED", "response": None})("No.")


@pytest.mark.parametrize("error", [boto_error, google_error])
def test_the_status_in_a_clouds_own_exception_is_found(error):
    assert outcome(FakeJudge([error(403), "yes"])).error.kind == "judge_key"
    assert outcome(FakeJudge([error(429), "yes"])).status == "passed"  # It has no retries to use up.


def test_credit_that_is_only_reserved_is_waited_for(serve):
    endpoint = serve(lambda r: failure(402, "In flight.", retry_after=0) if r.attempt == 1 else None)
    assert outcome(endpoint.judge("openrouter/m")).status == "passed"


def test_a_complaint_that_a_router_passes_on_is_understood(serve):
    passed_on = {"message": "Provider returned error", "metadata": {"raw": "json_schema is not supported"}}
    endpoint = serve(lambda request: failure(400, **passed_on) if request.schema else {"verdict": "yes"})
    assert outcome(endpoint.judge("openrouter/m")).status == "passed"


def test_retry_after_is_read_in_each_form():
    def wait(**headers):
        return classify("It", 429, {k.replace("_", "-"): v for k, v in headers.items()}, "").retry_after

    assert wait(retry_after="2") == 2
    assert wait(retry_after="2", retry_after_ms="1500") == 1.5
    assert 30 < wait(retry_after=email.utils.formatdate(time.time() + 60, usegmt=True)) <= 60
    assert [wait(retry_after=junk) for junk in ("soon", "-1", "nan", "inf")] == [None] * 4
