"""Turn a file into lines of text."""

import codecs
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from evalmesh.files.errors import InputError
from evalmesh.files.limits import MAX_ROW_CHARACTERS

# What spreadsheets write: Unicode, each Windows code page, "CSV (Macintosh)" and "CSV (MS-DOS)".
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in range(1250, 1259)),
    *("cp874", "cp932", "cp949", "gb18030", "big5hkscs", "mac-roman", "cp850"),
]
_SAMPLE_BYTES = 2**23
_NAME_IT = "name its encoding (--encoding, or encoding= in Python)"


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @classmethod
    def open(cls, path: Path, encoding: str | None) -> Self:
        encoding = encoding or _detect_encoding(path)
        try:
            "a".encode(encoding)
        except LookupError:
            raise InputError(f"{encoding!r} is not an encoding. Try utf-8 or cp1252.", path) from None
        return cls(path, codecs.lookup(encoding).name)

    def lines(self, limit: int = MAX_ROW_CHARACTERS) -> Generator[str, None, None]:
        """Yield each line with its ending, and without a byte-order mark."""
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                line = file.readline(limit + 1).lstrip("\ufeff")
                number = 1
                while line:
                    if len(line) >= limit:
                        problem = f"the line is longer than the limit of {limit:,} characters. Shorten it."
                        raise InputError(problem, self.path, number)
                    yield line
                    line = file.readline(limit)
                    number += 1
        except UnicodeError:
            problem = f"the text is not valid {self.encoding}. Save the file as UTF-8, or {_NAME_IT}."
            raise InputError(problem, self.path, self._first_undecodable_line()) from None

    def estimate_rows(self, rows: int, sample: str) -> int:
        """Scale up to the whole file from the number of rows in its first lines."""
        return round(rows * self.path.stat().st_size / len(sample.encode(self.encoding, "replace")))

    def _first_undecodable_line(self) -> int:
        # The decoder works a block ahead of the lines, so its error does not give the place.
        try:
            with self.path.open(encoding=self.encoding, errors="replace") as file:
                return next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
        except UnicodeError:  # UTF-16 was named, and the file lacks its byte-order mark.
            return 1


def _detect_encoding(path: Path) -> str:
    import chardet

    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, compat_names=False)
    return (found["encoding"] or "ascii").replace("ascii", "utf-8")
