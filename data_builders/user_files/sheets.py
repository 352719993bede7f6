"""Read an xlsx workbook's cells as the text that the spreadsheet shows."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import dropwhile, islice, repeat
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError, first_line, one_of
from data_builders.user_files.columns import HEADER_WITHIN, Columns, Records

_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_FILLED_ROW = re.compile(rb"[^>]</(?:v|t></is)></c>(?:<c [^>]*/>)*</row>")


@dataclass(frozen=True)
class Unclear:
    """A cell whose text cannot be known. That is an error only in a column that is used."""

    reason: str
    value: object = None  # as the file stores it


def read(path: Path, columns: Columns, sheet: str | None) -> Records:
    """Yield the records of `sheet`, or of the one visible sheet with both columns. A formula gives its saved value."""
    import openpyxl

    with _errors(), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        columns.limits.check_size(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        visible = {each.title: each for each in book.worksheets if each.sheet_state == "visible"}
        names = [one_of("sheet", sheet, visible)] if sheet else visible
        heads = {name: [cells for _, cells in islice(_rows(visible[name]), HEADER_WITHIN)] for name in names}
        starts = columns.header_rows(heads)
        if len(starts) > 1:
            raise TaskDescError(f"several sheets have these columns ({', '.join(starts)}). Choose one with --sheet.")
        ((name, start),) = starts.items()
        with visible[name]._get_source() as source:
            xml = source.read()
        # Counted in the XML, since reading that many cells would take a long time.
        columns.limits.check_rows(len(_FILLED_ROW.findall(xml)) - start - 1)
        formulas = openpyxl.load_workbook(file, read_only=True)[name] if _FORMULA.search(xml) else None
        rows = dropwhile(lambda row: not columns.are_in(row[1]), _rows(visible[name], formulas))
        yield from columns.of_grid(rows)


def _rows(sheet: Any, formulas: Any = None) -> Iterator[tuple[str, list[Any]]]:
    """Yield the rows that are not empty. `formulas` is the same sheet, opened to give formulas, not their values."""
    for each in (sheet, formulas or sheet):
        each.reset_dimensions()  # some programs record the wrong ones
    formula_rows = formulas.iter_rows() if formulas else repeat(())
    for number, (cells, written) in enumerate(zip(sheet.iter_rows(), formula_rows, strict=False), 1):
        shown = [_shown(cell) for cell in cells]
        for position, cell in enumerate(written):
            # A formula whose saved value is empty text has the type of text.
            if cell.data_type == "f" and cells[position].value is None and cells[position].data_type == "n":
                shown[position] = Unclear(
                    f"cell {cell.coordinate} holds a formula with no saved value. Open the file in a spreadsheet, "
                    "and save it again.",
                    cell.value,
                )
        if any(shown):
            yield f"row {number} of sheet '{sheet.title}'", shown


def _shown(cell: Any) -> str | Unclear:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).upper()
    if cell.data_type == "e":
        return Unclear(f"cell {cell.coordinate} holds the error {value}.", value)
    if isinstance(value, str):
        return unescape(value)
    form = cell.number_format
    if form in ("General", "@") and not cell.is_date:
        return format(Decimal(f"{value:.15g}"), "f")
    if digits := re.fullmatch(r"(0+)(?:\.(0+))?", form):
        places = len(digits[2] or "")
        rounded = Decimal(str(value)).quantize(Decimal(10) ** -places, context=Context(400, ROUND_HALF_UP))
        return format(rounded, f"0{len(form) + (rounded < 0)}f")
    return Unclear(
        f"cell {cell.coordinate} is a date or a number in the format {form}, whose text depends on the spreadsheet's "
        "language. Type it as text, or export the sheet as CSV.",
        value,
    )


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except TaskDescError:
        raise
    except Exception as error:  # a damaged workbook fails in zipfile, zlib, the XML parser or openpyxl
        raise TaskDescError(f"it is not a whole xlsx workbook: {first_line(error)}") from error
