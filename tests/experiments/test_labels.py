import csv
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pandas
import pytest

from evalmesh import blocking_evaluator
from evalmesh.experiments import Experiment, evaluate
from tests.cli.commands import evalmesh  # noqa: F401

ROWS = [{"id": n, "question": f"Question {n}", "response": f"Reply {n}"} for n in range(300)]


def number(text):
    return int(text.split()[-1])


def is_good(n):
    return n % 2 == 0


def lenient(response):
    if number(response) % 50 == 7:
        raise ValueError("Unreadable.")
    return is_good(number(response)) or number(response) % 3 == 0


def exact(response):
    return is_good(number(response))


def labels_for(items):
    return [{"item": each.position + 1, "label": is_good(each.position)} for each in items]


@pytest.fixture(autouse=True)
def seeded_samples(monkeypatch):
    """A sample is seeded by its run's id, and one in twenty would miss the true rate."""
    monkeypatch.setattr("evalmesh.experiments.labels.random", SimpleNamespace(Random=lambda _: Random(0)))


@pytest.fixture
def run():
    return evaluate(ROWS, evaluators=[lenient], name="first")


def test_a_labelled_sample_corrects_a_lenient_judge(run):
    sample = run.sample_for_review(100)
    assert len({each.position for each in sample}) == 100
    assert run.add_labels(labels_for(sample)) == 100
    report = run.agreement("lenient")
    low, high = report.corrected_interval
    assert low < 0.5 < high < report.judge_rate + 0.03
    assert (report.labelled, report.random_labels, report.false_fail_rate) == (100, 100, 0)
    assert report.no_verdict == sum(each.position % 50 == 7 for each in sample)
    assert all(each.verdict and each.item.position % 6 == 3 for each in report.disagreements)
    assert "Corrected pass rate" in str(report) and "false pass, id" in str(report)
    assert Experiment.get("first").summary == run.summary


def test_a_sample_stays_and_grows(run):
    first = run.sample_for_review(20)
    assert run.sample_for_review(10) == first == run.sample_for_review(30)[:20]
    assert len(run.sample_for_review(1000)) == 300


def test_labels_that_are_not_a_random_sample_correct_nothing(run):
    chosen = [{"id": n, "label": is_good(n)} for n in range(60)]
    run.add_labels(chosen)
    report = run.agreement()
    assert report.kappa and report.corrected_rate is None and "not a random sample" in str(report)
    run.add_labels(chosen, random_sample=True)
    assert run.agreement().random_labels == 60


def test_labels_after_a_skipped_item_do_not_count_as_random(run):
    labels = labels_for(run.sample_for_review(50))
    run.add_labels(labels[:15] + labels[16:])
    assert (run.agreement().labelled, run.agreement().random_labels) == (49, 15)


def test_two_judges_on_the_same_labels(run):
    run.add_labels(labels_for(run.sample_for_review(150)))
    both = run.rescore([exact]).compare_judges("lenient", "exact")
    assert both.second.kappa == 1 > both.first.kappa and both.second.random_labels == 150
    assert both.difference.only_first_agrees == 0 and "more than chance explains" in str(both)
    assert run.agreement("exact", labels="lenient") == both.second
    with pytest.raises(ValueError, match=r"Nobody has labelled .* for exact"):
        run.agreement("exact")


def test_labels_outlast_a_rescore_of_their_judge(run):
    run.add_labels(labels_for(run.sample_for_review(40)))

    def lenient(response):
        return True

    report = run.rescore([lenient]).agreement()
    assert (report.random_labels, report.kappa, report.false_pass_rate) == (40, 0, 1)


def test_a_label_never_passes_to_another_output():
    rows = [{"id": n, "question": f"Question {n}"} for n in range(40)]
    run = evaluate(rows, lambda question: f"Reply {number(question)}", [exact])
    run.add_labels(labels_for(run.sample_for_review(40)))

    def edited(question):
        return f"{'Another' if number(question) < 30 else 'Reply'} {number(question)}"

    report = evaluate(rows, edited, [exact], resume=run.id).agreement()
    assert (report.labelled, report.outdated, report.corrected_rate) == (10, 30, None)
    assert run.agreement().random_labels == 40


def test_labels_follow_their_items_when_rows_are_added(run):
    run.add_labels(labels_for(run.sample_for_review(40)))
    resumed = evaluate(
        [{"id": -2, "question": "New", "response": "Reply 1000"}, *ROWS], None, [lenient], resume=run.id
    )
    before, after = run.agreement(), resumed.agreement()
    assert (after.labelled, after.kappa, after.corrected_rate) == (40, before.kappa, None)


def test_a_sample_does_not_speak_for_items_that_were_scored_later():
    def task(question):
        if number(question) >= 30 and not Path("mended").exists():
            raise ValueError("Down.")
        return question

    rows = [{"id": n, "question": f"Question {n}"} for n in range(40)]
    run = evaluate(rows, task, [exact])
    assert run.add_labels(labels_for(run.sample_for_review(100))) == 30
    with pytest.raises(ValueError, match="has no output"):
        run.add_labels([{"id": 35, "label": True}])
    Path("mended").touch()
    run = evaluate(rows, task, [exact], resume=run.id)
    assert run.agreement().labelled == 30 and "Draw it again" in run.agreement().why_uncorrected
    run.add_labels(labels_for(run.sample_for_review(100)))
    assert run.agreement().corrected_rate == 0.5


