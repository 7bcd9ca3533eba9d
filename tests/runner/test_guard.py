"""`redacted`, `guard` and `warm_up`."""

import asyncio
import json
import pickle
import re
import threading
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalmesh import (
    BatchEvalResult,
    CircuitBreakerConfig,
    Evaluator,
    ResilienceConfig,
    Score,
    Usage,
    async_evaluator,
    blocking_evaluator,
    resilient_evaluator,
)
from evalmesh.core.redaction import SENTENCE_END, Blocked
from evalmesh.evaluators import PII, Secrets
from tests.sensitive import CARD, JWT, KEY, marker, pem

HELLO = "Thank you for waiting. "
PIECES = [
    *(
        HELLO,
        "Phone:",
        "Tel. ",
        "call me at ",
        "order ",
        "my card",
        "SSN",
        "version ",
        "(mobile)",
        "api_key: ",
        "password is ",
        "4111\n",
    ),
    *(CARD, "501800000009", "030 901820", "+44 20 7946 0958", "536904399", "10.2.3.4", "a@example.com"),
    *("GB82 WEST 1234 5698 7654 32", KEY, JWT, KEY[3:], "db://a:b", "@", pem(), pem()[:140]),
    *(marker("BEGIN"), marker("END"), "\n", "\r\n", ". ", ".", " ", "-", "。", "\u00a0", "12", "😀"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


class BrokenPII(PII):
    def score(self, output: str):
        raise ValueError(f"Cannot read {output}")


def passes(response):
    return True


def is_polite(response):
    return "go away" not in response


def broken(response):
    raise ValueError(f"Cannot read {response}")


def read(reply):
    """Return the text that came, and the `Blocked` that ended it, if any."""
    texts = []
    try:
        texts.extend(reply)
    except Blocked as blocked:
        return "".join(texts), blocked
    return "".join(texts), None


def test_redacted_in_every_mode():
    record = {"response": f"Mail a@example.com, pay with {CARD} and use {KEY}."}
    for make in (blocking_evaluator, async_evaluator, resilient_evaluator):
        with make(PII(), Secrets(), broken) as evaluator:
            for batch in (evaluator.run(record).wait(), *evaluator.run_many([record])):
                for copy in (batch, pickle.loads(pickle.dumps(batch)), BatchEvalResult.merge([batch])):
                    assert (
                        copy.redacted("response") == "Mail [EMAIL], pay with [CREDIT_CARD] and use [API_KEY]."
                    )


def test_each_field_is_redacted_by_the_checks_that_read_it():
    checks = PII(name="asked").bind(output="chat.question"), PII(), Secrets()
    record = {"chat": {"question": "I am a@example.com."}, "response": f"db://a:x{JWT}+212-555-0123@b {CARD}"}
    batch = blocking_evaluator(*checks).run(record).batch
    assert batch.redacted("chat.question") == "I am [EMAIL]."
    assert batch.redacted("response") == "db://a:[PASSWORD]@b [CREDIT_CARD]"


@pytest.mark.parametrize(
    ("checks", "options", "why"),
    [
        ([BrokenPII(), Secrets()], {}, "BrokenPII had an error"),
        ([BrokenPII().with_fallback(passes), Secrets()], {}, "fallback of BrokenPII"),
        ([BrokenPII().with_fallback(PII(["SSN"])), Secrets()], {}, "fallback of BrokenPII"),
        ([PII().bind(output="absent"), Secrets()], {}, "PII had an error"),
        ([PII()], {"sample_rate": 0}, "PII was skipped"),
        ([PII(), Secrets()], {"fail_fast": True}, "Secrets was skipped"),
        ([PII().bind(output="question")], {}, "no PII or Secrets check read it"),
        ([passes], {}, "no PII or Secrets check read it"),
    ],
)
def test_redacted_refuses(checks, options, why):
    record = {"question": "b@example.com", "response": "a@example.com"}
    with pytest.raises(Blocked, match=why) as raised:
        blocking_evaluator(*checks, **options).run(record).batch.redacted("response")
    assert "example.com" not in repr(pickle.loads(pickle.dumps(raised.value)))


def test_redacted_refuses_a_text_that_has_changed():
    batch = blocking_evaluator(PII()).run({"response": "a@example.com"}).batch
    batch.record["response"] = "From a@example.com"
    with pytest.raises(Blocked, match="not the text that PII read"):
        batch.redacted("response")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(texts)
def test_a_finder_finds_in_two_parts_what_it_finds_in_the_whole(text):
    for check in (PII(), Secrets()):

        def spans(part, shift=0, check=check):
            return [
                (each["start"] + shift, each["end"] + shift) for each in check.score(part).details["spans"]
            ]

        for cut in (found.end() for found in SENTENCE_END.finditer(text)):
            if check.is_settled(text[:cut]):
                assert spans(text[:cut]) + spans(text[cut:], cut) == spans(text)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(texts, st.lists(st.integers(0, 600)), st.sampled_from([(), (passes,)]))
def test_however_the_stream_is_cut_the_result_is_that_of_the_whole_text(text, cuts, others):
    evaluator, cuts = blocking_evaluator(PII(), Secrets(), *others), [0, *sorted(cuts), None]
    whole, results = evaluator.run({"response": text}).batch, set()
    for chunks in ([text], list(text), [text[a:b] for a, b in pairwise(cuts)]):
        assert "".join(evaluator.guard(chunks, redact=True)) == whole.redacted("response")
        released, blocked = read(evaluator.guard(chunks))
        assert (blocked is None) == whole.passed == (released == text)
        assert text.startswith(released) and whole.redacted("response").startswith(released)
        results.add(released)
    assert len(results) == 1


def test_text_comes_while_the_reply_is_being_written_and_a_find_stops_the_reading():
    chunks = iter([HELLO, "Use ", KEY[:20], None, KEY[20:], ". Then", " more. ", "Unread."])
    reply = iter(blocking_evaluator(Secrets()).guard(chunks))
    assert next(reply) == HELLO
    with pytest.raises(Blocked, match="Secrets failed"):
        next(reply)
    assert list(chunks) == [" more. ", "Unread."]


@pytest.mark.parametrize("make", [blocking_evaluator, async_evaluator, resilient_evaluator])
def test_async_and_plain_chunks(make):
    chunks = re.findall(r"(?s).{1,7}", f"{HELLO}Key:\n{pem()}\nCard: {CARD}")

    async def stream():
        for chunk in chunks:
            yield chunk

    async def collect(reply):
        return "".join([text async for text in reply])

    with make(PII(), Secrets(), is_polite) as evaluator:
        for source in (stream(), chunks, iter(chunks)):
            text = asyncio.run(collect(evaluator.guard(source, redact=True)))
            assert text == f"{HELLO}Key:\n[PRIVATE_KEY]\nCard: [CREDIT_CARD]"
        with pytest.raises(Blocked):
            asyncio.run(collect(evaluator.guard(stream())))
        with pytest.raises(TypeError, match="async for"):
            list(evaluator.guard(stream()))


def test_the_last_chunk_is_checked_and_redaction_excuses_no_other_failure():
    evaluator = blocking_evaluator(PII(), is_polite)
    released, blocked = read(evaluator.guard([HELLO, "Now go a", "way"], redact=True))
    assert released == HELLO and str(blocked) == "The reply was blocked: is_polite failed."


def test_a_check_of_the_whole_text_holds_back_the_parts_that_it_cannot_pass():
    def has_status(response):
        return "status" in json.loads(response)

    def cites(response):
        return "[1]" in response

    document = json.dumps({"text": HELLO * 5, "status": 1})
    assert list(blocking_evaluator(has_status).guard(document)) == [document]
    cited = f"{HELLO * 3}It is so [1]. {HELLO * 3}"
    first, *rest = blocking_evaluator(cites).guard(cited)
    assert "[1]" in first and rest and first + "".join(rest) == cited
    assert read(blocking_evaluator(cites).guard(HELLO * 9))[0] == ""


def test_an_error_blocks_unless_there_is_a_fallback():
    calls = []

    def down(response):
        calls.append(response)
        broken(response)

    released, blocked = read(blocking_evaluator(PII(), down).guard(HELLO * 50))
    assert (released, str(blocked), len(calls)) == (
        "",
        "The reply was blocked: down had an error (exception).",
        2,
    )
    covered = blocking_evaluator(BrokenPII().with_fallback(is_polite))
    assert read(covered.guard(HELLO * 3)) == (HELLO * 3, None)
    assert read(covered.guard([HELLO, "go away"]))[1].batch.degraded
    assert read(covered.guard(HELLO * 3, redact=True))[0] == ""
    assert "no check gave a verdict" in str(read(blocking_evaluator(lambda response: 0.5).guard(HELLO))[1])


def test_a_missed_deadline_blocks():
    done = threading.Event()
    config = ResilienceConfig(deadline_seconds=0.05)
    with resilient_evaluator(lambda response: done.wait(), resilience=config) as evaluator:
        released, blocked = read(evaluator.guard(HELLO * 3))
        done.set()
    assert released == "" and "had an error (deadline)" in str(blocked)


@pytest.mark.parametrize("text", [HELLO * 2000, marker("BEGIN") + "\nword" * 9000], ids=["prose", "open key"])
def test_the_checks_read_a_bounded_multiple_of_the_reply(text):
    lengths = []

    class Counted(Secrets):
        def is_settled(self, text):
            lengths.append(len(text))
            return super().is_settled(text)

    for others in ((), (passes,)):
        lengths.clear()
        assert "".join(blocking_evaluator(Counted(), *others).guard(text)) == text
        assert len(text) / 2 < sum(lengths) <= 5 * len(text)


def test_a_reply_is_one_record_with_its_other_fields():
    seen, replies = [], []

    def is_grounded(message, context):
        replies.append(message)
        return set(message.split()) <= set(context.split())

    evaluator = blocking_evaluator(is_grounded, on_result=lambda record, batch: seen.append(record))
    assert len(list(evaluator.guard(HELLO * 3, {"context": HELLO}, field="message"))) == 3
    assert seen == [{"context": HELLO, "message": HELLO * 3}] and evaluator.stats.submitted == 1
    replies.clear()
    assert list(evaluator.guard(HELLO * 3, {"context": HELLO}, field="message", hold=True)) == replies


def test_what_was_spent_on_the_parts_counts_for_the_reply(make_evaluator):
    calls, batches = [], []

    def judge(response):
        calls.append(response)
        return Score(passed=True, usage=Usage(len(response), 1, cost=0.5))

    with make_evaluator(PII(), judge, on_result=lambda _, batch: batches.append(batch)) as evaluator:
        assert "".join(evaluator.guard(HELLO * 3)) == HELLO * 3
    assert [each.results[1].usage for each in batches] == [Usage(len("".join(calls)), 3, cost=1.5)]


def test_a_source_that_fails_releases_nothing_unchecked():
    def chunks():
        yield from (HELLO, "Use ", KEY[:12])
        raise ConnectionError

    released = []
    with pytest.raises(ConnectionError):
        released.extend(blocking_evaluator(Secrets()).guard(chunks()))
    assert released == [HELLO]


@pytest.mark.parametrize(
    ("evaluator", "options", "why"),
    [
        (blocking_evaluator(PII(), sample_rate=0.5), {}, "sample_rate"),
        (blocking_evaluator(PII(), fail_fast=True), {"redact": True}, "fail_fast"),
        (blocking_evaluator(is_polite), {"redact": True}, "needs a PII or Secrets"),
        (blocking_evaluator(PII()), {"record": {"output": "Hi"}}, "take for the reply"),
        (blocking_evaluator(lambda question: True), {"record": {"question": "Hi"}}, "No check reads"),
    ],
)
def test_a_guard_that_would_not_guard_is_refused(evaluator, options, why):
    with pytest.raises(ValueError, match=why):
        evaluator.guard([], **options)


def test_a_finder_that_only_measures_can_redact_but_cannot_guard():
    evaluator = blocking_evaluator(PII(threshold=None), lambda response: True)
    assert "".join(evaluator.guard(["Mail a@example.com."], redact=True)) == "Mail [EMAIL]."
    with pytest.raises(ValueError, match="would release what it finds"):
        evaluator.guard(["Mail a@example.com."])


def test_chunks_must_be_text():
    with pytest.raises(TypeError, match="not bytes"):
        list(blocking_evaluator(PII()).guard([b"Hi"]))


def test_warm_up_loads_checks_and_fallbacks_and_scores_nothing():
    events = []

    class Model(Evaluator):
        def warm_up(self):
            events.append(self.name)
            if self.name == "missing":
                raise OSError("No such checkpoint.")

        async def score(self, output):
            events.append("scored")

    config = ResilienceConfig(
        circuit_breaker=CircuitBreakerConfig(failure_threshold=1), deadline_seconds=1e-6
    )
    checks = Model("large").with_fallback(Model("small")).bind(output="text"), PII(), passes, Model("missing")
    with resilient_evaluator(*checks, resilience=config) as evaluator:
        before = evaluator.health()
        with pytest.raises(OSError, match="No such checkpoint"):
            evaluator.warm_up()
        assert events == ["large", "small", "missing"] and evaluator.health() == before
