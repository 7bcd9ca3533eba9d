"""A judge that applies your rule and picks among your choices."""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from evalmesh.core.authoring import DEFAULT
from evalmesh.core.binding import Binding, by_names
from evalmesh.core.errors import MissingField
from evalmesh.core.evaluation import Files
from evalmesh.evaluators.judged import Judged, Model, scored
from evalmesh.judges import AnyOf, OneOf

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s][^{}\n]*?)\s*\}\}")
_VERDICTS = ({"pass": 1.0, "fail": 0.0}, {"yes": 1.0, "no": 0.0})


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rule_prompt: str
    choices: tuple[str, ...] = ("Pass", "Fail")
    multi_choice: bool = False
    input: dict[str, str] | str | None = None
    choice_scores: dict[str, float] | None = None


class Deterministic(Judged):
    """A judge applies your rule and picks among your choices. Its choice is the score's label.

    Args:
        config: `rule_prompt`, with a `{{placeholder}}` for each field; `choices`, by default Pass and Fail;
            `multi_choice`, to pick all that apply; and `input`, a map from placeholder to field.
        model: The judge, as a name or a `Judge`. Left out, it is `EVALMESH_MODEL`.
        credential: Names the key in `EVALMESH_CREDENTIAL_<NAME>`.
        choice_scores: A number for each choice. A scale other than 0 to 1 has no default threshold.

    Example:
        Deterministic({"rule_prompt": "Choose Pass if {{reply}} is courteous."}).score(reply="Thank you.")
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        model: Model = None,
        credential: str | None = None,
        *,
        choice_scores: Mapping[str, float] | None = None,
        name: str | None = None,
        threshold: float | None = DEFAULT,
        depends_on: Files | None = None,
    ) -> None:
        super().__init__(model, credential, name=name, threshold=threshold, depends_on=depends_on)
        if choice_scores is not None:
            if "choice_scores" in config:
                raise ValueError("choice_scores is given twice: in config, and beside it.")
            config = {**config, "choice_scores": choice_scores}
        try:
            parsed = msgspec.convert(config, Config)
        except msgspec.ValidationError as error:
            keys = ", ".join(Config.__struct_fields__)
            raise ValueError(f"Deterministic's config is wrong: {error}. Its keys are: {keys}.") from None
        if not parsed.rule_prompt.strip():
            raise ValueError("rule_prompt is empty. Say how the judge should choose.")
        self.multi_choice = parsed.multi_choice
        self.fixed_text = {"input": parsed.input} if isinstance(parsed.input, str) else {}
        self.fields = _fields(parsed)
        self.choice_scores = _scores(parsed)
        if threshold is DEFAULT:
            if not self.choice_scores or not all(0 <= each <= 1 for each in self.choice_scores.values()):
                self.threshold = None  # 0.5 means nothing on another scale.
        elif not self.choice_scores and self.threshold is not None:
            raise ValueError("These choices have no scores to hold against a threshold. Add choice_scores.")
        # The rule only points at the texts, so nothing in them can become part of it.
        rule = _PLACEHOLDER.sub(lambda found: f"<{found[1]}>", parsed.rule_prompt)
        self.instructions = (
            f"Apply this rule. A name in angle brackets stands for that part of the material.\n\n{rule}"
        )
        self.answer = (AnyOf if parsed.multi_choice else OneOf)(parsed.choices)

    def _binding(self) -> Binding:
        return by_names(self.fields.values())

    async def score(self, /, **fields: Any) -> Any:
        if absent := [field for field in self.fields.values() if field not in fields]:
            raise MissingField(f"{self.name} needs the field {', '.join(map(repr, absent))}.")
        material = {part: fields[field] for part, field in self.fields.items()}
        verdict = await self.judge.ask(self.question, material | self.fixed_text)
        chosen = verdict.value
        if not self.multi_choice:
            return scored(verdict, self.choice_scores.get(chosen), chosen)
        return scored(verdict, self._lowest(chosen), ", ".join(chosen), {"choices": chosen})

    def _lowest(self, chosen: list[str]) -> float | None:
        """A choice that has no score may be the worst, unless the worst that has one was chosen too."""
        scores = self.choice_scores
        lowest = min((scores[each] for each in chosen if each in scores), default=None)
        return lowest if scores.keys() >= set(chosen) or lowest == min(scores.values(), default=0) else None


def _fields(config: Config) -> dict[str, str]:
    """Return the record's field for each part of the material."""
    fields = {name: name for name in _PLACEHOLDER.findall(config.rule_prompt)}
    if isinstance(config.input, str):
        fields.pop("input", None)
        return fields
    return fields | (config.input or {}) or {"output": "output"}


def _scores(config: Config) -> dict[str, float]:
    given = config.choice_scores or {}
    if unknown := [choice for choice in given if choice not in config.choices]:
        raise ValueError(f"choice_scores names {unknown}, but the choices are {list(config.choices)}.")
    if not all(map(math.isfinite, given.values())):
        raise ValueError("choice_scores must be finite numbers.")
    spelled = {choice.strip().casefold(): choice for choice in config.choices}
    pairs = (pair for pair in _VERDICTS if pair.keys() <= spelled.keys())
    return {spelled[word]: value for pair in pairs for word, value in pair.items()} | given