def test_a_live_runs_sample_speaks_for_the_traffic_before_it():
    def score(rows):
        with blocking_evaluator(exact, save_to="live") as evaluator:
            for row in rows:
                evaluator.run(row)

    score(ROWS[:60])
    run = Experiment.get("live")
    run.add_labels(
        [
            {"item": each.position + 1, "label": exact(each.inputs["response"])}
            for each in run.sample_for_review(30)
        ]
    )
    before = run.agreement()
    score(ROWS[100::2])
    assert run.agreement().corrected_interval == before.corrected_interval is not None


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        (
            [{"id": 1, "label": True}, {"id": 999, "label": True}],
            "row 2, the run has no item with the id 999",
        ),
        ([{"id": 1, "label": "maybe"}], "label is 'maybe'"),
        ([{"id": 1, "label": 4}], "label is 4"),
        ([{"id": 1, "label": True}, {"id": "1", "label": "no"}], "the opposite label"),
        ([{"label": True}], "there is no 'id'"),
        ([{"item": 0, "label": True}], "no item with the number 0"),
        ([{"id": 1, "verdict": True}], "No row has a 'label'"),
        ([{"id": 1, "label": True, "response": "Reply 2"}], "the output is not the one"),
    ],
)
def test_a_doubtful_row_saves_nothing(run, rows, problem):
    with pytest.raises(ValueError, match=problem):
        run.add_labels(rows)
    assert run.store.labels(run.id) == []


def test_blank_labels_are_no_random_sample(run):
    frame = pandas.DataFrame({"ID": [1, 2, None], "Label": [0, 1, None], "Note": ["Wrong", None, None]})
    with pytest.raises(ValueError, match="not a random sample"):
        run.add_labels([{"id": 1, "label": True}, {"id": 2, "label": ""}], random_sample=True)
    assert run.add_labels(frame) == 2
    assert [(each.passed, each.note) for each in run.store.labels(run.id)] == [(False, "Wrong"), (True, "")]


def test_a_repeat_must_be_named():
    run = evaluate([{"id": 1, "question": "Question 2"}], lambda question: question, [exact], repeats=2)
    with pytest.raises(ValueError, match="2 items have the id 1"):
        run.add_labels([{"id": 1, "label": True}])
    run.add_labels([{"id": 1, "item.repeat": 1, "label": True}, {"id": 1, "item": 1, "label": False}])
    assert [each.passed for each in run.store.labels(run.id)] == [False, True]


def test_a_sample_goes_through_a_spreadsheet(evalmesh):  # noqa: F811
    evaluate([row | {"label": "yes"} for row in ROWS], evaluators=[lenient, exact], name="sheet")
    assert "has 30 items" in evalmesh("review", "sheet", "--size", 30, "--out", "sample.csv").out
    assert "may hold labels" in evalmesh("review", "sheet", "--out", "sample.csv").err
    rows = list(csv.DictReader(Path("sample.csv").read_text("utf-8-sig").splitlines()))
    assert {row["label"] for row in rows} == {""} and "lenient" not in Path("sample.csv").read_text()
    with open("filled.csv", "w") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"label": "PASS" if exact(row["response"]) else "Fail "} for row in rows)
    assert "Say which metric: lenient, exact" in evalmesh("label", "sheet", "filled.csv").err
    assert evalmesh("label", "sheet", "filled.csv", "--metric", "exact").out == "Saved 30 labels.\n"
    assert evalmesh("agreement", "sheet", "exact", "--json").json["random_labels"] == 30
    assert evalmesh("agreement", "sheet", "exact", "lenient", "--json").json["first"]["kappa"] == 1


@pytest.mark.parametrize("column", ["question", "predicted"])
@pytest.mark.parametrize("first", ["One", ""])
def test_a_sample_of_one_run_does_not_label_another(column, first):
    def run_of(text):
        row = {"id": 1, "question": "Well?", "predicted": "Yes"} | {column: text}
        return evaluate(
            [row, row | {"id": 2, column: "Two"}], None, [lambda output: True], roles={"output": "predicted"}
        )

    one, other = run_of(first), run_of("Other")
    one.sample_for_review(path="sample.csv")
    labelled = pandas.read_csv("sample.csv").assign(label="pass")
    assert one.add_labels(labelled) == 2
    with pytest.raises(ValueError, match=f"not the one that the run has for the id 1, in '{column}'"):
        other.add_labels(labelled)


def test_an_export_must_agree_in_every_part_of_the_output():
    def run_of(answer):
        return evaluate(
            ROWS[:2], lambda question: {"answer": answer, "contexts": ["Same"]}, [lambda output: True]
        )

    one, other = run_of("Yes"), run_of("No")
    one.export("one.csv")
    labelled = pandas.read_csv("one.csv").assign(label="pass")
    assert one.add_labels(labelled) == 2
    with pytest.raises(ValueError, match="the output is not the one"):
        other.add_labels(labelled)


def test_a_sample_keeps_feedback_that_may_be_the_tasks_own_input(tmp_path):
    rows = [{"feedback": f"Awful hotel {n}", "lang": "en"} for n in range(3)]
    evaluate(rows, lambda row: "negative", [lambda output: True]).sample_for_review(
        3, path=tmp_path / "s.csv"
    )
    assert "Awful hotel" in (tmp_path / "s.csv").read_text()
