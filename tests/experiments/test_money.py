import asyncio
import random
from pathlib import Path

import pytest
from aiohttp import web

from evalmesh import BatchStopped, Score, Usage, report_usage
from evalmesh.core.errors import EvalError
from evalmesh.evaluators import Coherence, Conciseness, Pairwise
from evalmesh.experiments import Experiment, evaluate
from tests.cli.commands import evalmesh, write_rows  # noqa: F401
from tests.experiments.billing import PRICE, Billing
from tests.judges.endpoint import Endpoint


@pytest.fixture
def endpoint():
    with Billing(latency=0.002) as started:
        yield started


def replies(count, seed=0):
    rng = random.Random(seed)
    # The long ones come late, when many calls are in flight.
    return [{"response": f"Reply {n}. " * rng.choice([1, 5, 2000 if n > 60 else 9])} for n in range(count)]


def test_each_outcome_metric_and_run_has_the_providers_bill(endpoint):
    run = evaluate(replies(40), None, [Coherence(endpoint.judge()), Conciseness(endpoint.judge())])
    costs = [each.usage.cost for item in run.results for each in item.outcomes]
    assert sorted(costs) == pytest.approx(sorted(endpoint.charges))
    assert sum(each.usage.cost for each in run.summary.metrics) == pytest.approx(endpoint.bill)
    assert run.summary.cost == run.stats["cost"] == pytest.approx(endpoint.bill)
    assert 0 < run.summary.usage.cached_tokens < run.summary.usage.input_tokens and "Cost: $0.0" in str(run)


def test_an_unknown_price_is_never_nothing(endpoint):
    unpriced = Conciseness(endpoint.judge(model="compatible/mine", price=None))
    run = evaluate(replies(3), None, [Coherence(endpoint.judge()), unpriced])
    assert run.summary.cost is None and run.summary.metrics[0].usage.cost > 0 and "Cost: unknown" in str(run)
    assert "Cost" not in str(evaluate(replies(3), None, [lambda response: True]))


def test_what_was_spent_stays_counted():
    with Billing(lambda request: None if Path("mended").exists() else "Hm.") as endpoint:
        checks = [Coherence(endpoint.judge())]
        run = evaluate(replies(5), None, checks)
        run = evaluate(replies(5), None, checks, resume=run)
        assert len(endpoint.requests) == 30 and run.summary.cost == pytest.approx(endpoint.bill)
        Path("mended").touch()
        run = evaluate(replies(5), None, checks, resume=run)
        assert run.summary.metrics[0].scored == 5 and run.summary.cost == pytest.approx(endpoint.bill)
        run.rescore([Coherence(endpoint.judge(), threshold=1)])
        assert len(endpoint.requests) == 35 and run.summary.cost == pytest.approx(endpoint.bill)


def test_a_task_reports_its_own_cost_even_when_it_fails():
    def task(question):
        report_usage(1000, 100, cost=0.25)
        report_usage(cost=0.25)
        return Path("mended").read_text()

    run = evaluate([{"question": "Well?"}], task)
    assert run.summary.cost == 0.5
    Path("mended").write_text("Yes.")
    run = evaluate([{"question": "Well?"}], task, resume=run)
    assert (run.summary.task_errors, run.summary.task_usage) == (0, Usage(2000, 200, cost=1.0))
    listed = evaluate([{"question": "?"}], lambda question: report_usage(1000, 10, model="openai/gpt-6-luna"))
    assert listed.summary.cost > 0


@pytest.mark.parametrize("budget", [0.0001, 0.004, 0.05, 0.4])
def test_a_budget_is_kept_and_the_run_goes_on_from_there(endpoint, budget):
    rows, checks = replies(200), [Coherence(endpoint.judge()), Conciseness(endpoint.judge()), len_of]
    with pytest.raises(BatchStopped, match="of its budget of") as stopped:
        evaluate(rows, None, checks, budget=budget)
    run, most = Experiment.get("latest"), max(endpoint.charges)
    assert budget - most <= endpoint.bill <= budget + most
    assert (stopped.value.kind, run.status, run.summary.statuses["error"]) == ("budget", "interrupted", 0)
    assert run.summary.cost == pytest.approx(endpoint.bill)
    run = evaluate(rows, None, checks, resume=run, budget=100)
    assert (run.summary.done, len(endpoint.requests)) == (200, 400)


def len_of(response):
    return len(response)


def test_a_budget_covers_the_task_and_a_check_that_says_what_it_spent():
    def task(question):
        report_usage(cost=0.01)
        return question

    def paid(output):
        return Score(1.0, usage=Usage(10, 1, cost=0.02))

    with pytest.raises(BatchStopped):
        evaluate([{"question": f"{n:03}"} for n in range(500)], task, [paid], budget=1.0)
    assert 0.97 <= Experiment.get("latest").summary.cost <= 1.0001


def test_a_budget_refuses_a_model_with_no_price(endpoint):
    judge = endpoint.judge(model="compatible/mine", price=None)
    with pytest.raises(ValueError, match="price of compatible/mine is unknown"):
        evaluate(
            replies(50),
            None,
            [Pairwise(model=judge).bind(input="response", output_a="response", output_b="response")],
            budget=1,
        )
    assert not endpoint.requests
    with pytest.raises(BatchStopped, match="unknown price"):
        evaluate(replies(50), None, [lambda response: Coherence(judge).score(response)], budget=1)
    assert len(endpoint.requests) == 1
    with pytest.raises(ValueError, match="budget must be a number above 0"):
        evaluate(replies(1), None, [len_of], budget=0)


