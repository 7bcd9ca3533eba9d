"""The judged built-ins for RAG, rubrics, pairs and conversations."""

import json
import re

import pytest

from evalmesh import blocking_evaluator
from evalmesh.core.fingerprint import fingerprint
from evalmesh.evaluators import (
    AnswerRelevance,
    ClaimFaithfulness,
    ContextPrecision,
    ContextRecall,
    ContextRelevance,
    Correctness,
    GoalCompletion,
    Pairwise,
    RAGFaithfulness,
    Rubric,
)
from evalmesh.evaluators.rag import MAX_PASSAGES
from evalmesh.experiments import evaluate
from evalmesh.testing import FakeJudge
from tests.judges.endpoint import TOKENS_IN, Endpoint, failure

FIRST, SECOND = "The parcel left the depot today.", "It will reach you on Monday."
ROW = {
    "question": "Where is it?",
    "answer": f"{FIRST} {SECOND}",
    "contexts": ["page one", "page two", "page three"],
    "reference": "It left today.",
    "output_a": "reply one",
    "output_b": "reply two",
}
CHAT = [
    {"role": "user", "content": "Cancel order 7."},
    {
        "role": "assistant",
        "content": "One moment.",
        "tool_calls": [{"id": "c", "name": "cancel", "args": {"id": 7}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "Too late", "status": "error"},
    {"role": "assistant", "content": "It is cancelled."},
]
DONE = [{"role": "assistant", "content": "All done."}]


def rubric(model=None, **options):
    return Rubric("It is kind.", model=model, **options)


NEW = [Correctness, rubric, ClaimFaithfulness, ContextPrecision, ContextRecall, GoalCompletion, Pairwise]


def outcome(check, record=ROW):
    (only,) = blocking_evaluator(check).run(record).batch.results
    return only


def claim(supported):
    return {"text": "A claim.", "supported": supported}


def sent(call):
    return call.instructions + call.material


def check_strict(schema):
    """Allow only what both OpenAI's strict mode and Anthropic take."""
    assert schema.keys() <= {"type", "enum", "items", "properties", "required", "additionalProperties"}
    if schema["type"] == "object":
        assert schema["required"] == list(schema["properties"]) != [] and not schema["additionalProperties"]
    for part in filter(None, [schema.get("items"), *schema.get("properties", {}).values()]):
        check_strict(part)


@pytest.mark.parametrize("kind", NEW)
def test_each_costs_one_request_with_a_strict_schema_and_takes_other_instructions(kind):
    with Endpoint() as endpoint:
        check = kind(model=endpoint.judge(), instructions="Be {stern}.")
        result = outcome(check, ROW | {"messages": CHAT})
        assert fingerprint(check) != fingerprint(kind(model=endpoint.judge()))
    requests = 2 if kind is Pairwise else 1
    assert result.error is None and result.usage.input_tokens == TOKENS_IN * requests
    assert len(endpoint.requests) == requests
    body = json.dumps(endpoint.requests[0].body)
    assert "Be {stern}." in body and kind().instructions.strip().splitlines()[0] not in body
    check_strict(endpoint.requests[0].schema)


@pytest.mark.parametrize(
    "kind",
    [
        AnswerRelevance,
        ContextRelevance,
        RAGFaithfulness,
        ClaimFaithfulness,
        ContextPrecision,
        ContextRecall,
        rubric,
    ],
)
def test_the_documents_come_first(kind):
    judge = FakeJudge("?")
    outcome(kind(model=judge))
    parts = re.findall(r"^</(\w+)", judge.calls[0].material, re.MULTILINE)
    assert parts[:3] == ["document_1", "document_2", "document_3"]


def test_only_a_correct_answer_passes():
    scores = [outcome(Correctness(FakeJudge(label))).value for label in ("correct", "partly", "wrong")]
    assert [(score.value, score.passed) for score in scores] == [(1, True), (0.5, False), (0, False)]
    assert outcome(Correctness(FakeJudge("wrong")), ROW | {"answer": ""}).status == "failed"
    assert outcome(Correctness(FakeJudge("correct")), ROW | {"reference": " "}).error.kind == "bad_input"


def test_faithfulness_is_the_share_of_claims_supported():
    judge = FakeJudge({"verdict": {"1": [claim(True), claim("yes")], "2": [claim("false")]}})
    score = outcome(ClaimFaithfulness(judge)).value
    assert (score.value, score.passed) == (2 / 3, False)
    assert score.details == {"claims": [claim(True), claim(True), claim(False)]}
    assert f'"1":"{FIRST}","2":"{SECOND}"' in sent(judge.calls[0])


@pytest.mark.parametrize(
    "partial",
    [
        {"1": [claim(True)]},
        {"1": [claim(True)], "2": None},
        {"1": [claim(True)], "2": [{"text": "A claim."}]},
        {"1": [claim(True)], "2": [claim("unsure")]},
        {"1": [claim(True)], "2": [{"text": " ", "supported": True}]},
        {"1": [claim(True)], "2": [], "3": [claim(True)]},
        [claim(True)],
    ],
)
def test_a_verdict_that_skips_a_claim_is_asked_again_and_then_errs(partial):
    whole = {"1": [claim(True)], "2": [claim(False)]}
    assert (
        outcome(ClaimFaithfulness(FakeJudge([{"verdict": partial}, {"verdict": whole}]))).value.value == 0.5
    )
    assert outcome(ClaimFaithfulness(FakeJudge({"verdict": partial}))).error.kind == "unreadable_verdict"


def test_a_sentence_said_to_claim_nothing_is_shown():
    score = outcome(ClaimFaithfulness(FakeJudge({"verdict": {"1": [claim(True)], "2": []}}))).value
    assert score.details["without_claims"] == [SECOND]


def test_a_reply_with_no_claims_is_skipped_and_its_tokens_count():
    with Endpoint(lambda request: {"verdict": {"1": []}}) as endpoint:
        rows = [ROW | {"answer": "Hello!"}, ROW | {"answer": " "}]
        run = evaluate(rows, evaluators=[ClaimFaithfulness(endpoint.judge())])
    assert [each.outcomes[0].status for each in run.results] == ["skipped", "skipped"]
    assert run.summary.usage.input_tokens == TOKENS_IN


def test_a_long_reply_is_shown_whole_under_a_bounded_schema():
    judge, text = FakeJudge("?"), [f"This is the claim numbered {number}." for number in range(1001)]
    outcome(ClaimFaithfulness(judge), ROW | {"answer": " ".join(text)})
    assert len(judge.calls[0].schema["properties"]["verdict"]["required"]) == MAX_PASSAGES
    assert re.findall(r"This is the claim numbered \d+\.", judge.calls[0].material) == text


def test_recall_checks_the_expected_answer_and_never_sees_the_output():
    judge = FakeJudge({"verdict": {"1": [claim(True), claim(False)]}})
    assert outcome(ContextRecall(judge)).value.value == 0.5
    assert ROW["reference"] in sent(judge.calls[0]) and FIRST not in sent(judge.calls[0])


@pytest.mark.parametrize(
    ("useful", "value"),
    [
        ([True, False, False], 1),
        ([True, False, True], 5 / 6),
        ([False, False, True], 1 / 3),
        ([False] * 3, 0),
    ],
)
def test_precision_rewards_useful_documents_that_come_first(useful, value):
    score = outcome(ContextPrecision(FakeJudge({"verdict": dict(zip("123", useful, strict=True))}))).value
    assert score.value == pytest.approx(value)
    assert score.details["documents"] == [{"number": n, "useful": useful[n - 1]} for n in (1, 2, 3)]


def test_a_skipped_document_is_an_error_and_a_blank_one_holds_its_rank():
    judge = FakeJudge({"verdict": {"2": True}})
    assert outcome(ContextPrecision(judge)).error.kind == "unreadable_verdict"
    assert outcome(ContextPrecision(judge), ROW | {"contexts": [" ", "page two"]}).value.value == 0.5


@pytest.mark.parametrize("kind", [ContextPrecision, ContextRecall])
def test_retrieving_nothing_scores_0_but_a_missing_context_is_an_error(kind):
    judge = FakeJudge("?")
    assert outcome(kind(judge), ROW | {"contexts": "[]"}).value.value == 0
    assert outcome(kind(judge), ROW | {"contexts": None}).error.kind == "bad_input"
    assert not judge.calls


@pytest.mark.parametrize(
    ("options", "level", "passed"),
    [
        ({}, 1, None),
        ({"threshold": 4}, 3, False),
        ({"scale": [0, 1]}, 1, True),
        ({"scale": {"-1": "rude", "1": "warm"}}, -1, None),
    ],
)
def test_a_rubric_gives_a_level(options, level, passed):
    score = outcome(rubric(FakeJudge(level), **options), {"response": "Hi"}).value
    assert (score.value, score.label, score.passed) == (level, str(level), passed)


def test_a_rubric_shows_its_levels_and_holds_the_judge_to_them():
    judge = FakeJudge(3)
    assert outcome(rubric(judge, scale={2: "warm", 1: "rude"})).error.kind == "unreadable_verdict"
    assert all(
        text in sent(judge.calls[0]) for text in ["It is kind.", "1: rude\n2: warm", FIRST, "It left today."]
    )


@pytest.mark.parametrize(
    "scale", [(5, 1), (1, 1), (0, 10**12), (0.5, 2), [1, 2, 3], 5, "gpt-4o", {1: "a"}, {"a": "b"}]
)
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(ValueError, match="scale"):
        rubric(scale=scale)


def test_a_rubric_needs_an_output_or_a_conversation():
    check = rubric(FakeJudge(5))
    assert outcome(check, {"messages": CHAT}).value.value == 5
    assert outcome(check, {"question": "Where?"}).error.kind == "missing_field"
    assert outcome(check, {"messages": CHAT, "output": None}).error.kind == "bad_input"


@pytest.mark.parametrize(
    ("in_order", "swapped", "label", "value"),
    [
        ("first", "second", "a", 1),
        ("second", "first", "b", 0),
        ("first", "first", "tie", 0.5),
        ("second", "second", "tie", 0.5),
        ("first", "tie", "tie", 0.5),
        ("tie", "tie", "tie", 0.5),
    ],
)
def test_a_pair_has_a_winner_only_if_both_orders_agree(in_order, swapped, label, value):
    judge = FakeJudge(
        lambda call: in_order if re.search("(?s)reply one.*reply two", call.material) else swapped
    )
    result = outcome(Pairwise("Which is kinder?", judge))
    assert (result.value.label, result.value.value, result.status) == (label, value, "measured")
    mirrored = outcome(
        Pairwise("Which is kinder?", judge), ROW | {"output_a": "reply two", "output_b": "reply one"}
    )
    assert mirrored.value.value == 1 - value
    assert "Which is kinder?" in sent(judge.calls[0])


def test_equal_outputs_tie_for_nothing():
    judge = FakeJudge("first")
    assert Pairwise(model=judge).score("Q", "same", "same").label == "tie" and not judge.calls


def test_one_order_alone_gives_no_score_but_its_tokens_count():
    def refuse_the_swap(request):
        return failure(400) if re.search("reply two.*reply one", json.dumps(request.body)) else None

    with Endpoint(refuse_the_swap) as endpoint:
        result = outcome(Pairwise(model=endpoint.judge()))
    assert (result.status, result.usage.input_tokens) == ("error", TOKENS_IN)


def test_a_conversation_looks_the_same_from_any_provider():
    use = {"type": "tool_use", "id": "c", "name": "cancel", "input": {"id": 7}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "Too late", "is_error": True}
    anthropic = [
        CHAT[0],
        {"role": "assistant", "content": [{"type": "text", "text": "One moment."}, use]},
        {"role": "user", "content": [result]},
        CHAT[3],
    ]
    thinking = [*CHAT, {"type": "reasoning", "encrypted_content": "abc"}]
    judge = FakeJudge("no")
    for messages in CHAT, anthropic, thinking, json.dumps(CHAT):
        assert outcome(GoalCompletion(judge), {"messages": messages, "goal": "No parcel"}).status == "failed"
    (material,) = {call.material for call in judge.calls}
    assert re.search(
        r'(?s)Cancel order.*One moment.*"id":7.*Too late.*"failed":true.*cancelled.*No parcel', material
    )


@pytest.mark.parametrize("messages", [[], None, "Hello", [{"role": "narrator", "content": "Hi"}]])
def test_an_unreadable_conversation_is_not_judged(messages):
    assert outcome(GoalCompletion(FakeJudge("yes")), {"messages": messages}).error.kind == "bad_input"


@pytest.mark.parametrize("returned", ["All done.", DONE, {"messages": DONE}, {"messages": DONE, "cost": 3}])
@pytest.mark.parametrize(("kind", "verdict"), [(GoalCompletion, "yes"), (rubric, 5)])
def test_what_a_task_returns_is_judged_and_not_only_the_messages_it_was_given(kind, verdict, returned):
    judge = FakeJudge(verdict)
    evaluate([{"messages": CHAT[:1]}], lambda messages: returned, [kind(judge)])
    assert judge.calls[0].material.count("All done.") == 1


@pytest.mark.parametrize("kind", [ClaimFaithfulness, ContextPrecision])
def test_a_second_run_reads_the_same_verdict(kind):
    with Endpoint() as endpoint:
        runs = [evaluate([ROW], evaluators=[kind(endpoint.judge())]) for _ in range(2)]
    first, second = (run.results[0].outcomes[0].value for run in runs)
    assert first.value == second.value == 1 and first.details == second.details


def test_claims_made_when_nothing_was_retrieved_are_unsupported_whatever_the_judge_knows():
    judge = FakeJudge({"verdict": {"1": [{"text": "It is 5.", "supported": True}]}})
    score = ClaimFaithfulness(judge).score(output="It is 5.", context=[])
    assert (score.value, score.details["claims"]) == (0, [{"text": "It is 5.", "supported": False}])


def test_a_text_without_spaces_is_numbered_in_passages_too():
    judge = FakeJudge({"verdict": {"1": [], "2": []}})
    ClaimFaithfulness(judge).score(output="\u4eca\u5929\u53d1\u8d27\u3002" * 10, context=["A fact."])
    assert len(judge.calls) == 1
