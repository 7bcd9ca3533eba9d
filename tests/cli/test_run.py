import csv
import json
import os
from pathlib import Path

import pytest

from evalmesh.cli.checks import load_check, load_for_worker
from evalmesh.cli.invocation import Invocation
from evalmesh.experiments import evaluate
from evalmesh.experiments.tasks import task_evaluation
from tests.cli.commands import read_rows, start, write_rows
from tests.files.test_typed_tables import save_workbook
from tests.judges.endpoint import KEY, Endpoint, failure

EVALS = """
from evalmesh import custom_eval

def words(text):
    return text.split()

@custom_eval(threshold=0.5)
def refund(inputs):
    print("Noise on stdout.")
    return "refund" in words(inputs["response"])

def length(response):
    return len(response)
"""
RUN = ("run", "rows.jsonl", "--evals", "evals.py")


@pytest.fixture(autouse=True)
def files(scratch_store):
    Path("evals.py").write_text(EVALS)
    write_rows(
        "rows.jsonl", [{"id": n, "tier": n % 2, "response": "a refund" if n else "no"} for n in range(4)]
    )


def test_a_run_is_saved_listed_shown_and_exported(evalmesh):
    done = evalmesh(*RUN, "--json", "--out", "out.jsonl")
    assert done.status == 0 and "Noise" in done.err
    run_id, refund = done.json["run_id"], done.json["evaluations"]["refund"]
    assert (done.json["rows"], list(done.json["evaluations"])) == (4, ["refund", "length"])
    assert [refund[name] for name in ("passed", "failed", "measured", "skipped", "errors", "mean")] == [
        3,
        1,
        0,
        0,
        0,
        0.75,
    ]
    assert [row["record"] for row in read_rows("out.jsonl")] == read_rows("rows.jsonl")
    assert [each["status"] for each in read_rows("out.jsonl")[0]["outcomes"]] == ["failed", "measured"]
    assert evalmesh("runs", "--json").json == [done.json] == [evalmesh("show", run_id[:6], "--json").json]
    assert run_id in evalmesh("runs").out
    shown = evalmesh("show", "rows", "--by", "tier").out
    assert "4 of 4 scored" in shown and shown.count("2 of 2 scored") == 4
    assert evalmesh("export", "latest", "out.json").status == 0
    assert json.loads(Path("out.json").read_text())["items"] == read_rows("out.jsonl")
    assert evalmesh("export", "latest", "rows.jsonl").status == 2
    assert evalmesh(*RUN, "--limit", 2, "--json").json["rows"] == 2


@pytest.mark.parametrize(
    "encoding, option", [("utf-16", []), ("utf-8-sig", []), ("cp1252", ["--encoding", "cp1252"])]
)
def test_a_spreadsheets_file_scores_as_a_clean_one(evalmesh, encoding, option):
    Path("rows.csv").write_text("Replies, März;\n;\nID;Response\n0042;=1+1 refund\n;\n3.10;Grüße\n", encoding)
    assert evalmesh("run", "rows.csv", "--evals", "evals.py", "--out", "out.csv", *option).status == 0
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        rows = [(row["ID"], row["Response"], row["refund.status"]) for row in csv.DictReader(file)]
    assert rows == [("0042", "'=1+1 refund", "passed"), ("3.10", "Grüße", "failed")]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (
            ["--check", "contains"],
            "the columns are: id, tier, response. Say what is meant, as in --map expected=tier",
        ),
        (["--map", "response=reply"], "(mapped to 'reply')"),
        (["--map", "response"], "PARAM=COLUMN"),
        (["--check", "nothing"], "Choose from"),
        (["--check", "regex_search"], "regex_search:pattern=VALUE"),
        (["--check", "contains:case=1"], "no setting 'case'"),
        (["--check", "contains:threshold=high"], "must be a number"),
        (["--task", "evals.py:answer"], "no function 'answer'"),
        (["--evals", "absent.py"], "no file absent.py"),
        (["--evals", "broken.py"], "broken.py, line 2: ZeroDivisionError"),
        (["--evals", "eager.py"], "__main__"),
        (["--out", "rows.jsonl"], "this is an input"),
        (["--out", "out.txt"], "the suffix"),
        (["--out", "absent/out.csv"], "folder does not exist"),
        (["--baseline", "absent"], "no run 'absent'"),
        (["--baseline", "absent.jsonl"], "absent.jsonl"),
        (["--backend", "nothing://user:hunter2@host"], "no backend 'nothing'"),
        (["--min-pass-rate", "90"], "from 0 to 1"),
        (["--rate-limit", "0"], "above 0"),
        (["--key", "absent"], "not one of the fields"),
    ],
)
def test_bad_usage_starts_nothing_and_leaves_the_earlier_output(evalmesh, arguments, message):
    Path("broken.py").write_text("x = 1\n1 / 0\n")
    Path("eager.py").write_text("from evalmesh.experiments import evaluate\nevaluate([{'a': 1}], len)\n")
    Path("out.jsonl").write_text("earlier")
    done = evalmesh(*RUN, "--out", "out.jsonl", *arguments)
    assert done.status == 2 and message in done.err and "hunter2" not in done.err
    assert Path("out.jsonl").read_text() == "earlier" and evalmesh("runs", "--json").json == []


