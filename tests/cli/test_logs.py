import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from evalmesh import blocking_evaluator, simple_eval
from evalmesh.experiments import Dataset, Experiment, evaluate
from evalmesh.files import input_file

CHECK = ("--check", "regex_search:pattern=yes", "--json")


def lines(*replies):
    return "".join(json.dumps({"response": each}) + "\n" for each in replies).encode()


@pytest.fixture
def logs(scratch_store):
    Path("logs/old").mkdir(parents=True)
    Path("logs/a.jsonl").write_bytes(lines("yes 1", "no 2"))
    Path("logs/app.log").touch()
    Path("logs/app.log.1.gz").write_bytes(gzip.compress(lines("yes 3")))
    Path("logs/old/c.csv.gz").write_bytes(gzip.compress(b"Replies\n\nid;response\n4;yes 4\n"))
    Path("logs/.hidden").write_text("Not rows.")


@pytest.mark.parametrize(
    "data, replies",
    [
        (["logs"], ["yes 1", "no 2", "yes 3", "yes 4"]),
        (["logs/**/*.gz"], ["yes 3", "yes 4"]),
        (["logs/app.log.1.gz", "logs/a.jsonl", "logs/a.*"], ["yes 3", "yes 1", "no 2"]),
    ],
)
def test_folders_patterns_and_gzip_are_read_in_order(evalmesh, logs, data, replies):
    assert evalmesh("run", *data, *CHECK).status == 0
    assert [row["response"] for row in Experiment.get("latest").data["inputs"]] == replies
    assert evalmesh("resume", "latest", "--json").json["reused"]["outcomes"] == len(replies)
    assert evalmesh("export", "latest", "logs/a.jsonl").status == (2 if "yes 1" in replies else 0)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("b.jsonl.gz", gzip.compress(lines("a") + b"{broken\n"), "logs/b.jsonl.gz, line 2"),
        ("b.jsonl.gz", gzip.compress(lines("a", "b"))[:-12], "cut short"),
        ("b.jsonl.gz", gzip.compress(b" " * 2**22), "over 200 times its size"),
        ("notes.md", b"Read me.", "logs/notes.md: the suffix must give the format"),
    ],
    ids=["bad line", "cut short", "too large", "other format"],
)
def test_no_file_is_passed_over(evalmesh, logs, monkeypatch, name, content, message):
    monkeypatch.setattr(input_file, "MAX_LOADED_BYTES", 2**20)
    Path("logs", name).write_bytes(content)
    done = evalmesh("run", "logs", *CHECK)
    assert done.status == 2 and message in done.err and Experiment.recent() == []


@pytest.mark.parametrize(
    "content",
    [
        lines("yes", "no"),
        lines("yes", "no").decode().encode("utf-16"),
        gzip.compress(lines("yes", "no")),
        b"id,response\n1,yes\n2,no\n",
        b'[{"reply": "yes"},\n{"reply": "no"}]',
    ],
    ids=["jsonl", "utf-16", "gzip", "csv", "json"],
)
def test_rows_can_be_piped_in(content):
    done = subprocess.run(
        [sys.executable, "-m", "evalmesh", "run", "-", *CHECK], input=content, capture_output=True
    )
    assert json.loads(done.stdout)["evaluations"]["regex_search"]["mean"] == 0.5


def test_a_trace_that_is_spread_over_two_files_is_one_row(evalmesh):
    def export(span_id, start, question):
        messages = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps(
                [{"role": "user", "parts": [{"type": "text", "content": question}]}]
            ),
            "gen_ai.output.messages": json.dumps(
                [{"role": "assistant", "parts": [{"type": "text", "content": "yes"}]}]
            ),
        }
        attributes = [{"key": key, "value": {"stringValue": value}} for key, value in messages.items()]
        span = {
            "traceId": "ab" * 16,
            "spanId": span_id * 16,
            "startTimeUnixNano": start,
            "attributes": attributes,
        }
        return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()

    Path("1.jsonl.gz").write_bytes(gzip.compress(export("1", 1, "Is it in?")))
    Path("2.jsonl").write_bytes(export("2", 2, "Can I have it?"))
    assert evalmesh("run", "*.jsonl*", *CHECK).json["rows"] == 1


def test_failures_become_a_dataset_that_can_be_run_by_its_name(evalmesh):
    def down(record):
        raise ConnectionError

    lenient = simple_eval("judge", down).with_fallback(lambda reply: False)
    with blocking_evaluator(lambda reply: "yes" in reply, lenient, save_to="chat") as evaluator:
        for question, reply in [("A?", "no"), ("A?", "never"), ("B?", "yes"), ("C?", "no")]:
            evaluator.run(
                {"question": question, "reply": reply, "reference": "yes"}, attributes={"model": "m"}
            )
    assert evalmesh("collect", "chat", "hard", "--since", "1h").out == "Added 2 new cases to hard.\n"
    assert Experiment.get("chat").collect_failures("hard") == 0
    assert Experiment.get("chat").collect_failures("other", evaluation="judge") == 0
    first, _ = Dataset.get_by_name("hard")
    assert (first.inputs, first.expected_outputs) == ({"question": "A?", "reply": "no"}, {"reference": "yes"})
    assert first.metadata == {"model": "m", "source_name": "chat", "failed": "<lambda>"} | {
        "source_id": first.metadata["source_id"]
    }
    Path("app.py").write_text("def answer(question):\n    return 'yes'\n")
    done = evalmesh("run", "hard", "--task", "app.py:answer", "--check", "exact_match", "--json").json
    assert (done["dataset_name"], done["evaluations"]["exact_match"]["passed"]) == ("hard", 2)
    assert evaluate("hard", evaluators=[lambda reply: reply == "no"]).summary.metrics[0].passed == 2
    assert "It has:" in evalmesh("collect", "chat", "hard", "--evaluation", "absent").err
