"""Naming of cells whose ids are ambiguous, or that only their files name."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import quote_value
from edgesim.readers.series.resampling import Readings
from edgesim.readers.tables.containers import get_cell_name
from edgesim.readers.tables.files import InputFile
from edgesim.readers.tables.joins import ID_SEPARATOR

# A word of a file's name that tells which part of a cell's history the file has.
_HISTORY_WORD = re.compile(
    r"(^|[-_. ]+)(train(ing)?|test(ing)?|val(id(ation)?)?|(part|week|day)[-_ ]?\d+"
    r"|20\d\d(0[1-9]|1[0-2])[0-3]\d([T_-]?\d{4}(\d\d)?)?|20\d\d[-_](0[1-9]|1[0-2])([-_][0-3]\d)?"
    r"|(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)([-_ ]?20\d\d)?)(?=$|[-_. ])",
    re.IGNORECASE,
)
_MIN_CONFLICT_COUNT = 3  # Fewer could be the intervals at which two exports of one cell meet.


class CellKey(NamedTuple):
    """All that a table says about the identity of a cell."""

    name: str
    qualifiers: tuple[str, ...] = ()  # Such as the RNC.
    # The labels of the file and its directory, if `name` is only the header of its one load column.
    file_labels: tuple[str, ...] = ()


def get_file_label(file: InputFile, cell_from: str) -> str:
    """Return the name that `file` gives a cell: `a` for train_a.csv, or its directory's name."""
    name = get_cell_name(file, cell_from)
    return name if cell_from == "folder" else _HISTORY_WORD.sub("", name).strip("-_. ")


def _have_conflicting_loads(readings: Readings, key_indices: Sequence[int]) -> bool:
    """Return whether the cells `key_indices` mostly have different loads at the same times."""
    is_selected = np.isin(readings.cells, key_indices)
    rows = pd.DataFrame({name: array[is_selected] for name, array in readings._asdict().items()})
    by_time = rows.groupby("times").agg(
        file_count=("cells", "nunique"), low=("loads", "min"), high=("loads", "max")
    )
    shared = by_time[(by_time["file_count"] > 1) & (by_time["high"] != 0)]
    conflict_count = (shared["low"] != shared["high"]).sum()
    return bool(conflict_count >= _MIN_CONFLICT_COUNT and 2 * conflict_count > len(shared))


def _name_by_file(keys: dict[int, CellKey], readings: Readings) -> dict[int, str]:
    """Return names from the files of `keys`, or {} if their files are parts of one series."""
    keys = {index: key for index, key in keys.items() if key.file_labels}
    for candidates in zip(*(key.file_labels for key in keys.values()), strict=True):
        labels = dict(zip(keys, candidates, strict=True))
        if all(labels.values()) and len(set(labels.values())) > 1:
            return labels if _have_conflicting_loads(readings, list(labels)) else {}
    return {}


def _name_by_qualifiers(keys: dict[int, CellKey], time_ranges: pd.DataFrame) -> dict[int, str]:
    """Return names such as RNC1|101 for `keys`, or {} if they are one cell that has moved."""
    name = next(iter(keys.values())).name
    ranges = time_ranges.reindex(list(keys)).dropna().sort_values("min").to_numpy()
    if not name.isdecimal() and (ranges[1:, 0] > ranges[:-1, 1]).all():
        return {}
    qualifiers = [key.qualifiers for key in keys.values()]
    candidates = [*zip(*qualifiers, strict=False), tuple(map(ID_SEPARATOR.join, qualifiers))]
    prefixes = next((names for names in candidates if len(set(names)) == len(keys)), candidates[-1])
    return {
        index: prefix + ID_SEPARATOR + name for index, prefix in zip(keys, prefixes, strict=True)
    }


def name_cells(
    keys: Sequence[CellKey], readings: Readings, label: str
) -> tuple[list[str], Array, list[Diagnostic]]:
    """Return the cells' names, each key's index into them, and notes on the names that changed.

    `readings.cells` has indices into `keys`. `label` identifies the series in the notes.
    """
    keys_by_name: dict[str, dict[int, CellKey]] = {}
    for index, key in enumerate(keys):
        keys_by_name.setdefault(key.name, {})[index] = key
    file_names: dict[int, str] = {}
    qualified_names: dict[int, str] = {}
    time_ranges = None
    for namesakes in keys_by_name.values():
        if len({key.qualifiers for key in namesakes.values()}) > 1:
            if time_ranges is None:
                time_ranges = pd.Series(readings.times).groupby(readings.cells).agg(["min", "max"])
            qualified_names |= _name_by_qualifiers(namesakes, time_ranges)
        elif len(namesakes) > 1:
            file_names |= _name_by_file(namesakes, readings)
    diagnostics = [
        Diagnostic(
            code,
            f"{label}: {len(set(names.values())):,} cells {explanation}, such as "
            f"{quote_value(next(iter(names.values())))}.",
            label,
        )
        for code, names, explanation in [
            (DiagnosticCode.CELLS_NAMED_BY_FILE, file_names, "take their names from their files"),
            (
                DiagnosticCode.CELL_IDS_QUALIFIED,
                qualified_names,
                "share ids, and have longer names",
            ),
        ]
        if names
    ]
    new_names = file_names | qualified_names
    names = [new_names.get(index, key.name) for index, key in enumerate(keys)]
    cell_indices, cells = pd.factorize(np.array(names, object))
    return cells.tolist(), cell_indices.astype(np.int32), diagnostics
