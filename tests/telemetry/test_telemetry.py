import threading

import pytest

from evalmesh import (
    CircuitBreakerConfig,
    ResilienceConfig,
    RetryConfig,
    async_evaluator,
    blocking_evaluator,
    enrich_span,
    resilient_evaluator,
    simple_eval,
)
from evalmesh.evaluators import PII


def polite(text):
    return {"score": 0.9, "passed": True, "reason": f"because {text}"}


def broken(text):
    raise ValueError(text)


def test_a_blocking_score_lands_on_the_open_span(otel):
    with otel.span("request"):
        blocking_evaluator(polite, broken, lambda text: {"a": 1, "b": 2}).run({"text": "hi"})
        enrich_span(metrics={"cost": 0.5}, metadata={"user": {"tier": "gold"}})
    (span,) = otel.spans()
    found = dict(span.attributes)
    assert found["eval.polite.latency_ms"] > 0
    assert [found[f"eval.polite.{key}"] for key in ("score", "passed", "status")] == [0.9, True, "passed"]
    assert (found["eval.broken.status"], found["eval.broken.passed"]) == ("error", False)
    assert "eval.broken.score" not in found
    assert (found["eval.<lambda>.a.score"], found["eval.<lambda>.b.score"]) == (1, 2)
    assert (found["metrics.cost"], found["metadata.user"]) == (0.5, '{"tier":"gold"}')


def test_every_background_score_reaches_its_trace_after_the_request_has_ended(otel):
    ended, requests = threading.Event(), {}
    with async_evaluator(simple_eval("echo", lambda inputs: ended.wait() and inputs["n"], None)) as evaluator:
        for n in range(1000):
            with otel.span("request") as span:
                evaluator.run({"n": n})
                requests[n] = (span.context.trace_id, span.context.span_id)
        assert len(otel.spans()) == 1000
        ended.set()
    children = [span for span in otel.spans() if span.parent]
    scored = {
        span.attributes["eval.echo.score"]: (span.context.trace_id, span.parent.span_id) for span in children
    }
    assert len(children) == 1000 and scored == requests


def test_a_batch_does_not_outrun_the_exporter(otel):
    with otel.span("batch"):
        list(async_evaluator(lambda n: n).run_many({"n": n} for n in range(6000)))
    assert len(otel.spans()) == 6001


def test_a_span_opened_in_an_evaluation_joins_the_trace(otel, make_evaluator):
    async def traced(x):
        with otel.span("inside"):
            return True

    with otel.span("request"):
        make_evaluator(traced).run({"x": 1}).wait(20)
    assert "inside" in [span.name for span in otel.spans()]
    assert len({span.context.trace_id for span in otel.spans()}) == 1


def test_many_scores_push_out_neither_the_hosts_attributes_nor_each_other(otel):
    with otel.span("request", attributes={"http.route": "/chat"}):
        blocking_evaluator(*[simple_eval(f"e{n}", lambda _: 1.0) for n in range(80)]).run({})
    keys = [key for span in otel.spans() for key in span.attributes]
    assert "http.route" in keys and len(set(keys)) == 1 + 4 * 80


def test_each_outcome_is_an_event_in_the_trace(otel, make_evaluator):
    with otel.span("request") as span:
        make_evaluator(polite, broken).run({"text": "hi"}).wait(20)
    assert {(each.event_name, each.trace_id) for each in otel.events()} == {
        ("gen_ai.evaluation.result", span.context.trace_id)
    }
    assert [dict(each.attributes) for each in otel.events()] == [
        {
            "gen_ai.evaluation.name": "polite",
            "gen_ai.evaluation.score.value": 0.9,
            "gen_ai.evaluation.score.label": "passed",
        },
        {"gen_ai.evaluation.name": "broken", "error.type": "exception"},
    ]


@pytest.mark.parametrize("capture", [False, True])
def test_text_is_exported_only_when_asked(otel, make_evaluator, capture):
    with otel.span("request"):
        make_evaluator(polite, broken, capture_content=capture).run({"text": "private"}).wait(20)
    for exported in (otel.spans(), otel.events()):
        assert ("private" in str([dict(each.attributes) for each in exported])) is capture


def test_metrics(otel):
    gate = threading.Event()

    def down(x):
        gate.wait()
        raise ConnectionError

    config = ResilienceConfig(CircuitBreakerConfig(2), retry=RetryConfig(1, base_delay_seconds=0))
    with resilient_evaluator(down, resilience=config, max_pending=1) as evaluator:
        first, _ = evaluator.run({"x": 1}), evaluator.run({"x": 2})
        assert otel.points()["evalmesh.pending"][0].value >= 1
        gate.set()
        first.wait(20)
        evaluator.run({"x": 3})
    points = otel.points()
    assert [(dict(each.attributes), each.value) for each in points["evalmesh.outcomes"]] == [
        ({"evaluation": "down", "status": "error"}, 3)
    ]
    assert (points["evalmesh.rejected"][0].value, points["evalmesh.latency"][0].count) == (1, 2)
    assert points["evalmesh.retries"][0].value >= 1
    assert ("down", 2) in [
        (each.attributes["breaker"], each.value) for each in points["evalmesh.breaker.state"]
    ]
    assert dict(points["evalmesh.breaker.changes"][0].attributes) == {"breaker": "down", "state": "open"}


def test_a_fallback_is_never_taken_for_the_real_check(otel, make_evaluator):
    with otel.span("request"):
        make_evaluator(simple_eval("judge", lambda _: 1 / 0).with_fallback(polite)).run({"text": "hi"}).wait(
            20
        )
    found = {key: value for span in otel.spans() for key, value in span.attributes.items()}
    assert (found["eval.judge.status"], found["eval.judge.degraded"]) == ("fallback", True)
    assert (found["eval.judge.fallback.score"], found["eval.judge.fallback.passed"]) == (0.9, True)
    assert not {"eval.judge.score", "eval.judge.passed"} & set(found)
    assert [each.attributes["gen_ai.evaluation.name"] for each in otel.events()] == ["judge.fallback"]
    points = otel.points()
    assert dict(points["evalmesh.outcomes"][0].attributes) == {"evaluation": "judge", "status": "fallback"}
    assert dict(points["evalmesh.latency"][0].attributes) == {"evaluation": "judge.fallback"}


def test_a_record_that_may_hold_personal_data_is_never_captured(otel, make_evaluator):
    with (
        otel.span("request"),
        make_evaluator(PII().bind(output="text"), polite, broken, capture_content=True) as evaluator,
    ):
        for text in ("a@example.com", ["b@example.com"], "harmless"):  # PII errs on the list.
            evaluator.run({"text": text}).wait(20)
        list(evaluator.run_many([{"text": "c@example.com"}, {"text": "Hi", "unread": "d@example.com"}]))
    exported = str([dict(each.attributes) for each in otel.spans()])
    assert "harmless" in exported and "example.com" not in exported


def test_personal_data_in_an_attribute_reaches_no_signal(otel):
    with otel.span("request"):
        blocking_evaluator(PII()).run({"response": "Hi."}, {"user": "a@example.com", "plan": "pro"})
    exported = [otel.spans()[0], otel.events()[0], otel.points()["evalmesh.outcomes"][0]]
    found = [(each.attributes["metadata.user"], each.attributes["metadata.plan"]) for each in exported]
    assert found == [("[EMAIL]", "pro")] * 3
