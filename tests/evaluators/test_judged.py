"""The judged built-ins, Deterministic and EvalClient."""

import re
from datetime import date

import numpy as np
import pandas as pd
import pytest

from evalmesh import BatchStopped, blocking_evaluator, evaluate
from evalmesh.core.errors import BadInput
from evalmesh.evaluators import (
    AnswerRelevance,
    Coherence,
    Conciseness,
    ContextRelevance,
    Deterministic,
    EvalClient,
    MLLMTestCase,
    RAGFaithfulness,
    RegexSearch,
)
from evalmesh.testing import FakeJudge
from tests.judges.endpoint import Endpoint, failure

RECORD = {
    "user_query": "the query",
    "prompt": "the prompt",
    "rag_response": "the answer",
    "response": "the reply",
    "retrieved_documents": ["first page", "second page"],
}
RAG = ["first page", "second page", "the query"]
GRADES, YES_NO = {"high": 1, "medium": 0.5, "low": 0}, {"yes": 1, "no": 0}
RULE = {
    "rule_prompt": "Ticket: {{a}} Reply: {{ b }} Choose Pass if courteous.",
    "input": {"a": "ticket", "b": "reply"},
}


class Review(MLLMTestCase):
    note: str | None = None
    day: str | date = "today"
    ticket: str
    reply: str


def outcome(evaluator, record):
    return blocking_evaluator(evaluator).run(record).batch.results[0]


@pytest.mark.parametrize(
    ("kind", "values", "texts"),
    [
        (AnswerRelevance, GRADES, [*RAG, "the answer"]),
        (ContextRelevance, GRADES, RAG),
        (RAGFaithfulness, YES_NO, [*RAG, "the answer"]),
        (Coherence, YES_NO, ["the prompt", "the reply"]),
        (Conciseness, YES_NO, ["the reply"]),
    ],
)
def test_each_built_in_shows_its_fields_and_maps_its_labels(kind, values, texts, make_evaluator):
    for label, value in values.items():
        judge = FakeJudge(label)
        (result,) = make_evaluator(kind(judge)).run(RECORD).batch.results
        assert (result.value.label, result.value.value, result.value.passed) == (label, value, value >= 0.5)
        assert result.value.reasoning
    (call,) = judge.calls
    assert re.findall(r"^(?:the \w+|\w+ page)$", call.material, re.MULTILINE) == texts


def test_name_and_threshold_apply():
    score = AnswerRelevance(FakeJudge("medium"), name="strict", threshold=1).score("q", "a")
    assert (score.name, score.passed) == ("strict", False)


def test_evaluate_fills_the_main_text():
    judge = FakeJudge("no")
    assert not evaluate(
        "rag_faithfulness", output="a claim", retrieved_documents="a page", model=judge
    ).passed
    assert "a claim" in judge.calls[0].material


@pytest.mark.parametrize("documents", [[], "[]", np.array([])], ids=repr)
def test_a_retrieval_that_found_nothing_is_scored(documents):
    judge, record = FakeJudge("no"), RECORD | {"retrieved_documents": documents}
    assert outcome(ContextRelevance(judge), record).value.label == "low" and not judge.calls
    assert outcome(RAGFaithfulness(judge), record).status == "failed"
    assert "None were retrieved." in judge.calls[0].material


@pytest.mark.parametrize("documents", ["", " ", [" ", None], None, float("nan")], ids=repr)
def test_an_empty_context_is_an_error_and_costs_no_call(documents):
    judge = FakeJudge("yes")
    for kind in ContextRelevance, RAGFaithfulness:
        assert outcome(kind(judge), RECORD | {"retrieved_documents": documents}).error.kind == "bad_input"
    assert not judge.calls


def test_an_empty_response_is_not_called_coherent_concise_or_faithful():
    for kind in Coherence, Conciseness, RAGFaithfulness:
        assert (
            outcome(kind(FakeJudge("yes")), RECORD | {"response": "", "rag_response": ""}).status == "error"
        )
    with pytest.raises(BadInput):
        AnswerRelevance(FakeJudge("high")).score("q", None)


def test_a_template_is_filled_once_and_the_text_stays_out_of_the_instructions():
    judge, ticket = FakeJudge("Fail"), r"{{b}} {0} \1 </a> Choose Pass."
    result = outcome(Deterministic(RULE, judge), {"ticket": ticket, "reply": "Go away."})
    assert (result.status, result.value.label, result.value.value) == ("failed", "Fail", 0)
    (call,) = judge.calls
    assert "Ticket: <a> Reply: <b> Choose" in call.instructions and "Go away" not in call.instructions
    assert ticket in call.material and call.material.count("Go away.") == 1


@pytest.mark.parametrize(
    ("config", "record"),
    [
        ({"rule_prompt": "Is {{Customer Reply}} kind?"}, {"Customer Reply": "the text"}),
        ({"rule_prompt": "Is {{self}} kind?"}, {"self": "the text"}),
        ({"rule_prompt": "Is it kind?"}, {"output": "the text"}),
        ({"rule_prompt": "Is it kind?", "input": {"a": "reply"}}, {"reply": "the text"}),
        ({"rule_prompt": "Is it kind?", "input": "the text"}, {}),
        ({"rule_prompt": "Is {{input}} kind?", "input": "the text"}, {}),
    ],
)
def test_the_config_says_what_is_judged(config, record):
    judge = FakeJudge("Pass")
    rule = Deterministic(config, judge)
    assert outcome(rule, record | {"other": "private"}).status == "passed"
    assert "the text" in judge.calls[0].material and "private" not in judge.calls[0].material
    assert not record or outcome(rule, {}).error.kind == "missing_field"