def test_the_command_line_estimates_and_keeps_a_budget(endpoint, evalmesh, monkeypatch):  # noqa: F811
    for variable, value in endpoint.env.items():
        monkeypatch.setenv(variable, value)
    write_rows("rows.jsonl", replies(100))
    Path("priced.py").write_text(
        "from evalmesh import Judge\nfrom evalmesh.evaluators import Coherence\n"
        f"EVALS = [Coherence(Judge('openai/gpt-6-luna', price={PRICE})), lambda response: True]"
    )
    run = "run", "rows.jsonl", "--evals", "priced.py"
    estimate = evalmesh(*run, "--estimate", "--json").json
    assert not endpoint.requests and "There are no runs" in "".join(
        vars(evalmesh("runs"))[each] for each in ("out", "err")
    )
    stopped = evalmesh(*run, "--budget", 0.02)
    assert stopped.status == 3 and "evalmesh resume" in stopped.err
    assert evalmesh("resume", "latest", "--budget", 5).status == 0
    assert endpoint.bill < estimate["cost"] < 2.5 * endpoint.bill
    assert "About $0.00 for 100 items" in evalmesh(*run, "--estimate").out
    assert evalmesh(*run, "--no-cache").status == 0 and len(endpoint.requests) == 200


class TimedOut(EvalError):
    kind = "timeout"


def test_calls_that_time_out_count_against_the_budget():
    def answer(question):
        calls.append(question)
        if question:
            raise TimedOut("No reply.")
        report_usage(cost=1.0)

    calls = []
    with pytest.raises(BatchStopped, match="of its budget"):
        evaluate([{"question": n} for n in range(40)], answer, budget=3)
    assert len(calls) == 3 and "timed out is not in that cost" in str(Experiment.get("latest"))


def gateway_timeouts(request):
    return web.Response(status=504) if request.attempt == 1 else None


def test_requests_that_got_no_reply_are_counted_beside_the_cost():
    with Billing(gateway_timeouts) as endpoint:
        run = evaluate(replies(3), None, [Coherence(endpoint.judge())])
    stored = Experiment.get(run.id).summary
    assert (stored.usage.unreported, stored.cost) == (3, pytest.approx(endpoint.bill))
    assert "Cost: at least $" in str(run) and "3 requests got no reply" in str(run)


def test_requests_that_got_no_reply_count_against_the_budget():
    rows = [{"response": f"Reply {n}."} for n in range(10, 30)]
    with Billing(gateway_timeouts) as endpoint:
        with pytest.raises(BatchStopped, match="for requests that got no reply"):
            evaluate(rows, None, [Coherence(endpoint.judge())], budget=0.005)
        assert 2 * endpoint.bill <= 0.005 + max(endpoint.charges)


def test_max_tokens_keeps_a_budget_when_replies_suddenly_use_all_of_it():
    def script(request):
        written = 10 if len(bill) < 150 else 10_000
        bill.append(100 + written)
        usage = {"prompt_tokens": 100, "completion_tokens": written}
        return web.json_response({"choices": [{"message": {"content": "yes"}}], "usage": usage})

    bill = []
    with Endpoint(script) as endpoint, pytest.raises(BatchStopped, match="of its budget"):
        judge = endpoint.judge(price=(1, 1), max_tokens=10_000)
        evaluate([{"response": f"{n}"} for n in range(400)], None, [Coherence(judge)], budget=0.1)
    assert 85_000 < sum(bill) <= 100_000


def test_a_judge_that_times_out_before_its_cost_is_known_stops_a_budgeted_run():
    with Billing(latency=5) as endpoint, pytest.raises(BatchStopped, match="timed out before"):
        evaluate(replies(9), None, [Coherence(endpoint.judge())], budget=1, timeout_seconds=0.1)


def test_tasks_share_a_budget_and_a_resume_has_all_of_its_own(evalmesh):  # noqa: F811
    write_rows("rows.jsonl", [{"question": n} for n in range(30)])
    task = "def {}(question):\n    report_usage(cost=1.0)\n    return 'Yes.'\n"
    Path("tasks.py").write_text("from evalmesh import report_usage\n" + task.format("a") + task.format("b"))
    tasks = "--task", "tasks.py:a", "--task", "tasks.py:b"
    assert evalmesh("run", "rows.jsonl", *tasks, "--check", "valid_json", "--budget", 10).status == 3
    assert Experiment.get("latest").summary.cost == 5
    assert evalmesh("resume", "latest", "--budget", 10).status == 3
    assert Experiment.get("latest").summary.cost == 15


def test_a_check_with_a_client_of_its_own_and_a_judge(endpoint):
    judged = Coherence(endpoint.judge())

    def returns(response):
        return Score(judged.score(response).value, usage=Usage(10, 1, cost=1.0))

    def reports(response):
        report_usage(10, 1, cost=1.0)
        return judged.score(response)

    assert evaluate(replies(1), None, [reports]).summary.cost == pytest.approx(1 + endpoint.bill)
    assert evaluate(replies(1), None, [returns], cache=False).summary.cost == 1


def test_a_budget_holds_when_calls_suddenly_cost_several_times_as_much():
    async def answer(question):
        await asyncio.sleep(0.01)
        report_usage(cost=1.0 if question < 200 else 8.0)

    with pytest.raises(BatchStopped):
        evaluate([{"question": n} for n in range(100, 500)], answer, budget=300, max_workers=200)
    assert Experiment.get("latest").summary.cost <= 300
