"""Gates, several tasks, early stopping, and the reports for CI."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.cli.commands import read_rows, write_rows

CODE = """
def steady(question):
    return "good"

def sloppy(question):
    return "bad" if question % 2 else "good"

def crashing(question):
    return "good" if question >= 20 else 1 / 0

def good(output):
    return output == "good"

def short(output):
    return len(output) < 10
"""
RUN = ("run", "rows.jsonl", "--evals", "checks.py")


@pytest.fixture(autouse=True)
def files():
    Path("tasks.py").write_text(CODE.partition("def good")[0])
    Path("checks.py").write_text("def good" + CODE.partition("def good")[2])
    write_rows("rows.jsonl", [{"id": n, "question": n} for n in range(100)])


def test_each_metric_can_have_its_own_pass_rate(evalmesh):
    def status(*rates):
        return evalmesh(
            *RUN, "--task", "tasks.py:sloppy", *(f"--min-pass-rate={each}" for each in rates)
        ).status

    assert [status("0.9"), status("0.9", "good=0.5"), status("good=0.6"), status("short=1")] == [1, 0, 1, 0]
    saved = len(evalmesh("runs", "--json").json)
    assert [status("godo=0.5"), status("good=2"), status("good"), status("1", "0.5")] == [2] * 4
    assert len(evalmesh("runs", "--json").json) == saved


def test_errors_that_are_allowed_still_count_against_the_pass_rate(evalmesh):
    allowed = (*RUN, "--task", "tasks.py:crashing", "--max-error-rate", 0.5, "--min-pass-rate")
    done = evalmesh(*allowed, 0.9)
    assert done.status == 1 and "Counting them, it passed 80.00%" in done.err
    assert evalmesh(*allowed, 0.8).status == 0


def test_the_three_verdicts_have_their_exit_statuses(evalmesh):
    for name in ("steady", "sloppy"):
        evalmesh(*RUN, "--task", f"tasks.py:{name}", "--name", name)
    for arguments, status in ((["steady"], 0), (["sloppy"], 1), (["steady", "--margin", 0.001], 3)):
        assert evalmesh("compare", "steady", *arguments, "--out", "report.xml").status == status
        report = ElementTree.parse("report.xml").getroot()
        assert (report.get("failures") != "0", report.get("errors") != "0") == (status == 1, status == 3)
    table = evalmesh("compare", "steady", "steady", "sloppy", "--json")
    assert [each["verdict"] for each in table.json["candidates"]] == ["passed", "regressed"]
    assert (
        evalmesh("compare", "steady").status
        == evalmesh("compare", "steady", "sloppy", "--out", "x.csv").status
        == 2
    )


def test_several_tasks_are_held_against_the_first_and_are_no_checks(evalmesh):
    Path("all.py").write_text(CODE)
    tasks = [f"--task=all.py:{name}" for name in ("steady", "sloppy", "crashing")]
    done = evalmesh(
        "run", "rows.jsonl", "--evals", "all.py", *tasks, "--max-error-rate", 1, "--json", "--out", "pr.md"
    )
    assert (
        done.status == 1
        and [list(run["evaluations"]) for run in done.json["runs"]] == [["good", "short"]] * 3
    )
    assert [each["verdict"] for each in done.json["comparison"]["candidates"]] == ["regressed"] * 2
    assert Path("pr.md").read_text().startswith("### evalmesh: regressed")
    resumed = evalmesh("resume", "latest", "--json")
    assert resumed.status == 1 and resumed.json["evaluations"].keys() == {"good", "short"}


def test_a_run_that_stopped_early_says_so_and_a_resume_finishes_it(evalmesh):
    write_rows("rows.jsonl", [{"id": n, "question": n} for n in range(500)])
    evalmesh(*RUN, "--task", "tasks.py:steady", "--out", "baseline.jsonl")
    early = (*RUN, "--task", "tasks.py:sloppy", "--baseline", "baseline.jsonl", "--stop-early")
    done = evalmesh(*early, "--repeats", 2, "--out", "report.html")
    assert done.status == 1 and "It stopped early" in done.out
    assert all(text in Path("report.html").read_text() for text in ("stopped early", "Regressed: good."))
    assert evalmesh("resume", "latest", "--out", "all.jsonl").status == 1
    assert [(row["repeat"], row["status"] == "pending") for row in read_rows("all.jsonl")] == [
        (0, False),
        (1, False),
    ] * 500
    assert evalmesh(*early, "--min-pass-rate", 0.5).status == evalmesh(*RUN, "--stop-early").status == 2


def test_show_lists_every_item_that_flips(evalmesh):
    write_rows(
        "rows.jsonl", [{"id": n // 2, "output": "good" if n % 2 or n >= 30 else "bad"} for n in range(40)]
    )
    assert "and 5 more" in evalmesh(*RUN).out
    assert "1 of 2 passed, id 14: bad" in evalmesh("show", "latest", "--flips").out
    flips = evalmesh("show", "latest", "--flips", "--json").json["flips"]
    assert flips == {"good": [{"passed": [n + 1], "failed": [n]} for n in range(0, 30, 2)], "short": []}


HOSTILE = [
    "<img src=x> **b** [a](b) `c` | &amp; \\| _i_ ~~s~~",
    "@team #1 https://example.com :+1: $x$ | `` <b>",
    "``` ]]> </failure> \x00\x1b\uffff\n# heading",
    "1. a list",
]


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_stays_text_in_markdown_xml_and_html(evalmesh, text):
    Path("named.py").write_text(
        "from evalmesh import simple_eval\n"
        f"EVALS = [simple_eval({text!r}, lambda row: row['response'] == 'ok')]"
    )
    for answer in ("ok", text):
        write_rows("rows.jsonl", [{"id": n, "question": text, "response": answer} for n in range(10)])
        evalmesh(
            "run", "rows.jsonl", "--evals", "named.py", "--name", "before" if answer == "ok" else "<b>*after*"
        )
    for suffix in ("md", "xml", "html"):
        command = ("run", "rows.jsonl", "--evals", "named.py", "--baseline", "before", "--min-pass-rate", 1)
        assert evalmesh(*command, "--out", f"report.{suffix}").status == 1

    shown = text.replace("\x00", "\\x00").replace("\x1b", "\\x1b").replace("\n", "\\n")
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(Path("report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline"}
    assert shown in ["".join(child.content for child in token.children or ()) for token in tokens]
    assert not any("@" in child.content for child in inline if child.type == "text")
    kinds = [token.type for token in tokens]
    assert kinds.count("heading_open") == 1 and "list_item_open" not in kinds
    markup = [token.content.strip() for token in tokens if token.type == "html_block"]
    assert all(re.fullmatch(r"<details><summary>[A-Za-z ]+</summary>|</details>", each) for each in markup)
    names = [case.get("name") for case in ElementTree.parse("report.xml").iter("testcase")]
    assert shown.replace("\uffff", "\ufffd") in names
    assert "<img" not in Path("report.html").read_text()


@pytest.mark.parametrize(
    "options, failures, errors",
    [
        (("--task", "tasks.py:sloppy", "--min-pass-rate", "good=0.9"), 1, 0),
        (("--task", "tasks.py:sloppy", "--min-pass-rate", "good.misspelt=0.1"), 1, 0),
        (("--task", "tasks.py:crashing", "--max-error-rate", "0.3"), 0, 0),
        (("--task", "tasks.py:crashing"), 0, 1),
    ],
)
def test_a_later_export_keeps_the_gates_of_the_run(evalmesh, options, failures, errors):
    evalmesh(*RUN, *options)
    assert evalmesh("export", "latest", "junit.xml").status == 0
    report = ElementTree.parse("junit.xml")
    assert [len(report.findall(f".//{kind}")) for kind in ("failure", "error")] == [failures, errors]
