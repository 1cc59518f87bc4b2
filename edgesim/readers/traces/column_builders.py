"""Builders that append batches of a trace's columns as compact integer codes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from edgesim.common.arrays import Array
from edgesim.common.columns import Column, ColumnBuilder, look_up_codes
from edgesim.common.diagnostics import Diagnostic
from edgesim.kernel.request_counts import count_items
from edgesim.readers.tables import strings, values
from edgesim.readers.tables.table import InputTable
from edgesim.readers.traces.interning import PairInterner, StringInterner


def _to_string_array(interner: StringInterner) -> pa.Array:
    offsets, data = interner.buffers
    return pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data)
    )


class IdKeys:
    """Maps ids to integer keys, and keys back to strings."""

    def __init__(self, is_single_source: bool) -> None:
        # Integer ids are their own keys, unless another file could have string ids.
        self._may_use_integers = is_single_source
        self._integer_type: pa.DataType | None = None
        self._interner = StringInterner()

    def encode_ids(self, table: InputTable, column: str) -> Array:
        ids = table.columns[column]
        if self._may_use_integers and pa.types.is_integer(ids.type) and not ids.null_count:
            self._integer_type = ids.type
            return values.parse_numbers(table, column)
        return self.encode_strings(values.parse_id_strings(table, column))

    @property
    def has_integer_ids(self) -> bool:
        return self._integer_type is not None

    def encode_strings(self, ids: pa.Array) -> Array:
        return self._interner.intern_strings(*strings.get_buffers(ids)).astype(np.int64)

    def decode_keys(self, keys: Array) -> pa.Array:
        if self._integer_type:
            return pa.array(keys).cast(self._integer_type, safe=False).cast(pa.large_string())
        return _to_string_array(self._interner).take(keys)


class ContextColumnBuilder:
    """Dictionary-encodes a context column, which is numeric if nearly all its values are."""

    def __init__(self, name: str, batch: InputTable, *, may_spill: bool) -> None:
        self._name, self._empty_table = (
            name,
            InputTable(batch.source, {}, [], delimiter=batch.delimiter),
        )
        self._interner = StringInterner()
        self.codes = ColumnBuilder(np.uint32, may_spill=may_spill)

    def extend(self, batch: pa.Array) -> None:
        if pa.types.is_nested(batch.type):
            rows = batch.to_pylist()
            batch = pa.array(
                [
                    "|".join(map(str, row)) if isinstance(row, list) else row and str(row)
                    for row in rows
                ],
                pa.string(),
            )
        text = strings.trim_to_null(batch.cast(pa.string())).fill_null("")
        self.codes.extend(self._interner.intern_strings(*strings.get_buffers(text)))

    def decode_values(self, codes: Column, diagnostics: list[Diagnostic]) -> Column:
        distinct_values = _to_string_array(self._interner)
        table = replace(self._empty_table, columns={self._name: distinct_values})
        counts = count_items(codes, len(distinct_values))
        features = pd.Series(values.parse_features(table, self._name, diagnostics, counts))
        if pd.api.types.is_numeric_dtype(features):
            return look_up_codes(features.to_numpy(float), codes)
        return look_up_codes(pd.Categorical(features), codes)


class IdColumnBuilder:
    """Assigns a code to each pair of an id's key and a tag, which distinguishes its versions."""

    def __init__(self, is_single_source: bool, *, may_spill: bool) -> None:
        self.id_keys = IdKeys(is_single_source)
        self.pairs = PairInterner()
        self.codes = ColumnBuilder(np.uint32, may_spill=may_spill)

    def extend(self, keys: Array, tags: Array | None = None) -> Array:
        """Append a batch of ids, and return their codes."""
        codes = self.pairs.intern_pairs(keys, np.zeros_like(keys) if tags is None else tags)
        self.codes.extend(codes)
        return codes
