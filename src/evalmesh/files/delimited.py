"""Read CSV and TSV. Every cell stays text."""

import csv
import importlib.util
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from evalmesh.files.errors import InputError, located
from evalmesh.files.header import Cells, Header, count_expected, find_header, is_blank
from evalmesh.files.limits import MAX_ROW_CHARACTERS
from evalmesh.files.table import SAMPLE_ROWS, Row, Table
from evalmesh.files.text import TextFile

_SAMPLE_CHARACTERS = 2**20
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)


def _load_parser() -> Any:
    """Load our own copy of the csv module's parser: its limit on a cell is global, and not ours to raise."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_ROW_CHARACTERS)
    return parser


_parser = _load_parser()


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quoting: int = csv.QUOTE_MINIMAL
    skipinitialspace: bool = False

    def reader(self, lines: Iterable[str]) -> Any:
        return _parser.reader(lines, strict=True, **vars(self))


@dataclass(frozen=True)
class _Sample:
    """The first rows of a file, as one dialect reads them."""

    dialect: _Dialect
    header: Cells
    header_line: int
    """The line on which the header ends."""
    titles: int
    body: list[Cells]
    broken: bool
    """Whether bad quoting stopped the reading."""

    @classmethod
    def read(
        cls, dialect: _Dialect, head: list[str], ended: bool, skip: int, expected: Sequence[str]
    ) -> "_Sample":
        reader = dialect.reader(head[skip:])
        grid, ends, broken = [], [], False
        try:
            for cells in reader:
                grid.append(cells)
                ends.append(skip + reader.line_num)
        except _parser.Error as error:
            broken = ended or "end of data" not in str(error)  # The sample may stop inside a cell.
        index = find_header(grid, expected)
        if index is None:
            return cls(dialect, [], skip, 0, [], broken)
        body = [cells for cells in grid[index + 1 :] if not is_blank(cells)]
        titles = sum(not is_blank(cells) for cells in grid[:index])
        return cls(dialect, grid[index], ends[index], titles, body, broken)

    @property
    def width(self) -> int:
        """How many cells a row has: more than the header, if each row ends in a spare separator."""
        named = len(self.header)
        if self.body and all(len(cells) == named + 1 and not cells[-1] for cells in self.body):
            return named + 1
        return named

    def fit(self, expected: Sequence[str]) -> tuple[int, bool, float]:
        """Rank the dialect: by the expected names that it finds, then by how well it makes a table."""
        width = self.width
        regular = sum(len(cells) == width for cells in self.body) + bool(self.header)
        # A title counts against a dialect, but less than a ragged row does.
        share = regular / (self.titles / 2 + 1 + len(self.body) + self.broken)
        return count_expected(self.header, expected), width > 1, share


def read_delimited(file: TextFile, usual_delimiter: str, expected: Sequence[str]) -> Table:
    head, ended = _read_head(file)
    declared = _SEP_LINE.fullmatch(head[0]) if head else None
    delimiters = declared[1] if declared else usual_delimiter + ",;\t|"
    dialects = [_Dialect(delimiter) for delimiter in dict.fromkeys(delimiters)]
    if "\t" in delimiters:
        dialects.append(_Dialect("\t", csv.QUOTE_NONE))  # Spreadsheets quote TSV; most programs do not.
    skip = 1 if declared else 0
    samples = [_Sample.read(dialect, head, ended, skip, expected) for dialect in dialects]
    # With one column there are no tabs to tell unquoted TSV by, and it would hide bad quoting.
    samples = [each for each in samples if each.dialect.quoting != csv.QUOTE_NONE or len(each.header) > 1]
    sample = max(samples, key=lambda sample: sample.fit(expected))
    if len(sample.header) > 1 and all(cell.startswith(" ") for cell in sample.header[1:]):
        spaced = _Dialect(sample.dialect.delimiter, sample.dialect.quoting, skipinitialspace=True)
        sample = _Sample.read(spaced, head, ended, skip, expected)

    if not sample.header:
        if sample.broken:
            raise InputError(_BAD_QUOTE, file.name, skip + 1)
        raise InputError("the file is empty. It needs a header that names its columns.", file.name)
    with located(file.name, sample.header_line):
        header = Header.read(sample.header, sample.body)
    rows = len(sample.body) if ended else file.estimate_rows(len(sample.body), "".join(head))
    return Table(file.name, header.columns, rows, lambda: _rows(file, sample, header), file.encoding)


def _read_head(file: TextFile) -> tuple[list[str], bool]:
    """Return the first lines, and whether they are the whole file."""
    head: list[str] = []
    size = filled = 0
    with closing(file.lines()) as lines:
        for line in lines:
            if filled > SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and len(head) > 10):
                return head, False
            head.append(line)
            size += len(line)
            filled += not line.isspace()
    return head, True


_BAD_QUOTE = (
    'a cell that opens with a quote (") does not end with one. '
    'Put the whole cell in quotes, and double each quote inside it ("").'
)


def _rows(file: TextFile, sample: _Sample, header: Header) -> Iterator[Row]:
    named, width, make_row = len(sample.header), sample.width, header.row
    with closing(file.lines()) as lines:
        reader = sample.dialect.reader(islice(lines, sample.header_line, None))
        lines_read = 0
        try:
            for cells in reader:
                if len(cells) == named and cells[0].strip():
                    yield make_row(cells)
                elif not is_blank(cells):
                    if len(cells) != named and (len(cells) != width or cells[-1]):
                        problem = _describe_ragged(len(cells), named, sample.dialect.delimiter)
                        raise InputError(problem, file.name, sample.header_line + lines_read + 1)
                    yield make_row(cells)
                lines_read = reader.line_num
        except _parser.Error as error:
            too_long = f"a cell is longer than the limit of {MAX_ROW_CHARACTERS:,} characters, or "
            problem = too_long + _BAD_QUOTE if "limit" in str(error) else _BAD_QUOTE
            raise InputError(problem, file.name, sample.header_line + lines_read + 1) from None


def _describe_ragged(found: int, named: int, delimiter: str) -> str:
    fix = (
        f"Put quotes around any cell that holds {delimiter!r}."
        if found > named
        else "Add the missing cells, or put quotes around any cell that holds a line break."
    )
    return f"the row has {found} {'cell' if found == 1 else 'cells'}, but the header has {named}. {fix}"
