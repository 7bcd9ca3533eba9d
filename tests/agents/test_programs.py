"""Both sides of the protocol, against each other and against the agentevals SDK."""

import json
import os
import subprocess
import sys
from pathlib import Path

import agentevals_evaluator_sdk as sdk
import pytest

from evalmesh import Skip, async_evaluator, blocking_evaluator
from evalmesh.agents import EvalInput, EvalResult, EvalStatus, ProgramEvaluator, evaluator
from evalmesh.core.loading import load_file
from evalmesh.files import read_table
from tests.services import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples" / "agents"
TURN = {"user_content": "Où?", "intermediate_steps": {"tool_calls": [{"name": "find", "args": {"id": 1}}]}}
RECORD = {"invocations": [TURN, {"user_content": "Thanks", "later_field": 1}]}
STDIN = sdk.EvalInput(metric_name="m", **RECORD).model_dump_json()


def outcome(evaluation, record=RECORD):
    (only,) = blocking_evaluator(evaluation).run(record).batch.results
    return only


def python(code, **options):
    return ProgramEvaluator([sys.executable, "-S", "-c", code], name="check", **options)


def write_program(folder, body, library="evalmesh.agents", kind="def"):
    path = folder / "check.py"
    path.write_text(
        f"import atexit, os, sys\nfrom {library} import EvalResult, evaluator\n"
        f"@evaluator\n{kind} check(input):\n    {body}\nif __name__ == '__main__':\n    check.run()\n"
    )
    return path


def start(path, stdin=STDIN):
    return subprocess.run([sys.executable, path], input=stdin, capture_output=True, encoding="utf-8")


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("library", ["agentevals_evaluator_sdk", "evalmesh.agents"])
def test_a_program_on_either_library_gets_the_whole_input(tmp_path, library):
    path = write_program(tmp_path, "return EvalResult(score=0.6, details=input.model_dump())", library)
    program = ProgramEvaluator(path, threshold=0.7, config={"limit": 2})
    result = outcome(program, {**RECORD, "expected_invocations": [TURN]})
    sent = sdk.EvalInput(
        protocol_version="1.1",
        metric_name="check",
        threshold=0.7,
        config={"limit": 2},
        expected_invocations=[TURN],
        **RECORD,
    )
    assert (result.status, result.value.score, result.value.details) == ("failed", 0.6, sent.model_dump())


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_stdout_holds_only_a_result_that_the_sdk_accepts(tmp_path, kind):
    noise = "print('a'); os.system('echo b'); atexit.register(print, 'c')"
    result = "EvalResult(score=True, status='FAILED', per_invocation_scores=[1, None], details={'é': 1})"
    done = start(write_program(tmp_path, f"{noise}; return {result}", kind=kind))
    assert sdk.EvalResult.model_validate_json(done.stdout, strict=True) == sdk.EvalResult(
        score=1, status="FAILED", per_invocation_scores=[1, None], details={"é": 1}
    )
    assert (done.returncode, done.stderr.split()) == (0, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("body", "stdin", "message"),
    [
        ("pass", "", "nothing on stdin"),
        ("pass", '{"metric_name": "m", "invocations": 3}', "$.invocations"),
        ("pass", '{"metric_name": "m", "protocol_version": "2.0"}', "must be 1.x"),
        ("return 1 / 0", STDIN, "ZeroDivisionError"),
        ("sys.exit(0)", STDIN, "SystemExit"),
        ("return 0.5", STDIN, "must return an EvalResult"),
        ("r = EvalResult(1); r.score = 2; return r", STDIN, "from 0 to 1"),
    ],
    ids=lambda value: value[:20],
)
def test_our_program_fails_on_stderr(tmp_path, body, stdin, message):
    done = start(write_program(tmp_path, body), stdin)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_our_program_does_without_the_core(tmp_path):
    done = start(write_program(tmp_path, "return EvalResult(1, details={'loaded': list(sys.modules)})"))
    assert not {"evalmesh.core", "asyncio", "subprocess"} & set(json.loads(done.stdout)["details"]["loaded"])


