"""Turn a file into lines of text."""

import codecs
from collections.abc import Generator
from io import TextIOWrapper

from evalmesh.files.errors import InputError
from evalmesh.files.input_file import InputFile
from evalmesh.files.limits import MAX_ROW_CHARACTERS

# What spreadsheets write: Unicode, each Windows code page, "CSV (Macintosh)" and "CSV (MS-DOS)".
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in range(1250, 1259)),
    *("cp874", "cp932", "cp949", "gb18030", "big5hkscs", "mac-roman", "cp850"),
]
_SAMPLE_BYTES = 2**23
_NAME_IT = "name its encoding (--encoding, or encoding= in Python)"


class TextFile:
    def __init__(self, source: InputFile, encoding: str | None) -> None:
        self.source, self.name, encoding = source, source.name, encoding or _detect_encoding(source)
        try:
            "a".encode(encoding)
        except LookupError:
            raise InputError(f"{encoding!r} is not an encoding. Try utf-8 or cp1252.", self.name) from None
        self.encoding = codecs.lookup(encoding).name

    def lines(self, limit: int = MAX_ROW_CHARACTERS) -> Generator[str, None, None]:
        """Yield each line with its ending, and without a byte-order mark."""
        try:
            with self.source.open() as raw, TextIOWrapper(raw, self.encoding, newline="") as file:
                line = file.readline(limit + 1).lstrip("\ufeff")
                number = 1
                while line:
                    if len(line) >= limit:
                        problem = f"the line is longer than the limit of {limit:,} characters. Shorten it."
                        raise InputError(problem, self.name, number)
                    yield line
                    line = file.readline(limit)
                    number += 1
        except UnicodeError:
            problem = f"the text is not valid {self.encoding}. Save the file as UTF-8, or {_NAME_IT}."
            raise InputError(problem, self.name, self._first_undecodable_line()) from None

    def estimate_rows(self, rows: int, sample: str) -> int:
        """Scale up to the whole file from the number of rows in its first lines."""
        return round(rows * self.source.size / len(sample.encode(self.encoding, "replace")))

    def _first_undecodable_line(self) -> int:
        # The decoder works a block ahead of the lines, so its error does not give the place.
        try:
            with self.source.open() as raw, TextIOWrapper(raw, self.encoding, "replace") as file:
                return next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
        except UnicodeError:  # UTF-16 was named, and the file lacks its byte-order mark.
            return 1


def _detect_encoding(source: InputFile) -> str:
    import chardet

    sample = source.head(_SAMPLE_BYTES)
    found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, compat_names=False)
    return (found["encoding"] or "ascii").replace("ascii", "utf-8")
