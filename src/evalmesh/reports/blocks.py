"""The parts of a report, and their spelling as plain text and as Markdown. Users' text stays text in both."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from evalmesh.reports.terminal import printable, table

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~]|^[-+=]+$|(?<=\d)[.)]$")
_LINKED_BY_GITHUB = re.compile(r"[@#$]|://|www\.|(?<!\w):[\w+-]+:|\bGH-\d", re.IGNORECASE)


class Block(msgspec.Struct, kw_only=True):
    """Each part may be empty."""

    sentences: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    """A table. The first row has its headings."""
    listed: Sequence[str] = ()
    """Lines that quote users' data."""

    def __bool__(self) -> bool:
        return bool(self.sentences or self.rows[1:] or self.listed)

    def filled_rows(self) -> list[tuple[str, ...]]:
        """Return the table without the columns that hold nothing but their heading."""
        return list(zip(*(each for each in zip(*self.rows, strict=True) if any(each[1:])), strict=True))


class Report:
    """Prints as text, and shows as tables in a notebook."""

    __slots__ = ()

    def blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __str__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        from evalmesh.reports.html.report import fragment

        return fragment(self.blocks())


def as_text(blocks: Iterable[Block]) -> str:
    def lines(block: Block) -> list[str]:
        return [*block.sentences, *table(block.rows), *(f"  {line}" for line in block.listed)]

    return "\n\n".join("\n".join(map(printable, lines(block))) for block in blocks if block)


def as_markdown(title: str, blocks: Iterable[Block], folded: Mapping[str, Iterable[Block]]) -> str:
    """Each of the `folded` sections shows only its heading, which is HTML, until it is opened."""
    parts = [f"### {_inline(title)}", *(part for block in blocks for part in _markdown(block))]
    for heading, section in folded.items():
        if body := [part for block in section for part in _markdown(block)]:
            parts += [f"<details><summary>{heading}</summary>", *body, "</details>"]
    return "\n\n".join(parts) + "\n"


def _markdown(block: Block) -> Iterator[str]:
    yield from map(_inline, block.sentences)
    if rows := block.filled_rows():
        cells = [[_inline(cell, in_table=True) for cell in row] for row in rows]
        yield "\n".join(f"| {' | '.join(row)} |" for row in [cells[0], ["---"] * len(cells[0]), *cells[1:]])
    if block.listed:
        text = "\n".join(map(printable, block.listed))
        fence = _backticks(text, least=3)
        yield f"{fence}text\n{text}\n{fence}"


def _inline(text: str, in_table: bool = False) -> str:
    return " ".join(_word(word, in_table) for word in printable(text).strip().split(" "))


def _word(text: str, in_table: bool) -> str:
    if not _LINKED_BY_GITHUB.search(text):
        return _MARKUP.sub(r"\\\g<0>", text)
    # No backslash stops GitHub from making a mention, a link or an emoji, but a code span does.
    ticks = _backticks(text, least=1)
    return f"{ticks} {text} {ticks}".replace("|", "\\|" if in_table else "|")


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
