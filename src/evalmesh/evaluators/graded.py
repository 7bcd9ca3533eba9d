"""The built-ins for which a judge picks one grade from a fixed few."""

from typing import Any, ClassVar

from evalmesh.core.fields import ABSENT
from evalmesh.evaluators.judged import Judged, nothing_retrieved
from evalmesh.evaluators.material import conversation, documents, needed, optional, reply
from evalmesh.evaluators.values import as_documents
from evalmesh.judges import OneOf

_GRADE = OneOf(["high", "medium", "low"])


class AnswerRelevance(Judged):
    """How well the response addresses the query: high, medium or low, as 1, 0.5 or 0.

    `model` is the judge, by default `EVALMESH_MODEL`, and `credential` names its key.

        AnswerRelevance().score(user_query="When?", rag_response="Today.")
    """

    answer = _GRADE
    instructions = """
Rate how well the response addresses the user's query. First work out what the user wants, including each
part of a query that has several. Then see which of those parts the response takes up. Rate relevance
alone: not whether the response is true, nor its length, tone or polish. Any documents serve only to make
the query and the response clear.

high: it directly answers all that was asked, with little that is beside the point.
medium: it answers only part, answers vaguely, or buries the answer in unrelated matter.
low: it answers another question, only repeats or evades this one, declines, or is empty.
"""

    async def score(
        self, user_query: object, rag_response: object, retrieved_documents: object = None
    ) -> Any:
        sources = documents(retrieved_documents, required=False) | needed("query", user_query)
        return await self._grade(sources | {"response": rag_response})


class ContextRelevance(Judged):
    """How well the documents serve the query: high, medium or low, as 1, 0.5 or 0.

    `model` is the judge, by default `EVALMESH_MODEL`, and `credential` names its key.

        ContextRelevance().score(user_query="When?", retrieved_documents=["It ships today."])
    """

    main_parameter: ClassVar[str] = "retrieved_documents"
    answer = _GRADE
    instructions = """
Rate how useful the retrieved documents, taken together, are for answering the user's query. First work
out what information an answer needs. Then look for it in the documents, and add nothing from your own
knowledge. Sharing words or a subject with the query is not the same as helping to answer it. An unrelated
document does not lower the rating if the others suffice.

high: the documents hold all that is needed for a full answer.
medium: they hold some of what is needed, but an answer from them alone would have gaps.
low: they hold nothing, or next to nothing, that helps to answer.
"""

    async def score(self, user_query: object, retrieved_documents: object) -> Any:
        query = needed("query", user_query)
        if not as_documents(retrieved_documents):
            return nothing_retrieved("low")
        return await self._grade(documents(retrieved_documents) | query)


class RAGFaithfulness(Judged):
    """1 if the documents support all that the response claims.

    `model` is the judge, by default `EVALMESH_MODEL`, and `credential` names its key.

        RAGFaithfulness().score(rag_response="Today.", retrieved_documents=["It ships today."])
    """

    instructions = """
Decide whether the response is faithful to the documents. Pick out each factual claim that the response
makes, and check it against the documents, with care for names, numbers, dates, negations and conditions.
A claim is supported if the documents state it, in any words, or it plainly follows from them. A claim
that they do not support is unfaithful even if you know it to be true. Greetings, questions and admissions
of not knowing are not claims, and leaving something out is not unfaithful. A user's query, if there is
one, shows what the response refers to, but is not evidence.

yes: the documents support every claim.
no: at least one claim contradicts the documents or goes beyond them. Name it in your explanation.
"""

    async def score(
        self, rag_response: object, retrieved_documents: object, user_query: object = None
    ) -> Any:
        sources = documents(retrieved_documents) | optional("query", user_query)
        return await self._grade(sources | needed("response", rag_response))


class Coherence(Judged):
    """1 if the response hangs together.

    `model` is the judge, by default `EVALMESH_MODEL`, and `credential` names its key.

        Coherence().score(response="It ships today.")
    """

    instructions = """
Decide whether the response is coherent: whether a reader can follow it from start to end. Its statements
should connect, come in a sensible order and agree with one another, and it should be clear what they
refer to. If the prompt is given, the response should also make sense as a reply to it. Do not judge truth,
completeness or style. A very short response can be coherent, and slips of grammar or spelling matter only
if they hide the meaning.

yes: it can be followed without guessing, and does not contradict itself.
no: it contradicts itself, jumps between unconnected thoughts, goes in circles, or is garbled.
"""

    async def score(self, response: object, prompt: object = None) -> Any:
        return await self._grade(optional("prompt", prompt) | needed("response", response))


class Conciseness(Judged):
    """1 if the response spends no more words than its content needs.

    `model` is the judge, by default `EVALMESH_MODEL`, and `credential` names its key.

        Conciseness().score(response="It ships today.")
    """

    instructions = """
Decide whether the response is concise: whether it spends no more words than its content needs. Look for
repetition, filler, needless preamble or recapping, piled-up caveats and digressions. Length alone decides
nothing: a long response is concise if each part adds something, and a short one can be padded. A brief
courtesy is no fault. Do not judge truth or completeness.

yes: little could be cut without losing information.
no: a good part of it, about a quarter or more, could be cut without losing information.
"""

    async def score(self, response: object) -> Any:
        return await self._grade(needed("response", response))


class Correctness(Judged):
    """Whether the output agrees with the expected answer: correct, partly or wrong, as 1, 0.5 or 0.

    Only "correct" passes, unless you lower the threshold.

        Correctness().score(input="When?", output="On Monday.", expected="Monday")
    """

    threshold = 1.0
    answer = OneOf(["correct", "partly", "wrong"])
    instructions = """
Check the response against the expected answer, which is true. Compare meaning, not wording. Added detail
is no fault.

correct: it gives all of the answer that the query needs.
partly: it gives some.
wrong: it gives none, contradicts it, or hedges between answers.
"""

    async def score(self, input: object, output: object, expected: object) -> Any:
        asked = needed("query", input) | needed("expected", expected)
        return await self._grade(asked | {"response": output})


class GoalCompletion(Judged):
    """1 if the user got what they came for, by the whole conversation and its tool calls.

    `messages` may be in any provider's format. `goal` is what the user wanted, if you know it. `output`
    is the assistant's last reply, if `messages` ends before it.

        GoalCompletion().score(messages=chat, goal="Move the flight to Friday.")
    """

    main_parameter: ClassVar[str] = "messages"
    right_answers = ("goal",)
    instructions = """
Decide whether the user got what they came for. Their goal is the one given or, failing that, all that
they ask for in the conversation and do not withdraw. A response, if there is one, is the assistant's last
message. Go by what happened, not by politeness or by the user's thanks. If the goal needs an action, a
tool's result must show that it succeeded, with the right details: the assistant's word is not enough.

yes: every part of the goal was met.
no: some part was refused, failed, done wrongly, handed on or left open. Name it.
"""

    async def score(self, messages: object, goal: object = None, output: object = ABSENT) -> Any:
        return await self._grade(conversation(messages) | optional("goal", goal) | reply(output))
