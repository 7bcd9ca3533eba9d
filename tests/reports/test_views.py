"""What a saved run looks like in a terminal, in Python and in each kind of file."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from evalmesh import simple_eval
from evalmesh.experiments import evaluate
from tests.experiments.conftest import scratch_store  # noqa: F401


@pytest.fixture
def run():
    """The check fails one item, and its lenient fallback passes the other three."""
    judge = simple_eval("judge", lambda record: {"bad": 0.0}[record["response"]])
    rows = [{"question": f"Q{n}", "response": "down" if n else "bad", "topic": n % 2} for n in range(4)]
    return evaluate(rows, evaluators=[judge.with_fallback(simple_eval("lenient", lambda record: 1.0))])


def test_a_fallback_is_in_no_figure(run):
    figures = run.stats["evaluations"]["judge"]
    assert [figures[name] for name in ("passed", "failed", "fallbacks", "mean")] == [0, 1, 3, 0]
    assert (run.stats["fallbacks"], run.stats["statuses"]["passed"]) == (3, 0)
    assert "1 of 4 scored, 3 by a fallback" in str(run) and "A fallback answered on 3 items" in str(run)
    assert run.breakdown("topic")["1"].metrics[0].coverage == "0 of 2 scored, 2 by a fallback"


def test_a_fallback_is_not_the_checks_score_in_python(run):
    assert run.data["metrics"][:2] == [{"judge": 0.0}, {"judge": None, "judge.fallback": 1.0}]
    [score] = run.results[1].scores
    assert (score.value, score.passed, score.status) == (None, False, "failed")
    assert score.details["fallback"]["value"] == 1.0 and run.results[1].outcomes[0].degraded
    frame = run.to_pandas()
    assert (frame["judge.score"].mean(), frame["judge.fallback.score"].mean()) == (0, 1)


def test_a_fallback_is_marked_in_every_export(run):
    for name in ("run.csv", "run.jsonl", "run.html"):
        run.export(name)
    row = list(csv.DictReader(Path("run.csv").read_text("utf-8-sig").splitlines()))[1]
    columns = ("item.status", "judge.status", "judge.score", "judge.fallback.status")
    assert [row[name] for name in columns] == ["fallback", "fallback", "", "passed"]
    line = json.loads(Path("run.jsonl").read_text().splitlines()[1])
    assert line["status"] == "fallback" and line["outcomes"][0]["degraded"]
    report = Path("run.html").read_text("utf-8")
    assert report.count('class="verdict fallback"') == 3 and 'class="verdict passed"' not in report
    assert 'class="badge passed"' not in report


def test_the_summary_says_what_was_taken_for_what():
    def polite(response):
        return "thanks" in response

    run = evaluate([{"question": "Q", "reply": "thanks"}], evaluators=[polite])
    assert "Roles: input = inputs.question, output = inputs.reply" in str(run)
    assert "polite read response = inputs.reply" in str(run)


def test_markdown_shows_the_verdict_and_one_table_and_folds_the_rest():
    rows = [{"question": f"Q{n}", "expected": "yes"} for n in range(30)]

    def is_right(output, expected):
        return output == expected

    before = evaluate(rows, lambda question: "yes", [is_right])
    after = evaluate(rows, lambda question: "no", [is_right], baseline=before)
    for run, said in ((before, "30 of 30 scored"), (after, "Regressed: is\\_right")):
        run.export("run.md")
        shown, _, folded = Path("run.md").read_text().partition("<details>")
        assert said in shown and shown.count("\n| --- ") == 1 and len(shown.splitlines()) < 12
        assert run.run_id in folded and folded.endswith("</details>\n")
    assert "Q7 -> no" in folded


def test_printing_a_run_imports_nothing_heavy():
    code = "import sys, evalmesh.reports.display, evalmesh.reports.export; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert not {"jinja2", "rich", "evalmesh.results.comparison"} & set(loaded.split())
