import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from evalmesh import Score
from evalmesh.evaluators import AnswerRelevance, Coherence, Conciseness, Correctness, Pairwise
from evalmesh.experiments import cache, compare, evaluate
from evalmesh.judges import OneOf, Question
from evalmesh.testing import FakeJudge
from tests.backends.engines import Engine
from tests.experiments.billing import Billing
from tests.judges.endpoint import KEY, failure

POLITE = Question("Is it polite?", OneOf(["yes", "no"]))


@pytest.fixture
def endpoint():
    with Billing() as started:
        yield started


def replies(count):
    return [{"response": f"Reply {n}."} for n in range(count)]


def scores(run):
    return [[(each.value, each.label, each.reasoning) for each in item.scores] for item in run.results]


def test_ordinary_iteration_sends_no_request_twice(endpoint):
    rows = [{"id": n, "question": f"Question {n}?", "expected": f"Answer {n}."} for n in range(300)]
    judge, runs = endpoint.judge(), []
    checks = [AnswerRelevance(judge), Coherence(judge), Correctness(judge)]

    def sent_by(task):
        before = len(endpoint.requests)
        runs.append(evaluate(rows, task, checks))
        return len(endpoint.requests) - before

    def task(question):
        return f"About {question}"

    assert sent_by(task) == 900
    checks[0] = AnswerRelevance(judge, threshold=1, name="renamed")
    assert sent_by(task) == 0 and scores(runs[1]) == scores(runs[0])
    assert runs[1].summary.metrics[0].passed < runs[0].summary.metrics[0].passed
    assert (runs[1].summary.cost, runs[1].summary.usage.reused) == (0, 900)
    assert "900 verdicts came from the cache" in str(runs[1])
    checks.append(Conciseness(judge))
    assert sent_by(task) == 300
    for row in rows[:10]:
        row["expected"] += " Edited."
    assert sent_by(task) == 10
    assert sent_by(lambda question: task(question) + "!" * question.endswith("7?")) == 120
    assert len(set(endpoint.bodies)) == len(endpoint.requests)
    assert sum(run.summary.cost for run in runs) == pytest.approx(endpoint.bill, abs=1e-9)


def test_identical_questions_in_flight_are_asked_once():
    with Billing(latency=0.05) as endpoint:
        judge = endpoint.judge()
        rows = [{"id": n, "response": f"Reply {n % 5}."} for n in range(400)]
        run = evaluate(rows, None, [Coherence(judge), Coherence(judge, name="again")])
    assert (len(endpoint.requests), run.summary.usage.reused, run.summary.done) == (5, 795, 400)


def test_each_repeat_has_its_own_verdict(endpoint):
    for repeats, sent in (2, 20), (2, 20), (3, 30):
        evaluate(replies(10), None, [Coherence(endpoint.judge())], repeats=repeats)
        assert len(endpoint.requests) == sent


@pytest.mark.parametrize(
    ("change", "is_asked_again"),
    [
        ({"temperature": 0.5}, True),
        ({"model": "openai/another"}, True),
        ({"extra_body": {"seed": 1}}, True),
        ({"headers": {"X-Route": "header-value"}}, True),
        ({"api_key": "another-key", "timeout_seconds": 99}, False),
        ({"headers": {"X-Gateway-Api-Key": "header-value"}}, False),
    ],
)
def test_the_key_is_what_reaches_the_model(endpoint, change, is_asked_again):
    for options in {}, change:
        evaluate(replies(1), None, [Coherence(endpoint.judge(**options))])
    assert len(endpoint.requests) == 1 + is_asked_again
    with closing(sqlite3.connect(".evalmesh/evalmesh.db")) as database:
        stored = "".join(database.iterdump())
    assert not any(secret in stored for secret in (KEY, "another-key", "header-value"))


def test_errors_and_fallbacks_are_not_kept():
    def answers(request):
        return None if is_mended else "Hm." if "Reply 0" in request.text else failure(400)

    with Billing(answers) as endpoint:
        is_mended, check = False, Coherence(endpoint.judge()).with_fallback(lambda response: True)
        assert evaluate(replies(2) * 3, None, [check]).summary.fallbacks == 6
        is_mended, sent = True, len(endpoint.requests)
        assert evaluate(replies(2), None, [check]).summary.metrics[0].scored == 2
        assert len(endpoint.requests) == sent + 2


def test_it_can_be_turned_off_and_its_entries_expire(endpoint, monkeypatch):
    checks = [Coherence(endpoint.judge())]
    evaluate(replies(3), None, checks, cache=False)
    monkeypatch.setattr(cache, "KEPT_SECONDS", -1)
    evaluate(replies(3), None, checks)
    monkeypatch.setattr(cache, "KEPT_SECONDS", 3600)
    evaluate(replies(3), None, checks)
    evaluate(replies(3), None, checks, cache=False)
    assert len(endpoint.requests) == 12
    assert evaluate(replies(3), None, checks).summary.usage.reused == 3


def test_your_own_function_runs_again_but_buys_nothing(endpoint):
    judge = endpoint.judge()

    async def vote(response):
        votes = [await judge.ask(POLITE, {"reply": response}) for _ in range(3)]
        return Score(sum(each.value == "yes" for each in votes) + len(Path("bonus").read_text()))

    def blocking(response):
        return Coherence(judge).score(response).value

    Path("bonus").write_text("")
    first = evaluate(replies(10), None, [vote, blocking], repeats=2)
    assert len(endpoint.requests) == 80 and first.summary.cost == pytest.approx(endpoint.bill)
    Path("bonus").write_text("+")
    second = evaluate(replies(10), None, [vote, blocking], repeats=2)
    assert (len(endpoint.requests), second.summary.usage.reused) == (80, 80)
    assert second.summary.metrics[0].mean == pytest.approx(first.summary.metrics[0].mean + 1)


def test_a_task_and_a_function_judge_are_never_answered_from_it(endpoint):
    judge, fake = endpoint.judge(), FakeJudge("yes")

    async def task(question):
        return (await judge.ask(POLITE, {"question": question})).value

    for _ in range(2):
        run = evaluate([{"question": "Well?"}], task, [Coherence(fake)])
    assert (len(endpoint.requests), len(fake.calls)) == (2, 2)
    assert run.summary.task_usage.cost == pytest.approx(endpoint.bill / 2)


def test_a_judged_comparison_is_bought_once(endpoint):
    rows = [{"id": n, "question": f"Question {n}?"} for n in range(12)]
    runs = [evaluate(rows, lambda question, end=end: question + end) for end in "ab"]
    first, second = (compare(*runs, judge=Pairwise(model=endpoint.judge())).wins for _ in range(2))
    assert len(endpoint.requests) == 24 and first.rate == second.rate


@pytest.mark.services
@pytest.mark.parametrize("name", ["celery_redis", "ray", "temporal"])
def test_it_serves_workers_that_have_no_store(name, endpoint, monkeypatch):
    for variable, value in endpoint.env.items():
        monkeypatch.setenv(variable, value)
    with Engine(name, processes=1, options=("--check", "coherence")) as engine, engine.backend() as backend:
        first = evaluate(replies(20) * 2, None, [Coherence()], backend=backend, budget=1)
        second = evaluate(replies(25), None, [Coherence()], backend=backend)
    assert (len(endpoint.requests), first.summary.usage.reused, second.summary.usage.reused) == (25, 20, 20)
    assert scores(second)[:20] == scores(first)[:20] and first.summary.cost > 0
