"""For your own tests: a judge that needs no model, and an assertion that explains itself."""

import copy
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from evalmesh.core.batch import BatchEvalResult
from evalmesh.core.outcome import Outcome, Score, ScoreStatus
from evalmesh.core.usage import Usage
from evalmesh.judges import Judge, Reply
from evalmesh.judges.material import take_apart
from evalmesh.runner.handle import EvaluatorResult

MAX_EXPLAINED = 20

_lock = threading.Lock()


class Call(msgspec.Struct, frozen=True):
    """What a `FakeJudge` was sent."""

    instructions: str
    material: str
    schema: dict[str, Any]


class FakeJudge(Judge):
    """Gives its `replies` in turn, and repeats the last. `calls` holds what it was asked.

    A reply is a verdict (a choice, a list of choices, a probability), a dict of answers, raw text, an
    exception to raise, or a function of the `Call` that returns one of those.

        assert Coherence(FakeJudge("yes")).score("It arrives tomorrow.").passed
    """

    def __init__(self, replies: Any) -> None:
        script = _Script(list(replies) if isinstance(replies, list | tuple) else [replies])
        if not script.replies:
            raise ValueError("A FakeJudge needs at least one reply.")
        super().__init__(script, max_retries=0)
        self.model, self.calls = "fake", script.calls

    def _spent(self, reply: Reply) -> Usage | None:
        return reply.usage  # It costs nothing, unless its script says so.


class _Script:
    __name__ = "fake"

    def __init__(self, replies: Sequence[Any]) -> None:
        self.replies = replies
        self.calls: list[Call] = []

    def fingerprint_settings(self) -> object:
        return self.replies

    async def __call__(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> object:
        call = Call(*take_apart(messages[0]["content"], messages[1]["content"]), schema)
        with _lock:
            reply = self.replies[min(len(self.calls), len(self.replies) - 1)]
            self.calls.append(call)
        if callable(reply):
            reply = reply(call)
        if isinstance(reply, BaseException):
            raise copy.copy(reply)
        _, *answers = schema["properties"]
        is_choice = reply in schema["properties"][answers[0]].get("enum", ())
        if isinstance(reply, str | Mapping | Reply) and not is_choice:
            return reply
        return {"explanation": "A scripted verdict.", **dict.fromkeys(answers, reply)}


def assert_passes(result: object, *, allow_fallback: bool = False) -> None:
    """Raise `AssertionError` unless something passed and nothing failed or erred, in every record.

    It takes what `run`, `run_many`, `evaluate` or a built-in's `score` returns, or an experiment. A
    fallback's answer fails it too, since the real check did not run, unless `allow_fallback` is set.

        assert_passes(blocking_evaluator(Coherence(judge)).run({"response": reply}))
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    records = list(_records(result))
    if not records:
        raise AssertionError("There are no results, so nothing passed.")
    found = (_problems(record, allow_fallback) for record in records)
    problems = [(number, lines) for number, lines in enumerate(found, 1) if lines]
    if not problems:
        return
    if len(records) == 1:
        raise AssertionError("\n".join(problems[0][1]))
    report = [f"{len(problems)} of {len(records)} records did not pass."]
    for number, lines in problems[:MAX_EXPLAINED]:
        report += [f"Record {number}:", *(f"  {line}" for line in lines)]
    if len(problems) > MAX_EXPLAINED:
        report.append(f"And {len(problems) - MAX_EXPLAINED} more.")
    raise AssertionError("\n".join(report))


def _records(result: Any) -> Iterator[Sequence[Outcome | Score]]:
    if isinstance(result, EvaluatorResult):
        result = result.batch
    if isinstance(result, BatchEvalResult):
        yield result.results
    elif isinstance(result, Outcome | Score):
        yield [result]
    elif item := getattr(result, "experiment_item", None):
        failed = Score(name="The task", reasoning=item.error_message, status=ScoreStatus.FAILED)
        yield [failed] if item.error_message else result.outcomes
    elif isinstance(each := getattr(result, "results", result), Iterable) and not isinstance(each, str):
        items = list(each)
        if items and all(isinstance(item, Outcome | Score) for item in items):
            yield items
        else:
            for item in items:
                yield from _records(item)
    else:
        raise TypeError(f"assert_passes takes results or scores, not {type(result).__name__}.")


def _problems(record: Sequence[Outcome | Score], allow_fallback: bool) -> list[str]:
    scores = [each.value if isinstance(each, Outcome) else each for each in record]
    bad = [
        _explain(each, score)
        for each, score in zip(record, scores, strict=True)
        if score.passed is False
        or score.status == ScoreStatus.FAILED
        or (_is_fallback(each) and not allow_fallback)
    ]
    if bad or any(score.passed for score in scores):
        return bad
    return ["Nothing gave a verdict.", *map(_explain, record, scores)]


def _is_fallback(given: Outcome | Score) -> bool:
    return isinstance(given, Outcome) and given.degraded


def _explain(given: Outcome | Score, score: Score) -> str:
    names = (given.eval_name if isinstance(given, Outcome) else score.evaluator_name, score.name)
    name = ".".join(dict.fromkeys(filter(None, names))) or "The score"
    if isinstance(given, Outcome) and given.error:
        return f"{name} had an error ({given.error.kind}): {given.error.message}"
    if score.status != ScoreStatus.SUCCESS:
        what = "had an error" if score.status == ScoreStatus.FAILED else "was skipped"
    else:
        facts = filter(None, (None if score.value is None else f"{score.value:g}", score.label))
        verdict = {True: "passed", False: "failed", None: "only measured"}[score.passed]
        what = f"{verdict} ({', '.join(facts) or 'no score'})"
    if _is_fallback(given):
        what = f"did not answer, and its fallback {what}"
    return f"{name} {what}" + (f": {score.reasoning}" if score.reasoning else "")
