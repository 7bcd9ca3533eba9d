"""Summary evaluators and judged comparisons on the command line."""

from pathlib import Path

from tests.cli.commands import write_rows
from tests.judges.endpoint import Endpoint

CODE = """
def polite(response):
    return True

def length(results):
    print("Noise")
    return sum(len(each.dataset_item.inputs["response"]) for each in results) / len(results)

def broken(results):
    raise KeyError("score")
"""
LENGTH = "--summary-evaluator", "figures_code.py:length"


def replies(name, text):
    Path("figures_code.py").write_text(CODE + "EVALS = [polite]")
    write_rows(name, [{"id": n, "question": f"Question {n}", "response": text} for n in range(20)])
    return name


def test_a_summary_evaluator_gates_a_release(evalmesh):
    old, new = replies("old.jsonl", "A full reply."), replies("new.jsonl", "No.")
    Path("figures_code.py").write_text(
        CODE.partition("def broken")[0]
    )  # It shares a file with a check, and is none.
    done = evalmesh("run", old, "--evals", "figures_code.py", *LENGTH, "--json")
    assert (done.json["run_metrics"], list(done.json["evaluations"])) == ({"length": 13}, ["polite"])
    assert evalmesh("resume", "old", "--json").json["run_metrics"] == {"length": 13}
    assert evalmesh("run", new, "--evals", "figures_code.py", *LENGTH, "--baseline", "old").status == 1
    assert evalmesh("compare", "old", "new", *LENGTH, "--json").json["verdict"] == "regressed"
    assert evalmesh("compare", "old", "new", *LENGTH, "--margin", "length=11").status == 0
    assert evalmesh("compare", "old", "new").status == 3


def test_one_that_raises_is_an_error_that_a_rescore_mends(evalmesh):
    data = replies("old.jsonl", "Yes.")
    done = evalmesh(
        "run", data, "--evals", "figures_code.py", "--summary-evaluator", "figures_code.py:broken"
    )
    assert done.status == 3 and "broken had an error: KeyError" in done.out and "20 of 20 scored" in done.out
    Path("mended.py").write_text("def broken(results):\n    return len(results)")
    done = evalmesh("rescore", "old", "--summary-evaluator", "mended.py:broken", "--json")
    assert (done.status, done.json["run_metrics"]) == (0, {"broken": 20})


def test_a_judge_compares_recorded_answers(evalmesh, monkeypatch):
    for name, text in (("old.jsonl", "Yes."), ("new.jsonl", "No.")):
        evalmesh("run", replies(name, text), "--evals", "figures_code.py")
    assert evalmesh("compare", "old", "new", "--model", "openai/m").status == 2
    with Endpoint() as judge:
        for name, value in judge.env.items():
            monkeypatch.setenv(name, value)
        done = evalmesh(
            "compare", "old", "new", "--judge", "Which is kinder?", "--model", "openai/m", "--json"
        )
    assert (done.status, done.json["wins"]["ties"], len(judge.requests)) == (0, 20, 40)
