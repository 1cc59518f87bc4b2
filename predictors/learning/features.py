"""Encoding of feature tables as tokens and numbers, with an online vocabulary and quantiles."""

import contextlib
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

import edgesim
from edgesim.common.arrays import Array, pad_array, reserve_rows
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.jit import unsigned
from edgesim.plugins.api.pseudonyms import create_salt, hash_value
from edgesim.predictors.jit import compiled
from edgesim.predictors.learning.tokenizer import tokenize_texts
from edgesim.predictors.learning.vocabulary import Vocabulary

MAX_COLUMNS = 1000
_NUMERIC_KINDS = "integer", "floating", "mixed-integer-float", "integer-na"
_SAMPLE_SIZE = 2048
_SAVED_DIGITS = 4


def _stack_rows(upper: Array, lower: Array, fill: float = 0) -> Array:
    """Return `upper` above `lower`, with the narrower one padded with `fill`."""
    width = max(upper.shape[1], lower.shape[1])
    return np.concatenate([pad_array(part, (0, width), fill) for part in (upper, lower)])


class EncodedRows(NamedTuple):
    """The output of `FeaturePipeline.encode`, with a row per row of the table."""

    tokens: Array  # Indices in the vocabulary, padded with 0.
    numbers: Array  # Unscaled, with NaN for a missing value.

    @staticmethod
    def create_empty(row_count: int = 0) -> EncodedRows:
        return EncodedRows(np.zeros((row_count, 0), np.int32), np.zeros((row_count, 0)))

    def take(self, rows: Array | slice) -> EncodedRows:
        if isinstance(rows, slice):
            return EncodedRows(self.tokens[rows], self.numbers[rows])
        return EncodedRows(self.tokens.take(rows, 0), self.numbers.take(rows, 0))

    def append_rows(self, other: EncodedRows) -> EncodedRows:
        """Return these rows followed by those of `other`."""
        return EncodedRows(
            _stack_rows(self.tokens, other.tokens), _stack_rows(self.numbers, other.numbers, np.nan)
        )


class _SortedColumn(NamedTuple):
    values: Array  # Padded with NaN to a length of 2 ** `bit_count`.
    quantiles: Array  # Of `values`, without the padding. Equal values share their mid-rank.
    bit_count: int


def _sort_column(column: Array) -> _SortedColumn:
    known = np.sort(column[~np.isnan(column)])
    ranks = known.searchsorted(known) + known.searchsorted(known, "right") + 1
    bit_count = len(known).bit_length()
    padded = pad_array(known, [1 << bit_count], np.nan)
    return _SortedColumn(padded, ranks / (2 * len(known) + 2), bit_count)


@compiled
def _compute_quantiles(
    values: Array, known: Array, known_quantiles: Array, bit_count: int, out: Array
) -> None:
    """Write the quantile of each of `values` in a `_SortedColumn`.

    All binary searches advance together and without branches, which is three times as fast as
    `np.searchsorted`.
    """
    lower_counts = np.zeros(len(values), np.uint32)
    for bit in range(bit_count - 1, -1, -1):
        offset, shift = unsigned((1 << bit) - 1), unsigned(bit)
        for row in range(len(values)):
            lower_counts[row] += unsigned(known[lower_counts[row] + offset] < values[row]) << shift
    for row in range(len(values)):
        count = lower_counts[row]
        if known[count] == values[row]:
            out[row] = known_quantiles[count]
        else:
            out[row] = 0.5 if np.isnan(values[row]) else (count + 0.5) / (len(known_quantiles) + 1)