def test_a_guessed_encoding_is_named(evalmesh, caplog):
    assert evalmesh(*RUN).status == 0 and "--encoding" not in caplog.text
    Path("rows.csv").write_text("response\nGrüße aus Köln und schöne Tage\n", "cp1252")
    assert "pass --encoding" in start("run", "rows.csv", "--evals", "evals.py").communicate()[1]
    evaluate("rows.csv", evaluators=[lambda response: True])
    assert "'rows.csv' as cp1252" in caplog.text


def test_a_workbook_with_two_sheets_of_rows_needs_one_named(evalmesh):
    save_workbook("book.xlsx", march=[["response"], ["no"]], april=[["response"], ["yes"], ["yes"]])
    run = "run", "book.xlsx", "--check", "regex_search:pattern=yes", "--json"
    refused = evalmesh(*run)
    assert refused.status == 2 and "['march', 'april']" in refused.err and "--sheet" in refused.err
    assert evalmesh(*run, "--sheet", "april").json["rows"] == 2
    assert evalmesh("resume", "latest", "--json").json["reused"]["outcomes"] == 2


def test_a_bad_row_is_found_before_any_work(evalmesh):
    Path("rows.csv").write_text("id,response\n" + "1,fine\n" * 2000 + "2,one,too many\n")
    done = evalmesh("run", "rows.csv", "--evals", "evals.py")
    assert done.status == 2 and "2002" in done.err and "Noise" not in done.out


def test_gates(evalmesh):
    assert [evalmesh(*RUN, "--min-pass-rate", rate).status for rate in (0.75, 0.8)] == [0, 1]
    write_rows("rows.jsonl", [{"response": "a refund"}] * 3 + [{"response": None}])
    assert [evalmesh(*RUN, *option).status for option in ([], ["--max-error-rate", 0.25])] == [3, 0]
    assert "item 4, refund: AttributeError" in evalmesh("show", "latest").out


def test_a_baseline_gates_a_release_in_a_fresh_store(evalmesh, monkeypatch):
    def run(worse, *options, count=30):
        write_rows(
            "rows.jsonl",
            [{"q": n, "response": "a return" if n < worse else "a refund"} for n in range(count)],
        )
        return evalmesh(*RUN, *options)

    run(0, "--out", "baseline.jsonl")
    monkeypatch.setenv("EVALMESH_URL", "sqlite:///fresh.db")
    assert run(2, "--baseline", "baseline.jsonl").status == 0
    failed = run(10, "--baseline", "baseline.jsonl", "--json")
    assert failed.status == 1 and failed.json["comparison"]["metrics"][0]["verdict"] == "regressed"
    assert evalmesh("compare", "baseline.jsonl", "latest").status == 1
    assert run(0, "--baseline", "latest", count=10).status == 3


