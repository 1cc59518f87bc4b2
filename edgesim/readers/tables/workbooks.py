"""Conversion of the sheets of an xlsx workbook to tab-separated text."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

lazy import python_calamine

from edgesim.common.errors import ErrorCode, InputError

WORKBOOK_MEMBER = "xl/workbook.xml"
_MAX_SHEET_CELLS = 30_000_000
_CELL_WITH_VALUE = re.compile(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')


class Sheet(NamedTuple):
    name: str
    text: bytes  # UTF-8, with a line for each row. It is empty if the sheet is.
    is_hidden: bool


def _validate_sheet_sizes(archive: zipfile.ZipFile, source: str) -> None:
    """Reject a sheet with a distant cell, up to which calamine would allocate a dense array."""
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            column_name, row_count = b"", 0
            for cell in _CELL_WITH_VALUE.finditer(archive.read(name)):
                if (len(cell[1]), cell[1]) > (len(column_name), column_name):
                    column_name = cell[1]
                row_count = max(row_count, int(cell[2]))
            column_count = sum(
                (letter - ord("A") + 1) * 26**power
                for power, letter in enumerate(reversed(column_name))
            )
            if row_count * column_count > _MAX_SHEET_CELLS:
                raise InputError(
                    f"{source} has a sheet that extends to {column_name.decode()}{row_count}, past "
                    f"the limit of {_MAX_SHEET_CELLS:,} cells. Clear any stray cells, or use CSV.",
                    ErrorCode.LIMIT_EXCEEDED,
                )


def _format_cell(value: object, has_times: bool) -> str:
    """Return a cell as text. `has_times` is whether any date in its column has a time of day."""
    match value:
        case str():
            return " ".join(value.splitlines())
        case datetime.datetime():
            return value.isoformat(" ") if has_times else value.date().isoformat()
        case datetime.date():
            return f"{value} 00:00:00" if has_times else str(value)
        case datetime.timedelta():
            return str(value.total_seconds())
        case float() if value.is_integer():
            return str(int(value))
    return str(value)


def _format_column(values: Sequence[object]) -> list[str]:
    has_times = any(
        isinstance(value, datetime.datetime) and value.time() != datetime.time() for value in values
    )
    return [_format_cell(value, has_times) for value in values]


def _convert_to_text(rows: Sequence[Sequence[object]]) -> bytes:
    columns = [_format_column(values) for values in zip(*rows, strict=True)]
    while columns and not any(columns[0]):  # A table may start in any column.
        del columns[0]
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(zip(*columns, strict=True))
    return re.sub(r'(?m)^""$', "", text.getvalue()).encode()


def read_sheets(archive: zipfile.ZipFile, content: bytes, source: str) -> Iterator[Sheet]:
    """Yield the worksheets of the workbook whose bytes are `content`, open as `archive`."""
    _validate_sheet_sizes(archive, source)
    try:
        with python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            for sheet in workbook.sheets_metadata:
                if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet:
                    cells = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
                    rows = cells.to_python(skip_empty_area=False)
                    is_hidden = sheet.visible != python_calamine.SheetVisibleEnum.Visible
                    yield Sheet(sheet.name, _convert_to_text(rows), is_hidden)
    except python_calamine.CalamineError as error:
        raise InputError(f"{source} cannot be read: {error}", ErrorCode.UNREADABLE_FILE) from None