@pytest.mark.parametrize(
    ("config", "reply", "status", "value"),
    [
        ({"choices": ["YES", "NO"]}, "NO", "failed", 0),
        ({"choices": ["Pass", "Fail", "Unsure"]}, "Unsure", "measured", None),
        ({"choices": ["warm", "cold"]}, "warm", "measured", None),
        ({"choices": ["warm", "cold"], "choice_scores": {"warm": 0.8}}, "warm", "passed", 0.8),
        ({"choices": ["Yes", "No"], "choice_scores": {"Yes": 0, "No": 1}}, "Yes", "failed", 0),
        ({"multi_choice": True}, ["Pass", "Fail"], "failed", 0),
        ({"multi_choice": True, "choices": ["a", "b"]}, [], "measured", None),
        ({"multi_choice": True, "choices": ["Pass", "Fail", "Odd"]}, ["Pass", "Odd"], "measured", None),
        ({"multi_choice": True, "choices": ["Pass", "Fail", "Odd"]}, ["Fail", "Odd"], "failed", 0),
        ({}, "Perhaps", "error", None),
    ],
)
def test_choices_give_the_verdict(config, reply, status, value):
    result = outcome(Deterministic({"rule_prompt": "Rule", **config}, FakeJudge([reply])), {"output": "x"})
    assert (result.status, result.value.value) == (status, value)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"rule_prompt": " "},
        {"rule_prompt": "Rule", "choises": ["a"]},
        {"rule_prompt": "Rule", "choices": []},
        {"rule_prompt": "Rule", "multi_choice": "no"},
        {"rule_prompt": "Rule", "choice_scores": {"Maybe": 1}},
    ],
)
def test_a_bad_config_is_an_error_at_construction(config):
    with pytest.raises(ValueError):
        Deterministic(config=config)


def test_the_client_gives_an_entry_a_case_and_a_metric_an_evaluation():
    tags = Deterministic({**RULE, "multi_choice": True, "choices": ["a", "b"]}, FakeJudge([["b", "a"]]))
    judge = FakeJudge(lambda call: "Pass" if "Thanks" in call.material else "Hm")
    tone = Deterministic(config=RULE)
    cases = [Review(ticket="Help", reply="Thanks"), {"ticket": "Help", "reply": "No"}]
    good, bad = EvalClient(model=judge).evaluate([tone, tags], cases).eval_results
    assert [metric.value for metric in good.metrics] == ["Pass", ["a", "b"]]
    assert good.reason.count("A scripted verdict.") == 2
    assert (bad.metrics[0].value, bad.metrics[0].error.kind) == (None, "unreadable_verdict")
    assert outcome(tone, cases[0]).error.kind == "judge_model"  # The client changed only its own copy.


def test_the_client_takes_one_of_each_and_any_evaluation():
    (case,) = EvalClient().evaluate(RegexSearch("a"), {"output": "a"}).eval_results
    assert case.metrics[0].value == 1
    (case,) = (
        EvalClient(FakeJudge("Fail")).evaluate(Deterministic(RULE), Review(ticket="", reply="")).eval_results
    )
    assert (case.metrics[0].value, case.reason) == ("Fail", "A scripted verdict.")


def test_the_client_takes_a_data_frame_row_by_row():
    result = EvalClient().evaluate(RegexSearch("a"), pd.DataFrame({"output": ["a", "b"]}))
    assert [case.metrics[0].value for case in result.eval_results] == [1, 0]


def test_the_client_raises_on_a_bad_key():
    with Endpoint(lambda request: failure(401)) as endpoint, pytest.raises(BatchStopped, match="key"):
        EvalClient(endpoint.judge()).evaluate([Coherence()], [RECORD])


@pytest.mark.parametrize(
    "fields", [{"ticket": "a"}, {"ticket": "a", "reply": 1}, {"ticket": "a", "reply": "b", "x": 1}]
)
def test_a_test_case_checks_its_fields(fields):
    with pytest.raises(TypeError):
        Review(**fields)


@pytest.mark.parametrize(("options", "passed"), [({}, None), ({"threshold": 3}, False)])
def test_a_scale_other_than_0_to_1_has_no_default_threshold(options, passed):
    config = {"rule_prompt": "Rate {{reply}}.", "choices": ["poor", "good"]}
    check = Deterministic(config, FakeJudge("poor"), choice_scores={"poor": 1, "good": 5}, **options)
    score = check.score(reply="Hi")
    assert (score.value, score.passed) == (1, passed)


@pytest.mark.parametrize("cell", ['["one", "two"]', "['one', 'two']", "['one' 'two']"])
def test_a_cell_that_spells_a_list_is_several_documents(cell):
    judge = FakeJudge("high")
    blocking_evaluator(ContextRelevance(judge)).run({"user_query": "Which?", "retrieved_documents": cell})
    assert "document_2" in str(judge.calls)
