"""Three checks for replies that should stick to a source. They need no key and no model.

evalmesh run examples/replies.jsonl --evals examples/checks.py
"""

import re

from evalmesh import Skip, custom_eval


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


@custom_eval(required_fields=["response", "context"], threshold=0.5)
def grounded(record):
    """The share of the reply's words that its source has too."""
    if not record["context"]:
        raise Skip("Nothing was retrieved.")
    said = words(record["response"])
    return len(said & words(record["context"])) / len(said) if said else False


def numbers_are_sourced(response: str, context: str) -> dict:
    invented = sorted(word for word in words(response) - words(context) if word.isdigit())
    return {"passed": not invented, "reason": f"Not in the source: {invented[0]}" if invented else None}


def is_brief(response: str) -> bool:
    return len(response) <= 200


EVALS = [grounded, numbers_are_sourced, is_brief]