def test_a_task_never_sees_the_column_that_is_expected(evalmesh):
    Path("bot.py").write_text("async def answer(inputs):\n    return {'reply': ' '.join(inputs), 'n': 1}\n")
    write_rows("rows.jsonl", [{"question": "?", "gold": "question"}])
    options = [
        "--task",
        "bot.py:answer",
        "--check",
        "exact_match",
        "--map",
        "expected=gold",
        "--map",
        "output=reply",
    ]
    assert evalmesh("run", "rows.jsonl", *options, "--min-pass-rate", 1, "--out", "out.jsonl").status == 0
    [row] = read_rows("out.jsonl")
    assert (row["record"], row["outputs"]["reply"]) == ({"question": "?", "gold": "question"}, "question")
    assert (
        "no evaluation has that parameter" in evalmesh("run", "rows.jsonl", *options, "--map", "a=gold").err
    )


def test_a_judged_run_resumes_from_another_folder_and_saves_no_key(evalmesh, monkeypatch, tmp_path):
    refused = [True]
    with Endpoint(lambda request: failure(401) if refused else None) as endpoint:
        for name, value in {
            **endpoint.env,
            "EVALMESH_MODEL": "",
            "EVALMESH_URL": f"sqlite:///{tmp_path}/s.db",
        }.items():
            monkeypatch.setenv(name, value)
        stopped = evalmesh(
            "run", "rows.jsonl", "--check", "coherence", "--model", "openai/judge", "--out", "o.jsonl"
        )
        assert stopped.status == 3 and "evalmesh resume" in stopped.err
        refused.clear()
        os.chdir("/")
        resumed = start("resume", "latest", "--json")
        assert json.loads(resumed.communicate()[0])["evaluations"]["coherence"]["passed"] == 4
    assert endpoint.requests[-1].body["model"] == "judge" and len(read_rows(tmp_path / "o.jsonl")) == 4
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.glob("s.db*"))


@pytest.mark.parametrize(
    "url",
    [
        "celery+redis://:hun/ter@2@host:6379/0",
        "temporal://host/ns?api_key=hunter2",
        "ray://host?a=1&token=hunter2",
    ],
)
def test_a_secret_is_not_stored_and_comes_back_from_the_environment(url, monkeypatch):
    stored = Invocation(folder=".", data="rows.csv", backend=url).stored()
    assert "hun" not in str(stored) and "host" in stored["backend"]
    with pytest.raises(ValueError, match="EVALMESH_BACKEND"):
        Invocation(**stored).resumed()
    monkeypatch.setenv("EVALMESH_BACKEND", url)
    assert Invocation(**stored).resumed().backend == url
    checks = ['program:path=a.py,config={"api_key": "hunter2"}']
    stored = Invocation(folder=".", data="rows.csv", checks=checks).stored()
    assert "hunter2" not in str(stored) and Invocation(**stored).resumed(checks=checks).checks == checks
    with pytest.raises(ValueError, match="--check"):
        Invocation(**stored).resumed()


def test_users_text_cannot_drive_the_terminal(evalmesh):
    Path("echo.py").write_text(
        "def label(response):\n    return response\n\ndef broken(response):\n    raise ValueError(response)\n"
    )
    write_rows("rows.jsonl", [{"response": "\x1b[2J\x9b[bold]\n"}])
    for arguments in (["run", "rows.jsonl", "--evals", "echo.py"], ["show", "latest", "--by", "response"]):
        shown = evalmesh(*arguments).out
        assert r"\x1b[2J\x9b[bold]\n" in shown and "\x1b" not in shown


def test_a_checks_settings_take_their_declared_types():
    check = load_check("regex_search:pattern=42,x:y,name=7:threshold=1")
    assert (check.pattern.pattern, check.name, check.threshold) == ("42,x:y", "7", 1.0)
    assert load_check("contains:case_sensitive=False").case_sensitive is False
    assert load_check('valid_json:schema={"type": "array"}').score("{}").passed is False


