"""A writer of minimal xlsx workbooks."""

import datetime
import zipfile
from xml.sax.saxutils import escape

_NAMESPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_STYLES = (
    f'<styleSheet {_NAMESPACE}><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/><xf numFmtId="21"/>'
    "</cellXfs></styleSheet>"
)


def _format_cell(reference, value):
    if isinstance(value, str):
        return f'<c r="{reference}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
    style = 0
    if isinstance(value, datetime.datetime):
        style, value = 1, (value - datetime.datetime(1899, 12, 30)) / datetime.timedelta(1)
    elif isinstance(value, datetime.time):
        style, value = 2, (value.hour * 3600 + value.minute * 60 + value.second) / 86400
    return f'<c r="{reference}" s="{style}"><v>{value}</v></c>'


def _format_sheet(rows):
    """`rows` is a list of rows, or a mapping from a cell's reference to its value."""
    if not isinstance(rows, dict):
        rows = {
            f"{chr(ord('A') + column)}{number}": value
            for number, row in enumerate(rows, 1)
            for column, value in enumerate(row)
            if value is not None
        }
    cells = "".join(f"<row>{_format_cell(*cell)}</row>" for cell in rows.items())
    return f"<worksheet {_NAMESPACE}><sheetData>{cells}</sheetData></worksheet>"


def _format_relationships(kind, targets):
    entries = "".join(
        f'<Relationship Id="r{index}" Type="{_RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for index, target in enumerate(targets)
    )
    return f"<Relationships>{entries}</Relationships>"


def write_workbook(path, sheets, hidden=()):
    """Write `sheets`, a mapping from each sheet's name to its rows, and return `path`."""
    targets = [f"worksheets/sheet{index}.xml" for index in range(len(sheets))]
    entries = "".join(
        f'<sheet name="{name}" sheetId="{index + 1}" r:id="r{index}" '
        f'state="{"hidden" if name in hidden else "visible"}"/>'
        for index, name in enumerate(sheets)
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "_rels/.rels", _format_relationships("officeDocument", ["xl/workbook.xml"])
        )
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook {_NAMESPACE} xmlns:r="{_RELATIONSHIPS}"><sheets>{entries}</sheets>'
            "</workbook>",
        )
        archive.writestr("xl/_rels/workbook.xml.rels", _format_relationships("worksheet", targets))
        archive.writestr("xl/styles.xml", _STYLES)
        for target, rows in zip(targets, sheets.values(), strict=True):
            archive.writestr(f"xl/{target}", _format_sheet(rows))
    return path
