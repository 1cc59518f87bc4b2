"""Splits texts into tokens in one compiled pass, without creating a string for each token.

A text's tokens are its list entries of at most `_MAX_PHRASE_WORDS` words, and then its words.
They are case-insensitive, and each is identified by a 64-bit FNV-1a hash: its *key*.
"""

import functools
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import inline
from edgesim.predictors.jit import compiled

_MAX_TOKENS_PER_TEXT = 64
_MAX_PHRASE_WORDS = 4
_WORD = re.compile(r"\w+")
_SEPARATORS = tuple(map(ord, "|;,"))
_SPACE, _UNDERSCORE = map(ord, " _")
_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


class Tokens(NamedTuple):
    """The tokens of all texts, in order."""

    keys: Array
    text_indices: Array
    spans: Array  # Each token's start and stop in `joined_text`.
    joined_text: str

    def get_text(self, index: int) -> str:
        """Return the words of token `index` joined by spaces, or its characters if it has none."""
        text = self.joined_text[slice(*self.spans[index])]
        return " ".join(_WORD.findall(text)) or text


@inline
def _extend_key(key: np.uint64, code_point: int) -> np.uint64:
    return (key ^ np.uint64(code_point)) * _FNV_PRIME


@inline
def _append_token(
    keys: Array, rows: Array, first_index: int, count: int, key: np.uint64, row: tuple[int, ...]
) -> int:
    """Append a token unless its text, whose tokens start at `first_index`, has it or is full."""
    is_new = count - first_index < _MAX_TOKENS_PER_TEXT
    for index in range(first_index, count):
        is_new &= keys[index] != key
    keys[count], rows[count, 0], rows[count, 1], rows[count, 2] = key, row[0], row[1], row[2]
    return count + is_new


@compiled
def _write_tokens(
    code_points: Array, is_word: Array, bounds: Array, seeds: Array, keys: Array, rows: Array
) -> int:
    """Write each token's key, and its text index and span to `rows`. Return their number."""
    count = 0
    for text, seed in enumerate(seeds):
        first_index, start, end = count, bounds[text], bounds[text + 1]
        key, word_count = seed, 0
        for index in range(start, end + 1):
            if index == end or code_points[index] in _SEPARATORS:
                if word_count <= _MAX_PHRASE_WORDS:
                    count = _append_token(keys, rows, first_index, count, key, (text, start, index))
                start, key, word_count = index + 1, seed, 0
                continue
            if is_word[code_points[index]] and (
                index == start or not is_word[code_points[index - 1]]
            ):
                key = _extend_key(key, _SPACE) if word_count else seed
                word_count += 1
            if is_word[code_points[index]] or not word_count:
                key = _extend_key(key, code_points[index])
        start, key = bounds[text], seed
        for index in range(start, end + 1):
            if index < end and is_word[code_points[index]]:
                key = _extend_key(key, code_points[index])
                continue
            if index > start:
                count = _append_token(keys, rows, first_index, count, key, (text, start, index))
            start, key = index + 1, seed
    return count


@functools.cache
def _mark_word_characters(code_point_count: int) -> Array:
    """Return a mask of the lowest `code_point_count` code points that `_WORD` matches."""
    code_points = np.arange(min(code_point_count, sys.maxunicode + 1), dtype="<u4")
    return np.asarray(np.strings.isalnum(code_points.view("<U1")) | (code_points == _UNDERSCORE))


def tokenize_texts(texts: Sequence[str], fields: Array) -> Tokens:
    """Return the tokens of `texts`. Equal tokens have equal keys only if their `fields` agree."""
    folded_texts = list(map(str.casefold, texts))
    lengths = np.fromiter(map(len, folded_texts), np.int64, len(texts))
    joined_text = "".join(folded_texts)
    code_points = np.frombuffer(joined_text.encode("utf-32-le", "surrogatepass"), "<u4")
    is_word = _mark_word_characters(1 << int(code_points.max(initial=0)).bit_length())
    # Unused pages of this upper bound are never allocated.
    max_count = np.minimum(2 * lengths + 2, _MAX_TOKENS_PER_TEXT).sum() + 1
    keys, rows = np.empty(max_count, np.uint64), np.empty((max_count, 3), np.uint32)
    seeds = (_FNV_BASIS ^ fields.astype(np.uint64)) * _FNV_PRIME
    count = _write_tokens(code_points, is_word, np.append(0, lengths.cumsum()), seeds, keys, rows)
    return Tokens(keys[:count], rows[:count, 0], rows[:count, 1:], joined_text)
