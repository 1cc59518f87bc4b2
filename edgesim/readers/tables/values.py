"""Parsing of ids, numbers, sizes and features from a table's columns."""

import contextlib
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.readers.tables.strings import is_text, match_regex, normalize_spaces, trim_to_null
from edgesim.readers.tables.table import AmbiguousFormatError, InputTable

NO_SIZE = -1
INVALID_SIZE = -2
NULL_NUMBER_PATTERN = r"(?i)^(nan|n/?a|null|none|-|#.*)$"  # Common markers of a missing value.
SIZE_COLUMNS = {
    f"size_{unit}": units.parse_size(f"1 {unit}")
    for unit in ("kB", "MB", "GB", "KiB", "MiB", "GiB")
}
_NULL_FEATURE_PATTERN = NULL_NUMBER_PATTERN + r"|^(unknown|missing|\?+|-+|\.)$"
_MAX_NON_NUMERIC_FRACTION = 0.1  # A feature with more non-numeric values is text.
_TYPE_SAMPLE_COUNT = 9  # The values that decide whether a column is numeric.
_VALIDITY_SUFFIX = " has valid values"  # Forms a key of `InputTable.column_formats`.
_TOTAL_LABELS = {"total", "totals", "grand total", "sum"}
_OTHER_GROUP_SEPARATORS = " '\u00a0\u202f\u2019"


class _NumberFormat(NamedTuple):
    decimal_separator: str
    group_separator: str

    def match_text(self, text: pa.Array) -> Array:
        grouped = f"[1-9]\\d{{0,2}}([{self.group_separator}{_OTHER_GROUP_SEPARATORS}]\\d{{3}})+"
        fraction = f"[{self.decimal_separator}]\\d*"
        # A mantissa has no group separators, so 1.250E+03 has one interpretation.
        ungrouped = f"(\\d+({fraction})?|{fraction}\\d)([eE][+-]?\\d+)?"
        pattern = f"^[+-]?({ungrouped}|{grouped}({fraction})?)$"
        return match_regex(text, pattern, missing=True)

    def parse_text(self, text: pa.Array) -> Array:
        ungrouped = pc.replace_substring_regex(
            text, f"[{self.group_separator}{_OTHER_GROUP_SEPARATORS}]", ""
        )
        return np.asarray(
            pc.replace_substring(ungrouped, self.decimal_separator, ".").cast(pa.float64())
        )


_DECIMAL_POINT, _DECIMAL_COMMA = _NumberFormat(".", ","), _NumberFormat(",", ".")


class EncodedIds(NamedTuple):
    codes: Array  # For each row, an index into `names`.
    names: pa.Array


def encode_values(values: pa.Array) -> EncodedIds:
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    return EncodedIds(encoded.indices.to_numpy(), encoded.dictionary)


def parse_id_strings(table: InputTable, column: str) -> pa.Array:
    """Return a column's ids as strings, so that `007` differs from `7` and `NA` is an id."""
    values = table.columns[column]
    if pa.types.is_floating(values.type):
        with contextlib.suppress(pa.ArrowInvalid):  # pandas may store integers as floats.
            values = values.cast(pa.int64())
    text = trim_to_null(normalize_spaces(values) if is_text(values) else values.cast(pa.string()))
    if text.null_count:
        table.reject_rows(column, np.asarray(text.is_null()))
    return text


def normalize_ids(names: pa.Array) -> pa.Array:
    """Return the distinct ids `names` in a canonical form, so that they match across files."""
    if match_regex(names[:1], r"^\d+\.0$").any() and match_regex(names, r"^\d+\.0$").all():
        return pc.utf8_slice_codeunits(names, 0, -2)  # pandas may store integers as floats.
    is_non_ascii = pc.invert(pc.string_is_ascii(names))
    composed = [
        unicodedata.normalize("NFC", name) for name in names.filter(is_non_ascii).to_pylist()
    ]
    return (
        pc.replace_with_mask(names, is_non_ascii, pa.array(composed, names.type))
        if composed
        else names
    )


