"""What every reader returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]

SAMPLE_ROWS = 1000  # How far a streaming reader looks ahead to learn the layout of a file.


@dataclass(frozen=True)
class Table:
    """Rows with known columns. Each iteration starts afresh, and raises `InputError` at a bad row."""

    source: str
    columns: tuple[str, ...]
    estimated_rows: int
    """For a progress bar. It is exact, except for long CSV and JSONL files."""
    rows: Callable[[], Iterator[Row]] = field(repr=False)
    encoding: str | None = None
    """How the file is decoded, if it is text."""

    def __iter__(self) -> Iterator[Row]:
        return self.rows()

    def count(self) -> int:
        """Read every row, so that a bad one is found before any work is paid for, and count them."""
        return sum(1 for _ in self)
