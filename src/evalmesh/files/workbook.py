"""Read a sheet of an Excel workbook. Cells become text, so that it scores as its CSV would."""

import datetime
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from evalmesh.files.errors import InputError, located
from evalmesh.files.header import Cells, Header, count_expected, find_header, is_blank
from evalmesh.files.input_file import InputFile
from evalmesh.files.limits import MAX_LOADED_BYTES
from evalmesh.files.table import SAMPLE_ROWS, Row, Table


def read_workbook(source: InputFile, sheet_name: str | None, expected: Sequence[str]) -> Table:
    try:
        with source.open(random_access=True) as file, located(source.name):
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_LOADED_BYTES:
                raise InputError(
                    f"unzipped, the workbook is over the limit of {MAX_LOADED_BYTES:,} bytes. Save it as CSV."
                )
            file.seek(0)
            with CalamineWorkbook.from_filelike(file) as workbook:
                sheet, sample, index = _choose_sheet(workbook, sheet_name, expected)
    except (zipfile.BadZipFile, CalamineError) as error:
        problem = f"this is not a readable workbook ({error}). Save it again as .xlsx, with no password."
        raise InputError(problem, source.name) from None
    with located(f"{source.name}, sheet {sheet.name!r}"):
        header = Header.read(sample[index], sample[index + 1 :])

    def rows() -> Iterator[Row]:
        return (header.row(cells) for cells in islice(_grid(sheet), index + 1, None) if not is_blank(cells))

    blank = sum(map(is_blank, sample[index:]))
    return Table(source.name, header.columns, sheet.total_height - index - blank, rows)


def _choose_sheet(
    workbook: CalamineWorkbook, name: str | None, expected: Sequence[str]
) -> tuple[CalamineSheet, list[Cells], int]:
    """Return the one visible sheet with the most expected columns, its first rows and its header index."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [s.name for s in sheets if (s.name == name if name else s.visible == SheetVisibleEnum.Visible)]
    if name and not names:
        raise InputError(f"no sheet is named {name!r}. There are: {[s.name for s in sheets]}.")
    best, best_rank, rivals = None, (-1, False), list[str]()
    for candidate in names:
        sheet = workbook.get_sheet_by_name(candidate, load_merged_cells=False)
        sample = list(islice(_grid(sheet), SAMPLE_ROWS))
        index = find_header(sample, expected)
        if index is None:
            continue
        is_table = len(sample[index]) > 1 and len(sample) > index + 1  # A cover sheet is not.
        rank = (count_expected(sample[index], expected), is_table)
        if best is None or rank > best_rank:
            best, best_rank, rivals = (sheet, sample, index), rank, []
        elif rank == best_rank and (rank[0] or sample[index] == best[1][best[2]]):
            rivals.append(candidate)
    if best is None:
        raise InputError("the sheet is empty. It needs a header that names its columns.")
    if rivals:
        raise InputError(
            f"the sheets {[best[0].name, *rivals]} could each hold the rows. "
            "Name one, with --sheet or with read_table(path, sheet=...)."
        )
    return best


def _grid(sheet: CalamineSheet) -> Iterator[Cells]:
    if sheet.start is not None:
        for cells in sheet.iter_rows(preserve_errors=True):
            yield [cell if type(cell) is str else _as_text(cell) for cell in cells]


def _as_text(cell: object) -> str:
    match cell:
        case bool():
            return "TRUE" if cell else "FALSE"
        case float():  # Excel shows 15 digits.
            return f"{cell:.0f}" if cell.is_integer() and abs(cell) < 1e21 else f"{cell:.15g}"
        case datetime.date() | datetime.time():
            return cell.isoformat()
        case CellError():
            return cell.value
    return str(cell)
