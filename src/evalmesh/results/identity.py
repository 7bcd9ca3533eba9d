"""Digests that say whether items of two runs are the same case."""

from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from struct import Struct
from typing import Any

import msgspec

from evalmesh.results.items import Item
from evalmesh.results.roles import Roles, expected_fields, roles_of, value_at
from evalmesh.results.runs import Run
from evalmesh.results.scores import ScoreTable

NOTHING_EXPECTED = 1
"""The `expected_digest` of an item that has no expected output."""

_EMPTY = blake2b(digest_size=8)
_as_int = Struct(">q").unpack
_canonical = msgspec.json.Encoder(order="deterministic").encode


def identifier(source: Run | Roles) -> Callable[[Item], None]:
    """Return a function that sets the digests of an item."""
    roles = source if isinstance(source, Roles) else roles_of(source)
    key, cluster, left_out = roles.key, roles.cluster, {roles.key, *roles.answer_fields}
    questions, expected_names = roles.question_paths(), roles.expected_names()

    def identify(item: Item) -> None:
        item.key_digest = field_digest(item, key)
        item.cluster_digest = 0 if cluster is None else field_digest(item, cluster)
        inputs = item.inputs
        if not left_out.isdisjoint(inputs):
            inputs = {name: each for name, each in inputs.items() if name not in left_out}
        item.inputs_digest = digest(inputs) if inputs else 0
        item.question_digest = digest_of_texts([value_at(item, path) for path in questions])
        item.expected_digest = NOTHING_EXPECTED
        if expected_names or item.expected_outputs:
            expected = sorted(expected_fields(item, expected_names).items())
            item.expected_digest = digest_of_texts([each for _, each in expected]) or NOTHING_EXPECTED

    return identify


def item_marks(
    roles: Roles, positions: Iterable[int], keys: Iterable[int], *digests: Iterable[int]
) -> Iterator[int]:
    """Yield a number for each item, never 0, which its repeats share. The digests are as in `marks_of`.

    Items are repeats if they share a key. Without one, they must agree in all but the answer, and have been
    asked something: recorded answers that share only a column such as `channel` are different items.
    """
    if roles.is_live:  # Two users who ask the same thing are still two samples of the traffic.
        return (key or position + 1 for position, key in zip(positions, keys, strict=True))
    has_task, repeats = roles.task_reads is not None, roles.repeats
    return (
        key or ((has_task or question) and inputs and inputs ^ expected) or position // repeats + 1
        for position, key, inputs, question, expected in zip(positions, keys, *digests, strict=True)
    )


def marks_of(roles: Roles, page: ScoreTable) -> Iterator[int]:
    digests = page.key_digests, page.inputs_digests, page.question_digests, page.expected_digests
    return item_marks(roles, page.positions, *digests)


def field_digest(item: Item, name: str) -> int:
    value = item.field(name)
    return 0 if value is None or value == "" else digest(as_text(value))


def digest(value: object) -> int:
    """Return 64 bits that depend on the value, and not on the order of its keys."""
    hasher = _EMPTY.copy()  # Faster than making one.
    hasher.update(_canonical(value))
    number: int = _as_int(hasher.digest())[0]
    return number


def digest_of_texts(values: list[Any]) -> int:
    """Return a digest that the file's format does not change, or 0 if all the values are missing or blank."""
    texts = [as_text(value) for value in values if value is not None and value != ""]
    return digest(texts) if texts else 0


def as_text(value: Any) -> str:
    """Spell a value, so that 7 in JSON and "7" in a CSV are the same."""
    return value if isinstance(value, str) else _canonical(value).decode()
