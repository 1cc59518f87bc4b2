"""Tables in LaTeX and in Markdown. No character of their text is interpreted as markup."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice

_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "ε": r"$\varepsilon$",
    }
)
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*_\[\]<>|&~$]")


class TextRow(NamedTuple):
    labels: Sequence[str]
    values: Sequence[str]  # Formatted numbers.
    is_offline: bool = False  # Whether the last label gets an asterisk.


class TextTable(NamedTuple):
    label_titles: Sequence[str]
    value_titles: Sequence[str]
    row_groups: Sequence[Sequence[TextRow]]  # In LaTeX, a rule separates the groups.
    notes: Sequence[str] = ()


def replace_unprintable(text: str) -> str:
    """Return `text` with a space for each line break and control character."""
    return "".join(char if char.isprintable() else " " for char in text)


def escape_latex(text: str) -> str:
    """Return the LaTeX source that typesets `text` on one line, without the ligatures of dashes."""
    source = replace_unprintable(text).translate(_LATEX_ESCAPES)
    # At the start of a row, [ and * would be arguments of the preceding command.
    return re.sub(r"^(?= *[\[*])|(?<=-)(?=-)", "{}", source).replace("–", "--")


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", replace_unprintable(text))


def _format_latex_row(row: TextRow) -> str:
    labels = " & ".join(map(escape_latex, row.labels)) + "$^{*}$" * row.is_offline
    values = (re.sub(r"(?<![e-])-(?=\d)", "$-$", escape_latex(value)) for value in row.values)
    return " & ".join([labels, *values]) + r" \\"


def _render_latex(table: TextTable) -> list[str]:
    alignments = "l" * len(table.label_titles) + "r" * len(table.value_titles)
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{alignments}}}", r"\toprule"]
    lines.append(_format_latex_row(TextRow([*table.label_titles, *table.value_titles], [])))
    for rows in table.row_groups:
        lines += [r"\midrule", *map(_format_latex_row, rows)]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if table.notes:
        lines += [r"\par\smallskip{\footnotesize", *map(escape_latex, table.notes), r"\par}"]
    return lines


def _format_markdown_row(row: TextRow) -> str:
    labels = " | ".join(map(_escape_markdown, row.labels)) + r"\*" * row.is_offline
    return f"| {' | '.join([labels, *row.values])} |"


def _render_markdown(table: TextTable) -> list[str]:
    lines = [
        _format_markdown_row(TextRow([*table.label_titles, *table.value_titles], [])),
        "|" + "---|" * len(table.label_titles) + "---:|" * len(table.value_titles),
        *(_format_markdown_row(row) for rows in table.row_groups for row in rows),
    ]
    return [*lines, "", *map(_escape_markdown, table.notes)] if table.notes else lines


class TableFormat(NamedTuple):
    suffix: str
    render_lines: Callable[[TextTable], list[str]]


TABLE_FORMATS = {
    "latex": TableFormat(".tex", _render_latex),
    "markdown": TableFormat(".md", _render_markdown),
}


def render_table(table: TextTable, table_format: str) -> str:
    """Return the source of `table` in `table_format`, a key of `TABLE_FORMATS`."""
    if table_format not in TABLE_FORMATS:
        raise InputError(
            f"unknown table format {quote_value(table_format)}. "
            f"{suggest_choice(table_format, TABLE_FORMATS)}",
            ErrorCode.UNKNOWN_NAME,
            key="table_format",
        )
    return "\n".join([*TABLE_FORMATS[table_format].render_lines(table), ""])
