"""Assigns a cell to each request of a trace."""

import unicodedata

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.columns import (
    Column,
    build_columns,
    create_zero_codes,
    is_lazy,
    iterate_slices,
    look_up_codes,
)
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.hashing import hash_text
from edgesim.config.network import MAX_CELLS
from edgesim.geography.sites import CellNames, parse_cell_names
from edgesim.readers.traces.trace import Trace
from edgesim.workloads.recorded.id_index import invert_order
from edgesim.workloads.workload import DEFAULT_CELL_COUNT

type CellAssignment = tuple[Column, CellNames, list[Diagnostic]]  # The column is by request.


def index_recorded_cells(trace: Trace, cell_count: int | None) -> CellAssignment:
    """Index the trace's cells in the order of their names. `cell_count` is `network.cells`."""
    codes, distinct = trace.id_columns["cell"]
    if len(distinct) > MAX_CELLS:
        raise InputError(
            f"{trace.source} has {len(distinct):,} cells, which exceeds the limit of "
            f"{MAX_CELLS:,}. Check which column is read as the cell.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    names, diagnostics = distinct.to_pylist(), []
    spellings: dict[str, str] = {}
    for name in names:
        normalized = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (spelling := spellings.setdefault(normalized, name)) != name:
            raise InputError(
                f"{trace.source}: the cell names {name!r} and {spelling!r} are nearly identical. "
                "Use one spelling, or rename one cell.",
                ErrorCode.AMBIGUOUS_VALUE,
            )
    if cell_count not in (None, len(names)):
        message = f"The trace has {len(names)} cells, so network.cells ({cell_count}) is ignored."
        diagnostics.append(Diagnostic(DiagnosticCode.CELL_COUNT_UNUSED, message, "network.cells"))
    order = np.array(sorted(range(len(names)), key=parse_cell_names(names).__getitem__))
    sorted_names = parse_cell_names([names[code] for code in order])
    return look_up_codes(invert_order(order), codes), sorted_names, diagnostics


def assign_synthetic_cells(
    users: Column, user_ids: Array | None, cell_count: int | None
) -> CellAssignment:
    """Assign cells by user, or at random without `user_ids`. `cell_count` is `network.cells`."""
    cell_count = cell_count or (1 if user_ids is None else DEFAULT_CELL_COUNT)
    if cell_count == 1:
        return create_zero_codes(len(users)), [0], []
    if user_ids is None:
        # Round robin would alias with any cycle in the trace.
        rng = np.random.default_rng(0)
        chunks = (
            [rng.integers(cell_count, size=rows.stop - rows.start, dtype=np.uint32)]
            for rows in iterate_slices(len(users))
        )
        [cells] = build_columns(chunks, may_spill=is_lazy(users))
        rule = "it has no user column either, so each request gets a random cell"
    else:
        keys = (
            int(name) if name.isdecimal() and len(name) < 100 else hash_text(name)
            for name in user_ids
        )
        cells = look_up_codes(np.array([key % cell_count for key in keys], np.uint32), users)
        rule = f"a user's cell is the id modulo {cell_count}, with a stable hash for text ids"
    message = f"Cells are synthetic, because the trace has no cell column: {rule}."
    diagnostic = Diagnostic(DiagnosticCode.SYNTHETIC_CELLS, message, "workload.path")
    return cells, list(range(cell_count)), [diagnostic]