class QuantileScaler:
    """Maps each column to [0, 1] by its rank in a reservoir sample of the rows seen so far."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.restore_sample(np.zeros((0, 0)), 0)

    def restore_sample(self, sample: Array, row_count: int) -> None:
        """Use `sample`, which was drawn from `row_count` rows."""
        self.sample, self.row_count = sample, row_count
        self._sorted_columns = [*map(_sort_column, sample.T)]

    def export_sample(self) -> Array:
        """Return the sample in a form that does not identify a user or item.

        Columns are sorted separately, and rounded, since a number can be an address or a position.
        """
        rounded = [float(f"{value:.{_SAVED_DIGITS}g}") for value in self.sample.flat]
        return np.sort(np.reshape(rounded, self.sample.shape), axis=0)

    def partial_fit(self, rows: Array) -> None:
        free_count = _SAMPLE_SIZE - len(self.sample)
        sample, overflow = _stack_rows(self.sample, rows[:free_count], np.nan), rows[free_count:]
        indices = self._rng.integers(self.row_count + free_count + 1 + np.arange(len(overflow)))
        is_sampled = indices < _SAMPLE_SIZE
        sample[indices[is_sampled], : rows.shape[1]] = overflow[is_sampled]
        self.restore_sample(sample, self.row_count + len(rows))

    def transform(self, rows: Array) -> Array:
        """Return the quantile of each value in `rows`. A missing value gets 0.5."""
        quantiles = np.full((len(self._sorted_columns), len(rows)), 0.5, np.float32)
        columns = np.array(rows.T, float, order="C")
        for values, known, out in zip(columns, self._sorted_columns, quantiles, strict=False):
            _compute_quantiles(values, *known, out)
        return np.ascontiguousarray(quantiles.T)


def _normalise_value(value: Any) -> Any:
    """Return `value` as a number or a string, which is empty if it is missing."""
    if isinstance(value, list | tuple | set | np.ndarray):
        return "|".join(sorted(map(str, value)))
    if pd.isna(value):
        return ""
    return value if isinstance(value, Real) and not isinstance(value, bool) else str(value)


def _parse_column(column: Array | pd.Series[Any]) -> tuple[Array, Array, list[str]]:
    """Return each row's number or NaN, each row's index in the distinct texts or -1, and those.

    A missing value has the empty string as its text.
    """
    kind = pd.api.types.infer_dtype(column)
    if kind in _NUMERIC_KINDS:
        numbers = np.where(pd.isna(column), np.nan, column).astype(float)
        return numbers, np.isnan(numbers) - 1, [""]
    if kind == "string":
        with contextlib.suppress(UnicodeError):  # Arrow rejects surrogates.
            values = pa.chunked_array(pa.array(column, pa.large_string(), from_pandas=True))
            encoded = values.combine_chunks().fill_null("").dictionary_encode()
            codes, texts = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
            return np.full(len(column), np.nan), codes, texts
    return _parse_mixed_column(column)


def _parse_mixed_column(column: Array | pd.Series[Any]) -> tuple[Array, Array, list[str]]:
    values = np.fromiter(map(_normalise_value, column), object, len(column))
    is_number = np.array([isinstance(value, Real) for value in values], bool)
    codes, texts = pd.factorize(np.where(is_number, np.nan, values))
    return np.where(is_number, values, np.nan).astype(float), codes, texts.tolist()


@compiled
def _gather_tokens(text_indices: Array, bounds: Array, tokens: Array, out: Array) -> None:
    """Write to each row of `out` the `tokens` of the texts in that column of `text_indices`."""
    for row in range(len(out)):
        count = 0
        for field in range(len(text_indices)):
            text = text_indices[field, row]
            for index in range(bounds[text], bounds[text + 1]):
                out[row, count] = tokens[index]
                count += 1


class FeaturePipeline:
    """Encodes a table's names, lists, text and missing values as tokens, and keeps its numbers.

    Column names and tokens are held as salted hashes, so that a saved model contains no text.

    Args:
        rng: The generator or seed for sampling the numeric columns.

    Attributes:
        scaler: Maps the numbers of encoded rows to quantiles.
    """

    def __init__(self, rng: np.random.Generator | int = 0) -> None:
        self.scaler = QuantileScaler(np.random.default_rng(rng))
        self.salt = create_salt()
        self._fields: dict[int, int] = {}  # From the hash of a column's name to its index.
        self._numeric_fields: dict[int, int] = {}
        self._vocabulary = Vocabulary(self.salt)

    @property
    def vocabulary_size(self) -> int:
        return len(self._vocabulary.entries)

    @property
    def token_fields(self) -> Array:
        """For each token, the index of its column (its field)."""
        return self._vocabulary.fields

    @property
    def field_count(self) -> int:
        return len(self._fields)

    def encode(self, table: pd.DataFrame, *, learn: bool = True) -> EncodedRows:
        """Return the tokens and numbers of each row of `table`.

        Args:
            table: A column per feature.
            learn: Whether to update the columns, vocabulary and quantiles from `table` first.
        """
        return self.encode_columns(dict(table.items()), len(table), learn=learn)

    def encode_columns(
        self, columns: Mapping[Any, Array | pd.Series[Any]], row_count: int, *, learn: bool = True
    ) -> EncodedRows:
        """Like `encode`, for `columns` by name that each have `row_count` values."""
        columns = {hash_value(self.salt, name): column for name, column in columns.items()}
        if learn:
            for name in columns:
                self._fields.setdefault(name, len(self._fields))
            if self.field_count > MAX_COLUMNS:
                raise InputError(
                    f"the features have {self.field_count:,} columns, and the limit is "
                    f"{MAX_COLUMNS:,}. Remove some columns",
                    ErrorCode.LIMIT_EXCEEDED,
                )
        numbers, missing_column = {}, np.full(row_count, np.nan)
        # Text 0 stands for a number, and has no tokens.
        texts, text_counts = [""], [1]
        text_indices = np.empty((self.field_count, row_count), np.int64)
        for name, field in self._fields.items():
            numbers[name], codes, distinct_texts = _parse_column(columns.get(name, missing_column))
            if learn and (codes < 0).any():
                self._numeric_fields.setdefault(name, len(self._numeric_fields))
            text_indices[field] = np.where(codes < 0, 0, codes + len(texts))
            texts += distinct_texts
            text_counts.append(len(distinct_texts))
        fields = np.arange(-1, self.field_count).repeat(text_counts)
        matrix = np.array([numbers[name] for name in self._numeric_fields], float)
        encoded = EncodedRows(
            self._encode_texts(texts, fields, text_indices, learn),
            np.ascontiguousarray(matrix.reshape(len(matrix), row_count).T),
        )
        if learn:
            self.scaler.partial_fit(encoded.numbers)
        return encoded

    def _encode_texts(
        self, texts: list[str], fields: Array, text_indices: Array, learn: bool
    ) -> Array:
        """Return a row of descending vocabulary indices for each column of `text_indices`."""
        tokens = tokenize_texts(texts, fields)
        counts = np.bincount(text_indices.ravel(), minlength=len(texts)) * learn
        counts[0] = 0
        indices = self._vocabulary.look_up_tokens(tokens, fields, counts)
        token_counts = np.bincount(tokens.text_indices[indices > 0], minlength=len(texts))
        width = token_counts[text_indices].sum(axis=0).max(initial=0)
        rows = np.zeros((text_indices.shape[1], width), np.int32)
        _gather_tokens(
            text_indices, np.append(0, token_counts.cumsum()), indices[indices > 0], rows
        )
        return -np.sort(-rows)

    def export_state(self) -> tuple[Array, Any]:
        """Return the numeric sample, and the rest of the state as JSON values."""
        return self.scaler.export_sample(), {
            "salt": self.salt,
            "fields": list(self._fields),
            "numeric_fields": list(self._numeric_fields),
            "tokens": list(self._vocabulary.entries),
            "row_count": self.scaler.row_count,
        }

    def restore_state(self, sample: Array, description: Any) -> None:
        """Load what `export_state` returned."""
        self.salt = description["salt"]
        self._fields = {name: index for index, name in enumerate(description["fields"])}
        self._numeric_fields = {
            name: index for index, name in enumerate(description["numeric_fields"])
        }
        self._vocabulary = Vocabulary(self.salt, description["tokens"])
        self.scaler.restore_sample(sample, description["row_count"])


class EncodedRoster:
    """The encoded features of a roster. A row is encoded again only when it changes."""

    def __init__(self, pipeline: FeaturePipeline) -> None:
        self.pipeline = pipeline
        self.rows = EncodedRows.create_empty()  # It can have more rows than the roster.
        self._roster: edgesim.Roster | None = None

    def encode_changes(self, roster: edgesim.Roster) -> Array:
        """Encode the rows of `roster` that are new or changed, and return their indices."""
        changed, self._roster = roster.changed_since(self._roster), roster
        if len(changed):
            encoded = self.pipeline.encode_columns(
                roster.get_feature_columns(changed), len(changed)
            )
            parts = []
            for old, new, fill in zip(self.rows, encoded, (0, np.nan), strict=True):
                part = pad_array(reserve_rows(old, len(roster), fill), (0, new.shape[1]), fill)
                part[changed] = pad_array(new, (0, part.shape[1]), fill)
                parts.append(part)
            self.rows = EncodedRows(*parts)
        return changed
