"""Forms of answer in which a judge must account for every document or sentence.

Each one is a required key, since providers enforce those and not all enforce the length of a list.
"""

from collections.abc import Iterable
from typing import Any

from evalmesh.core.plain import clean_text
from evalmesh.judges.question import Answer, strict_object


class Checklist:
    """An answer for each number, and for no other."""

    def __init__(self, numbers: Iterable[int], each: Answer) -> None:
        self._keys, self._each = list(map(str, numbers)), each
        self.schema = strict_object(dict.fromkeys(self._keys, each.schema))
        self.wording = f"an object with keys {', '.join(self._keys)}, each {each.wording}"

    def read(self, given: Any) -> dict[int, Any]:
        try:
            if isinstance(given, dict) and given.keys() == set(self._keys):
                return {int(key): self._each.read(given[key]) for key in self._keys}
        except ValueError:
            pass
        raise ValueError(f"must be {self.wording}")


class Boolean:
    """True or false, also as a word."""

    wording = "true or false"

    def __init__(self) -> None:
        self.schema: dict[str, Any] = {"type": "boolean"}

    def read(self, given: Any) -> bool:
        if (word := str(given).lower()) not in ("true", "false", "yes", "no"):
            raise ValueError(f"must be {self.wording}")
        return word in ("true", "yes")


class Claims:
    """Any number of claims, each with whether it is supported."""

    wording = 'a list of {"text": a claim, "supported": true or false}'

    def __init__(self) -> None:
        self._supported = Boolean()
        claim = strict_object({"text": {"type": "string"}, "supported": self._supported.schema})
        self.schema: dict[str, Any] = {"type": "array", "items": claim}

    def read(self, given: Any) -> list[dict[str, Any]]:
        if not isinstance(given, list):
            raise ValueError(f"must be {self.wording}")
        return list(map(self._claim, given))

    def _claim(self, given: object) -> dict[str, Any]:
        match given:
            case {"text": str(text), "supported": supported} if text.strip():
                return {"text": clean_text(text), "supported": self._supported.read(supported)}
        raise ValueError(f"must be {self.wording}")