def test_a_worker_offers_a_scripts_functions_as_tasks():
    offered = {
        (each.name, each.fingerprint) for each in load_for_worker(["evals.py"], ["contains"], None, None)
    }
    from evalmesh.core.loading import load_file
    from evalmesh.evaluators import Contains

    for wanted in (task_evaluation(load_file("evals.py").module.words), Contains().as_evaluation()):
        assert (wanted.name, wanted.fingerprint) in offered


def test_the_usual_path_imports_nothing_heavy():
    process = start(*RUN, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0 and "sqlite3" in imported
    assert not imported & {
        "alembic",
        "sqlalchemy",
        "asyncio",
        "scipy",
        "numpy",
        "aiohttp",
        "opentelemetry",
        "rich",
    }


def test_a_mapped_right_answer_is_the_column_though_the_output_has_that_key(evalmesh):
    Path("bot.py").write_text("def bot(inputs):\n    return {'response': 'no'}")
    options = "--task", "bot.py:bot", "--check", "exact_match", "--map", "expected=response", "--json"
    metric = evalmesh("run", "rows.jsonl", *options).json["evaluations"]["exact_match"]
    assert (metric["passed"], metric["failed"]) == (1, 3)


def test_no_check_is_left_out_unseen(evalmesh):
    more = """
def size(response):
    size = len(response)
    return size

def depth(response):
    return response.startswith("a") and depth(response[1:])
"""
    Path("evals.py").write_text(EVALS + more)
    done = evalmesh(*RUN, "--json")
    assert list(done.json["evaluations"]) == ["refund", "length", "size", "depth"]
    assert "uses words: taken for a helper" in done.err


def test_a_child_process_does_not_spoil_the_json():
    Path("evals.py").write_text("import os\ndef loud(response):\n    return os.system('echo noise') == 0")
    out, err = start(*RUN, "--json").communicate()
    assert json.loads(out)["rows"] == 4 and "noise" in err


@pytest.mark.parametrize(
    "settings, cause", [("", "No judge"), (":model=openai/x,credential=unset", "no key")]
)
def test_a_judge_without_a_model_or_key_saves_no_run(evalmesh, settings, cause):
    done = evalmesh("run", "rows.jsonl", "--check", f"conciseness{settings}")
    assert done.status == 2 and cause in done.err
    assert evalmesh("runs", "--json").json == []


def test_a_resume_in_a_shell_without_the_model_keeps_the_verdicts(evalmesh, monkeypatch):
    with Endpoint() as endpoint:
        for name, value in endpoint.env.items():
            monkeypatch.setenv(name, value)
        assert evalmesh("run", "rows.jsonl", "--check", "conciseness").status == 0
        monkeypatch.delenv("EVALMESH_MODEL")
        assert evalmesh("resume", "latest").status == 2
    assert evalmesh("show", "latest", "--json").json["evaluations"]["conciseness"]["passed"] == 4


@pytest.mark.parametrize(
    "fourth, is_suggested",
    [({"other": "x"}, False), ({"reply": "bug"}, False), ({"reply": "outage"}, True)],
    ids=["missing field", "bug", "outage"],
)
def test_a_resume_is_suggested_only_if_it_could_mend_an_error(evalmesh, fourth, is_suggested):
    write_rows("odd.jsonl", [{"reply": "a"}, {"other": "b"}, {"reply": "c"}, fourth])
    Path("moody.py").write_text(
        "def moody(reply):\n"
        "    if reply in ('bug', 'outage'):\n"
        "        raise KeyError(reply) if reply == 'bug' else ConnectionError()\n"
        "    return True\n"
    )
    done = evalmesh("run", "odd.jsonl", "--evals", "moody.py")
    assert (done.status, "evalmesh resume" in done.out + done.err) == (3, is_suggested)