def merge_equivalent_ids(ids: EncodedIds) -> EncodedIds:
    """Merge the ids that `normalize_ids` makes equal."""
    if (names := normalize_ids(ids.names)) is ids.names:
        return ids
    codes, names = encode_values(names)
    return EncodedIds(codes.astype(ids.codes.dtype)[ids.codes], names)


def parse_ids(table: InputTable, column: str) -> EncodedIds:
    return merge_equivalent_ids(
        encode_values(parse_id_strings(table, column).cast(pa.large_string()))
    )


def reject_totals_row(table: InputTable, column: str) -> None:
    """Raise `InputError` if the last value of `column` labels a spreadsheet's totals."""
    last_values = table.columns[column][-1:].to_pylist()
    if last_values and str(last_values[0]).strip().casefold().rstrip(":") in _TOTAL_LABELS:
        table.reject_row(column, len(table) - 1, "looks like a totals row. Delete it.")


def match_numbers(text: pa.Array) -> Array:
    """Return a mask of the values in `text` that are numbers in any supported format."""
    text = pc.replace_substring(trim_to_null(text), "\N{MINUS SIGN}", "-")
    is_number = _DECIMAL_POINT.match_text(text) | _DECIMAL_COMMA.match_text(text)
    return np.asarray(is_number & np.asarray(text.is_valid()))


def looks_numeric(text: pa.Array) -> bool:
    """Return whether at least half of the first non-blank values are numbers."""
    first_values = trim_to_null(text[:1000]).drop_null()[:_TYPE_SAMPLE_COUNT]
    if all(value.replace(".", "", 1).isdecimal() for value in first_values.to_pylist()):
        return True
    return bool(match_numbers(first_values).mean() >= 0.5)


def record_valid_values(table: InputTable, column: str) -> None:
    """Record for the file's later batches that most values of `column` were valid."""
    table.column_formats[column + _VALIDITY_SUFFIX] = True


def is_mostly_invalid(table: InputTable, column: str, is_invalid: Array) -> bool:
    """Return whether most of `column` is invalid, in this batch and all earlier ones."""
    if 2 * np.count_nonzero(is_invalid) <= len(is_invalid):
        record_valid_values(table, column)
    return column + _VALIDITY_SUFFIX not in table.column_formats


def parse_numbers(table: InputTable, column: str, *, expect_integers: bool = False) -> Array:
    """Return integers if every value is one, and otherwise floats with NaN for blanks.

    The whole column determines whether a comma marks decimals or thousands. If both are possible,
    `expect_integers` selects the format that yields integers.
    """
    values = table.columns[column]
    if pa.types.is_integer(values.type):
        is_64_bit = values.type.bit_width == 64
        return np.asarray(values.view(pa.int64()) if is_64_bit else values.cast(pa.int64()))
    if not is_text(values):
        try:
            return np.asarray(values.cast(pa.float64()))
        except pa.ArrowException:
            table.reject_row(column, 0, "is not a number.")
    allow_float_cast = not expect_integers and table.delimiter != ";"
    for arrow_type in [pa.int64(), pa.float64()][: 1 + allow_float_cast]:
        with contextlib.suppress(pa.ArrowInvalid):
            values[:1].cast(arrow_type)  # Fail early: a failing cast of all rows is slow.
            return np.asarray(values.cast(arrow_type))
    text = pc.replace_substring(trim_to_null(values), "\N{MINUS SIGN}", "-")
    masks_by_format = {
        number_format: number_format.match_text(text)
        for number_format in (_DECIMAL_POINT, _DECIMAL_COMMA)
    }
    possible_formats = [
        number_format for number_format, is_match in masks_by_format.items() if is_match.all()
    ]
    if not possible_formats:
        row_index = max(int(np.argmin(is_match)) for is_match in masks_by_format.values())
        table.reject_row(column, row_index, "is not a number in this column's format. Correct it.")
    if len(possible_formats) == 1:
        table.column_formats[column] = possible_formats[0]
    if (known_format := table.column_formats.get(column)) in possible_formats:
        return _NumberFormat.parse_text(known_format, text)
    return _resolve_ambiguous_numbers(
        table,
        column,
        _DECIMAL_POINT.parse_text(text),
        _DECIMAL_COMMA.parse_text(text),
        expect_integers,
    )


