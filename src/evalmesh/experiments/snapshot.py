"""A dataset as it was when the run began: read once, checked, counted, hashed and spooled."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, islice
from typing import Any, Self, TypeVar

import msgspec

from evalmesh.core.plain import NotJson, encode
from evalmesh.experiments.items import as_row, from_nested, is_nested
from evalmesh.experiments.layout import Layout
from evalmesh.results.items import DatasetItem

_BATCH = 128
_IN_MEMORY = 2**23

ItemType = TypeVar("ItemType", bound=DatasetItem)
IsExpected = Callable[[str, bool], bool]
"""Given an input's name, and whether it is a column of a plain table: does it hold the right answer?"""


class Snapshot:
    def __init__(
        self, rows: Iterable[object], is_expected: IsExpected | None = None, repeats: int = 1
    ) -> None:
        """`is_expected` picks the inputs that are filed as expected outputs, where a task cannot see them."""
        self.total, self.layout, self.has_sections = 0, Layout(), False
        self._is_expected, self._repeats = is_expected, repeats
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, buffering=2**18)  # noqa: SIM115
        content, source = hashlib.sha256(), iter(rows)
        try:
            while batch := list(map(as_row, islice(source, _BATCH))):
                line = self._encoded(self._items(batch)) + b"\n"
                content.update(line)
                self._file.write(line)
                self.total += len(batch)
        except BaseException:
            self._file.close()
            raise
        self.item_bytes = self._file.tell() // (self.total or 1)
        self.total *= repeats
        self.digest = content.hexdigest()[:24]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def items(self, kind: type[ItemType]) -> Iterator[ItemType]:
        """Yield a new copy of each item for each repeat. Only one such iterator may be in use at a time."""
        self._file.seek(0)
        decoder = msgspec.json.Decoder(list[kind])  # type: ignore[valid-type]
        items: Iterator[ItemType] = chain.from_iterable(map(decoder.decode, self._file))
        if self._repeats == 1:
            return items
        return (
            msgspec.json.decode(text, type=kind) for text in map(encode, items) for _ in range(self._repeats)
        )

    def _items(self, rows: list[dict[str, Any]]) -> list[DatasetItem]:
        """Each row is read by its own shape, whatever its neighbours have."""
        items = []
        for flat, alike in groupby(rows, lambda row: not is_nested(row)):
            items += self._move_expected(list(map(DatasetItem if flat else from_nested, alike)), flat)
            self.layout.flat |= flat
            self.has_sections |= not flat
        self.layout.add(items)
        return items

    def _move_expected(self, items: list[DatasetItem], flat: bool) -> list[DatasetItem]:
        if self._is_expected is not None:
            for name in dict.fromkeys(chain.from_iterable([item.inputs for item in items])):
                if self._is_expected(str(name), flat):
                    for item in [item for item in items if name in item.inputs]:
                        item.expected_outputs[name] = item.inputs.pop(name)
        return items

    def _encoded(self, items: list[DatasetItem]) -> bytes:
        try:
            return encode(items)
        except NotJson:
            for number, item in enumerate(items, self.total + 1):
                try:
                    encode([item])
                except NotJson as error:
                    raise ValueError(f"Item {number} cannot be saved: {error}.") from None
            raise
