"""What the built-ins that ask a judge share."""

import copy
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

from evalmesh.core.outcome import Score
from evalmesh.evaluators.builtin import BuiltIn
from evalmesh.judges import Judge, OneOf, Question, Verdict, as_judge
from evalmesh.judges.question import Answer

Model = Judge | str | Callable[..., Any] | None

_VALUES = {"high": 1.0, "medium": 0.5, "low": 0.0, "yes": 1.0, "no": 0.0}
_VALUES |= {"correct": 1.0, "partly": 0.5, "wrong": 0.0}


class Judged(BuiltIn):
    """A built-in that gives a judge its `instructions`, which the argument of that name replaces.

    It may be built without a model, which `EVALMESH_MODEL` or an `EvalClient` then supplies.
    """

    instructions: str
    criteria: str | None = None
    answer: Answer = OneOf(["yes", "no"])

    def __init__(
        self,
        model: Model = None,
        credential: str | None = None,
        *,
        instructions: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if instructions is not None:
            self.instructions = check_wording("instructions", instructions)
        self._credential, self._has_own_model = credential, model is not None
        self._judge = as_judge(model, credential) if _is_chosen(model) else None

    @cached_property
    def question(self) -> Question:
        return self._question(self.answer)

    def _question(self, answer: Answer) -> Question:
        criteria = f"\n\nCriteria:\n{self.criteria}" if self.criteria else ""
        return Question(self.instructions.strip() + criteria, answer)

    @property
    def judge(self) -> Judge:
        if self._judge is None:
            self._judge = as_judge(None, self._credential)
        return self._judge

    def warm_up(self) -> None:
        self.judge.warm_up()

    def with_default_model(self, model: Model, credential: str | None = None) -> Self:
        """Return this evaluator if it names its own model, and otherwise a copy that uses `model`."""
        if self._has_own_model:
            return self
        evaluator = copy.copy(self)
        evaluator._judge = as_judge(model, self._credential or credential)
        return evaluator

    def fingerprint_settings(self) -> object:
        from evalmesh.core.fingerprint.objects import attributes_of

        settings = {name: value for name, value in attributes_of(self).items() if not name.startswith("_")}
        return self.judge if _is_chosen(self._judge) else None, self.question, settings

    async def _grade(self, material: Mapping[str, object]) -> Score:
        verdict = await self.judge.ask(self.question, material)
        return scored(verdict, _VALUES[verdict.value], verdict.value)


def scored(
    verdict: Verdict, value: float | None, label: str | None, details: dict[str, Any] | None = None
) -> Score:
    return Score(value, label=label, reasoning=verdict.reasoning, details=details, usage=verdict.usage)


def nothing_retrieved(label: str | None = None) -> Score:
    return Score(0.0, label=label, reasoning="No document was retrieved.")


def check_wording(name: str, text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"{name} must be a text that tells the judge what to look for, not {text!r}.")
    return text.strip()


def _is_chosen(model: Model) -> bool:
    return model is not None or bool(os.environ.get("EVALMESH_MODEL"))