def _resolve_ambiguous_numbers(
    table: InputTable, column: str, point_values: Array, comma_values: Array, expect_integers: bool
) -> Array:
    """Choose between the two interpretations of values such as 1,500, or raise an error."""
    differs = (point_values != comma_values) & ~np.isnan(point_values)
    if expect_integers:
        integer_candidates = [
            candidate
            for candidate in (point_values, comma_values)
            if (candidate[differs] % 1 == 0).all()
        ]
        if len(integer_candidates) == 1:
            return integer_candidates[0]
    elif table.delimiter != ";" and (point_values[differs] < comma_values[differs]).all():
        return point_values
    problem = "has a separator that could mark decimals or thousands. Remove thousands separators."
    table.reject_rows(
        column, differs, problem, ErrorCode.AMBIGUOUS_VALUE, error_class=AmbiguousFormatError
    )
    return point_values


def parse_quantities(table: InputTable, column: str, parse: Callable[[object], float]) -> Array:
    """Return `parse` of each value, with NaN for blanks. Each distinct value is parsed once."""
    codes, texts = encode_values(trim_to_null(table.columns[column].cast(pa.string())))
    parsed = np.full(len(texts), np.nan)
    for code, text in enumerate(texts.to_pylist()):
        try:
            parsed[code] = np.nan if text is None else parse(text)
        except InputError as error:
            row_index = int(np.argmax(codes == code))
            prefix = f"{table.source}, {table.format_location(row_index)}: {column} "
            raise error.add_context(prefix, key=column, line=table.get_line(row_index)) from None
    return np.asarray(parsed[codes])


def convert_sizes_to_bytes(table: InputTable) -> InputTable:
    """Replace a column such as `size_MB` with `size` in bytes, unless `table` has that."""
    if "size" in table or not (
        column := next((name for name in SIZE_COLUMNS if name in table), None)
    ):
        return table
    amounts = np.rint(parse_numbers(table, column) * float(SIZE_COLUMNS[column]))
    is_out_of_range = (amounts < 0) | (amounts > units.MAX_ITEM_BYTES)
    table.reject_rows(column, is_out_of_range, "is outside the range of 0 B to 10 TB.")
    columns = {name: values for name, values in table.columns.items() if name != column}
    return replace(table, columns=columns | {"size": pa.array(amounts, from_pandas=True)})


def _parse_size_or_infinity(value: object) -> float:
    try:
        return units.parse_size(value)
    except InputError:
        return np.inf


def _parse_size_amounts(table: InputTable, column: str, allow_invalid: bool) -> Array:
    """Return bytes, with NaN for blanks. With `allow_invalid`, unparsable text is infinite."""
    values = table.columns[column]
    if not is_text(values):
        return parse_numbers(table, column)
    with contextlib.suppress(pa.ArrowInvalid):
        values[:_TYPE_SAMPLE_COUNT].cast(pa.int64())  # Fail early: a failing cast is slow.
        return np.asarray(values.cast(pa.int64()))
    codes, texts = encode_values(trim_to_null(values))
    is_number = match_numbers(texts)[codes]
    amounts = np.full(len(table), np.nan)
    table = replace(table, columns={column: values}, is_malformed=None)
    amounts[is_number] = parse_numbers(table.filter_rows(is_number), column, expect_integers=True)
    has_unit = ~is_number
    if allow_invalid:
        has_unit &= ~match_regex(texts, NULL_NUMBER_PATTERN)[codes]
    parse_size = _parse_size_or_infinity if allow_invalid else units.parse_size
    amounts[has_unit] = parse_quantities(table.filter_rows(has_unit), column, parse_size)
    return amounts