@pytest.mark.parametrize(
    ("written", "status", "score"),
    [
        ('{"score": 0.5, "later_field": 1}', "passed", 0.5),
        ('{"score": 0.4, "status": null}', "failed", 0.4),
        ('{"score": 0, "status": "PASSED"}', "passed", 0.0),
        ('{"score": true, "status": "FAILED"}', "failed", 1.0),
        ('{"score": 0, "status": "NOT_EVALUATED"}', "skipped", None),
    ],
)
def test_an_explicit_status_beats_the_threshold(written, status, score):
    result = outcome(python(f"print({written!r})"))
    assert (result.status, result.value.score) == (status, score)


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [
        ("import sys; sys.exit('x' * 99999 + 'the end')", "program_failed", "xthe end"),
        ("print('{\"score\": 1}'); exit = 1 / 0", "program_failed", "exited with status 1"),
        ("import os; os.kill(os.getpid(), 9)", "program_failed", "signal 9"),
        ("import os; os.write(2, b'no key \\xff')", "bad_return", "wrote nothing. Its stderr ends:\nno key"),
        ("print('debug'); print('{\"score\": 1}')", "bad_return", "It wrote 'debug"),
        ("print('{\"score\": 1.5}')", "bad_return", "not 1.5"),
        ("print('{\"score\": null}')", "bad_return", "$.score"),
        ("while True: print('x' * 99999)", "bad_return", "more than 16,777,216 bytes"),
    ],
)
def test_a_fault_is_an_error_and_never_a_score(code, kind, message):
    result = outcome(python(code))
    assert (result.error.kind, result.value.score) == (kind, None)
    assert message in result.error.message
    assert len(result.error.message) < 5000 and sys.executable not in result.error.message


@pytest.mark.parametrize("code", ["", "import sys; sys.stderr.write('x' * 10**6); sys.stdin.read()"])
def test_a_large_input_cannot_deadlock(code):
    record = {"invocations": [{"user_content": "x" * 10**6}]}
    assert outcome(python(code + "\nprint('{\"score\": 1}')"), record).status == "passed"


def test_a_timeout_ends_the_whole_group():
    result = outcome(ProgramEvaluator(["sh", "-c", "sleep 60 & echo $$ $! >&2; wait"], timeout_seconds=1))
    assert result.error.kind == "timeout"
    pids = result.error.message.splitlines()[1].split()
    wait_until(lambda: not any(map(is_running, pids)))


def test_a_child_left_behind_neither_delays_the_result_nor_lives_on():
    script = 'sleep 60 & echo "{\\"score\\": 1, \\"details\\": {\\"pid\\": $!}}"'
    result = outcome(ProgramEvaluator(["sh", "-c", script]))
    assert result.status == "passed"
    wait_until(lambda: not is_running(result.value.details["pid"]))


def test_no_program_outlives_its_host(tmp_path):
    host = (
        "import os, threading, time\nfrom evalmesh.agents import ProgramEvaluator\n"
        "program = ProgramEvaluator(['sh', '-c', 'cat; echo $$ > new; mv new pid; sleep 60'])\n"
        "threading.Thread(target=program.score, args=([],), daemon=True).start()\n"
        "while not os.path.exists('pid'): time.sleep(0.01)"
    )
    subprocess.run([sys.executable, "-c", host], cwd=tmp_path, check=True)
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_programs_run_side_by_side(tmp_path):
    meet = f"""
import os, time
open(os.path.join({str(tmp_path)!r}, str(os.getpid())), "w").close()
while len(os.listdir({str(tmp_path)!r})) < 4: time.sleep(0.01)
print('{{"score": 1}}')"""
    with async_evaluator(python(meet)) as scorer:
        assert [batch.passed for batch in scorer.run_many([RECORD] * 4)] == [True] * 4


