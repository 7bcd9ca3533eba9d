import asyncio
import dataclasses
import functools

import msgspec
import pydantic
import pytest

import evalmesh
from evalmesh import EvalBuilder, Score, async_evaluator, blocking_evaluator, custom_eval, simple_eval
from evalmesh.evaluators import Evaluator, evaluator
from tests.helpers import statuses


@custom_eval(name="mentions_refund", required_fields=["response"], threshold=0.7)
def mentions_refund(inputs):
    return {"score": float("refund" in inputs["response"])}


@custom_eval
async def bare(inputs):
    await asyncio.sleep(0)
    return 0.7


def has_source(response: str, *, context: str, strict: bool = False) -> bool:
    return context in response and not strict


class WordCount(Evaluator):
    def __init__(self, limit=50):
        super().__init__()
        self.limit = limit

    def score(self, response):
        words = len(response.split())
        return Score(name="words", evaluator_name=self.name, value=words, passed=words <= self.limit)


class Polite(Evaluator):
    async def score(self, response):
        return "please" in response


@evaluator()
def exact(answer, question, truth):
    return answer == truth["answer"]


def test_every_style_runs_in_every_mode(make_evaluator):
    built = EvalBuilder("built").version("1.2.0").require("response").threshold(0.6).evaluator(lambda _: 0.6)
    brief = simple_eval("brief", lambda inputs: min(40 / len(inputs["response"]), 1))
    deferred = simple_eval("deferred", lambda inputs: bare(inputs))
    checks = [mentions_refund, bare, has_source, WordCount(), Polite(), exact, built.build(), brief, deferred]
    record = {"response": "a refund please", "context": "refund", "outputs": 1, "inputs": {}}
    batch = make_evaluator(*checks).run({**record, "ground_truths": {"answer": 1}}).wait(20)
    assert statuses(batch) == ["passed"] * len(checks)
    names = "mentions_refund bare has_source WordCount Polite exact built brief deferred"
    assert [outcome.eval_name for outcome in batch.results] == names.split()


def test_a_decorated_function_stays_callable():
    assert mentions_refund({"response": "refund"}) == {"score": 1.0}
    assert exact(1, None, {"answer": 2}) is False


def test_optional_parameters_and_the_rest_bind_by_name():
    def rest(response, **others):
        return others == {"context": "a", "strict": True}

    fixed = functools.partial(has_source, strict=False)
    record = {"response": "a", "context": "a", "strict": True}
    assert statuses(blocking_evaluator(has_source, rest).run(record).batch) == ["failed", "passed"]
    assert blocking_evaluator(fixed).run(record).batch.passed


@dataclasses.dataclass(slots=True)
class AsDataclass:
    response: str


class AsModel(pydantic.BaseModel):
    response: str


class AsStruct(msgspec.Struct):
    response: str


@pytest.mark.parametrize("kind", [AsDataclass, AsModel, AsStruct])
def test_a_model_is_a_record(make_evaluator, kind):
    batch = make_evaluator(mentions_refund).run(kind(response="refund")).wait(20)
    assert (batch.passed, batch.record) == (True, {"response": "refund"})


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: blocking_evaluator(bare, bare), "name="),
        (lambda: blocking_evaluator(WordCount), "instance"),
        (lambda: blocking_evaluator([bare]), "Unpack"),
        (lambda: blocking_evaluator(), "at least one"),
        (lambda: blocking_evaluator(bare, colour=1), "colour"),
        (lambda: blocking_evaluator(bare, max_pending=5), "no queue"),
        (lambda: blocking_evaluator(bare).run("text"), "mapping"),
        (lambda: async_evaluator(bare, max_workers=0), "max_workers"),
        (lambda: evalmesh.distributed_evaluator(bare, backend="threads", timeout_seconds=0), "above 0"),
        (lambda: async_evaluator(bare, sample_rate=2), "sample_rate"),
        (lambda: async_evaluator(bare, on_full="drop"), "on_full"),
        (lambda: async_evaluator(bare, backend="kafka://user:secret@host"), "no backend 'kafka'"),
        (lambda: async_evaluator(bare, max_workers=2, backend=evalmesh.ThreadPoolBackend()), "own config"),
        (lambda: simple_eval("x", len, threshold=float("nan")), "threshold"),
        (lambda: EvalBuilder("x").build(), "evaluator"),
        (lambda: evaluator(lambda a, b, c, d: 1), "ground_truths"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(build, says):
    with pytest.raises((TypeError, ValueError), match=says):
        build()


@pytest.mark.parametrize("package", ["", ".backends", ".evaluators", ".resilience"])
def test_every_public_name_can_be_imported(package):
    module = __import__(f"evalmesh{package}", fromlist=["__all__"])
    assert all(getattr(module, name) for name in module.__all__)
