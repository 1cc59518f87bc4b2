"""A table of formatted text, as `render_table` in parts.html.jinja takes it."""

from collections.abc import Sequence
from typing import NamedTuple

MAX_ROWS = 400


class HtmlRow(NamedTuple):
    labels: Sequence[str]
    cells: Sequence[str]  # The second line of a cell or a label is set in a smaller font.
    policy: str = ""  # The policy whose chart marker precedes the last label.
    is_best: bool = False
    problem: str = ""  # Shown instead of the cells.


class HtmlTable(NamedTuple):
    label_titles: Sequence[str]
    titles: Sequence[str]
    rows: Sequence[HtmlRow]
    note: str = ""
