"""The figures of a whole run, as the blocks of a report."""

from collections.abc import Iterator

from evalmesh.reports.blocks import Block
from evalmesh.reports.formats import count, score
from evalmesh.reports.lists import listing
from evalmesh.reports.terminal import LISTED, printable
from evalmesh.results.classes import NO_ANSWER, cells_of, f1_by_class
from evalmesh.results.figures import Matrix, Summary

_WIDEST_MATRIX = 12


def value_blocks(summary: Summary) -> Iterator[Block]:
    rows = [
        (name + " (lower is better)" * (not each.higher_is_better), score(value), each.coverage)
        for each in summary.figures
        for name, value in each.values.items()
    ]
    yield Block(rows=[("Figure of the run", "Value", "Over"), *rows])
    problems = [each for each in summary.figures if each.problem]
    yield Block(
        sentences=[
            f"{each.name}{' had an error' * each.has_erred}: {printable(each.problem or '', 300)}"
            for each in problems
        ]
    )


def confusion_block(name: str, matrix: Matrix) -> Block:
    """The matrix or, if that is too wide to read, its largest mistakes."""
    cells = cells_of(matrix)
    f1 = f1_by_class(cells)
    if len(f1) > _WIDEST_MATRIX:
        mistakes = [(cell, size) for cell, size in cells.most_common() if cell[0] != cell[1]]
        lines = [f"{size:,} of {was} taken for {now}" for (was, now), size in mistakes[:LISTED]]
        return listing(f"Kinds of mistake among the {len(f1):,} classes of {name}", len(mistakes), lines)
    columns = sorted(
        {*matrix, *(now for _, now in cells)}, key=lambda each: (each == NO_ANSWER, each not in matrix, each)
    )
    rows = [
        (was, *(count(row.get(now, 0)) for now in columns), score(f1[was])) for was, row in matrix.items()
    ]
    return Block(
        sentences=[f"{name}, with a column for each predicted class:"],
        rows=[("Expected", *columns, "F1"), *rows],
    )
