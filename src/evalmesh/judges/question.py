"""What a judge is asked, the form that its answer must take, and the verdict."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import msgspec

from evalmesh.core.plain import encode
from evalmesh.core.usage import Usage
from evalmesh.judges.material import BEFORE_INSTRUCTIONS, FRAME

EXPLANATION = "explanation"
"""Claude may refuse to fill a field named "reasoning", which it takes as a request for its thinking."""


def _json(value: object) -> str:
    return encode(value).decode()


def strict_object(properties: Mapping[str, object]) -> dict[str, Any]:
    """Return the schema of an object with all these keys and no other, as providers' strict modes demand."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _loosely(text: str) -> str:
    return text.strip(" \t\r\n.*`\"'").casefold()


class OneOf:
    """Exactly one of the choices. It is read whatever its letter case, and returned as spelled here."""

    def __init__(self, choices: Iterable[str]) -> None:
        self.choices = () if isinstance(choices, str) else tuple(choices)
        if not self.choices or not all(isinstance(each, str) and each.strip() for each in self.choices):
            raise ValueError(f"choices must be a list of texts, not {choices!r}.")
        if len({each.strip().casefold() for each in self.choices}) < len(self.choices):
            raise ValueError(f"Two of these choices are the same, letter case aside: {list(self.choices)}.")
        self.schema: dict[str, Any] = {"type": "string", "enum": list(self.choices)}
        self.wording = f"exactly one of {', '.join(map(_json, self.choices))}"

    def read(self, given: object) -> Any:
        if isinstance(given, list) and len(given) == 1:
            given = given[0]
        if isinstance(given, str) and given in self.choices:
            return given
        if isinstance(given, str | int | float):
            spellings = {_loosely(str(given))}
            if isinstance(given, bool):
                spellings.add("yes" if given else "no")
            if len(found := [each for each in self.choices if _loosely(each) in spellings]) == 1:
                return found[0]
        raise ValueError(f"must be {self.wording}")


class AnyOf:
    """All the choices that apply, which may be none. They are returned in the order given here."""

    def __init__(self, choices: Iterable[str]) -> None:
        self._one = OneOf(choices)
        self.choices = self._one.choices
        self.schema: dict[str, Any] = {"type": "array", "items": self._one.schema}
        self.wording = f"a list of all that apply, if any, among {', '.join(map(_json, self.choices))}"

    def read(self, given: object) -> Any:
        try:
            chosen = set(map(self._one.read, given if isinstance(given, list) else [given]))
        except ValueError:
            raise ValueError(f"must be {self.wording}") from None
        return [each for each in self.choices if each in chosen]


class Probability:
    """A number from 0 to 1."""

    def __init__(self) -> None:
        self.schema: dict[str, Any] = {"type": "number"}  # Anthropic refuses `minimum` and `maximum`.
        self.wording = "a number from 0 to 1"

    def read(self, given: Any) -> Any:
        try:
            if 0 <= (number := float(given)) <= 1:
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise ValueError(f"must be {self.wording}")


class Answer(Protocol):
    """A form that an answer may take: its JSON schema, and the words that describe it to the judge."""

    schema: dict[str, Any]
    wording: str

    def read(self, given: Any) -> Any:
        """Return the answer, or raise a `ValueError` such as "must be a list". The judge is asked again."""


_INSTRUCTIONS = """\
{instructions}

Reply with one JSON object and nothing else. Its keys, in this order:
"explanation": a few short sentences on the evidence
{answers}"""


class Question:
    """Instructions, and the answer to give: one, or several by name.

    The instructions are trusted, so the text under test never belongs in them.

        Question("Is the reply courteous?", OneOf(["yes", "no"]))
    """

    def __init__(self, instructions: str, answer: Answer | Mapping[str, Answer]) -> None:
        self.answers = dict(answer) if isinstance(answer, Mapping) else {"verdict": answer}
        if not self.answers or EXPLANATION in self.answers:
            raise ValueError(f"A question needs at least one answer, and none may be named {EXPLANATION!r}.")
        wordings = "\n".join(f"{_json(name)}: {each.wording}" for name, each in self.answers.items())
        self.instructions = _INSTRUCTIONS.format(instructions=instructions.strip(), answers=wordings)
        self.system = FRAME + BEFORE_INSTRUCTIONS + self.instructions
        # The explanation comes first, so that the verdict follows from it.
        properties = {EXPLANATION: {"type": "string"}} | {name: a.schema for name, a in self.answers.items()}
        self.schema = strict_object(properties)

    def fingerprint_settings(self) -> object:
        return self.system


class Verdict(msgspec.Struct, gc=False):
    """A judge's `answers` by name, its `reasoning`, and the tokens that they took."""

    answers: dict[str, Any]
    reasoning: str | None = None
    usage: Usage | None = None
    reply: str = ""
    """As the model wrote it."""

    @property
    def value(self) -> Any:
        """The answer to a question that has one."""
        (value,) = self.answers.values()
        return value