def test_no_shell_reads_the_command(tmp_path):
    path = tmp_path / "a $(touch made); b"
    path.write_text("#!/bin/sh\necho '{\"score\": 1}'")
    with pytest.raises(FileNotFoundError, match="not executable"):
        ProgramEvaluator(path)
    path.chmod(0o700)
    assert ProgramEvaluator(path).score([]).passed
    assert not os.path.exists("made")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "node check.js"}, "There is no file"),
        ({"path": ["not-installed-anywhere"]}, "Cannot run"),
        ({"path": []}, "command is empty"),
        ({"path": ["sh"], "timeout_seconds": 0}, "number above 0"),
        ({"path": ["sh"], "config": "text"}, "config must be a dict"),
    ],
)
def test_a_mistake_is_refused_at_construction(arguments, message):
    with pytest.raises((FileNotFoundError, TypeError, ValueError), match=message):
        ProgramEvaluator(**arguments)


def test_the_fingerprint_follows_the_code_and_not_its_folder(tmp_path):
    def fingerprint(folder, body, **options):
        (tmp_path / folder).mkdir()
        return ProgramEvaluator(write_program(tmp_path / folder, body), **options).as_evaluation().fingerprint

    first = fingerprint("a", "pass")
    assert fingerprint("b", "pass") == first
    assert first not in (fingerprint("c", "return"), fingerprint("d", "pass", config={"limit": 1}))
    (rules := tmp_path / "rules.txt").write_text("one")
    before = fingerprint("e", "pass", depends_on=[rules])
    rules.write_text("another")
    assert fingerprint("f", "pass", depends_on=[rules]) != before


def test_the_fingerprint_follows_arguments_but_not_a_key(tmp_path):
    def fingerprint(*arguments):
        return ProgramEvaluator([sys.executable, script, *arguments]).as_evaluation().fingerprint

    script = write_program(tmp_path, "pass")
    assert fingerprint("--api-key=a", "--auth-token", "b") == fingerprint("--api-key=c", "--auth-token", "d")
    assert fingerprint("--stop-token=a") != fingerprint("--stop-token=b")


def test_the_python_example_scores_alike_as_a_program_and_in_process():
    loaded = load_file(EXAMPLES / "used_a_tool.py")
    assert loaded.constructed == [loaded.module.used_a_tool]
    rows = read_table(EXAMPLES / "turns.jsonl")
    outside = [outcome(ProgramEvaluator(EXAMPLES / "used_a_tool.py"), row).value for row in rows]
    assert outside == [outcome(loaded.module.used_a_tool, row).value for row in rows]
    assert [score.passed for score in outside] == [True, True, False]


def test_the_javascript_example(node_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(node_path).parent), prepend=os.pathsep)
    program = ProgramEvaluator(EXAMPLES / "no_repeats.js")
    statuses = [outcome(program, row).status for row in read_table(EXAMPLES / "turns.jsonl")]
    assert statuses == ["passed", "failed", "skipped"]


def test_a_decorated_coroutine_takes_options_and_changes_nothing():
    @evaluator(name="strict", threshold=0.9, config={"scores": [0.8]})
    async def check(input):
        input.invocations[0].intermediate_steps.tool_calls[0].args.clear()
        return EvalResult(input.config["scores"].pop(), details={"reason": input.metric_name})

    for _ in range(2):
        result = outcome(check)
        assert (result.status, result.value.score, result.value.reasoning) == ("failed", 0.8, "strict")
    assert TURN["intermediate_steps"]["tool_calls"][0]["args"] == {"id": 1}


def test_a_decorated_function_stays_callable():
    @evaluator
    def check(input):
        return EvalResult(len(input.invocations[0].intermediate_steps.tool_calls), "PASSED")

    assert check(EvalInput(metric_name="m", **RECORD)) == EvalResult(1.0, EvalStatus.PASSED)


def test_skip_means_not_evaluated_either_way(tmp_path):
    def check(input):
        raise Skip("no tools")

    program = ProgramEvaluator(write_program(tmp_path, "from evalmesh import Skip; raise Skip('no tools')"))
    assert outcome(program).value == outcome(evaluator(check)).value
    assert outcome(program).status == "skipped"