def parse_sizes(table: InputTable, column: str = "size", *, allow_invalid: bool = False) -> Array:
    """Return `column` in bytes, with `NO_SIZE` for blanks.

    With `allow_invalid`, -1 and null markers such as `-` are `NO_SIZE` too, and any other value
    that is not a size is `INVALID_SIZE`. A column that is mostly invalid still raises `InputError`.
    """
    sizes = _parse_size_amounts(table, column, allow_invalid)
    is_integer_type = sizes.dtype.kind == "i"
    if (
        is_integer_type
        and 0 <= sizes.min(initial=0) <= sizes.max(initial=0) <= units.MAX_ITEM_BYTES
    ):
        record_valid_values(table, column)
        return sizes
    is_blank = np.isnan(sizes) | ((sizes == NO_SIZE) & allow_invalid)
    is_out_of_range = ~is_blank & ((sizes < 0) | (sizes > units.MAX_ITEM_BYTES))
    is_invalid = is_out_of_range | (np.floor(sizes) < sizes)
    if not allow_invalid:
        table.reject_rows(column, is_out_of_range, "is outside the range of 0 B to 10 TB.")
        table.reject_rows(column, is_invalid, "is not a whole number of bytes.")
    elif is_mostly_invalid(table, column, is_invalid):
        return parse_sizes(table.filter_rows(is_invalid), column)  # Raises for the first one.
    return np.select([is_invalid, is_blank], [INVALID_SIZE, NO_SIZE], sizes).astype(np.int64)


def _decode_values(distinct_values: pa.Array, codes: Array) -> list[Any]:
    """Return `distinct_values[codes]` as Python objects, which equal rows share."""
    return list(map(distinct_values.to_pylist().__getitem__, codes.tolist()))


def parse_features(
    table: InputTable, column: str, diagnostics: list[Diagnostic], counts: Array | None = None
) -> list[Any]:
    """Return a feature's values: numbers if nearly all are numeric, and otherwise as written.

    Blanks are None. If `table` holds only distinct values, `counts` gives the rows of each.
    """
    values = table.columns[column]
    if not is_text(values):
        return list(values.to_pylist())
    encoded = pc.dictionary_encode(trim_to_null(values), null_encoding="encode")
    values, codes = encoded.dictionary, encoded.indices.to_numpy()
    if match_regex(values, r"^0\d").any():  # A leading zero marks a code, such as a postcode.
        return _decode_values(values, codes)
    present_values = pc.if_else(match_regex(values, _NULL_FEATURE_PATTERN), None, values)
    present_values = pc.replace_substring(present_values, "\N{MINUS SIGN}", "-")
    number_formats = (_DECIMAL_POINT, _DECIMAL_COMMA)[:: -1 if table.delimiter == ";" else 1]
    number_format, is_non_numeric = min(
        ((candidate, ~candidate.match_text(present_values)) for candidate in number_formats),
        key=lambda pair: pair[1].sum(),
    )
    row_counts = np.bincount(codes, counts, len(values))
    non_numeric_count, present_count = (
        int(row_counts[is_non_numeric].sum()),
        row_counts[np.asarray(present_values.is_valid())].sum(),
    )
    has_single_marker = pc.count_distinct(present_values.filter(is_non_numeric)).as_py() == 1
    if non_numeric_count >= present_count / 2 or (
        non_numeric_count > _MAX_NON_NUMERIC_FRACTION * present_count and not has_single_marker
    ):
        return _decode_values(values, codes)
    if non_numeric_count:
        row_index = int(np.argmax((is_non_numeric & (row_counts > 0))[codes]))
        diagnostics.append(
            Diagnostic(
                DiagnosticCode.VALUES_SKIPPED,
                f"{table.file_name}: {non_numeric_count:,} non-numeric "
                f"value{'s' * (non_numeric_count > 1)} skipped in the numeric column {column}: "
                f"{quote_value(values[codes[row_index]].as_py())}"
                + (f" in {table.format_location(row_index)}" if counts is None else "")
                + (", ..." if non_numeric_count > 1 else "."),
                column,
            )
        )
    numbers = number_format.parse_text(pc.if_else(is_non_numeric, None, present_values))
    return _decode_values(pa.array(numbers, from_pandas=True), codes)
