"""The online vocabulary of the tokens in a feature table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.plugins.api.pseudonyms import hash_value
from edgesim.predictors.jit import compiled
from edgesim.predictors.learning.tokenizer import Tokens

# A token needs two occurrences, and twice as many each time the vocabulary grows by this much.
_GROWTH_STEP = 2048


@compiled
def _insert_keys(table: Array, keys: Array, slots: Array) -> None:
    """Write the row of each of `keys` in the open-addressing `table`, whose column 0 has keys."""
    for index, key in enumerate(keys):
        slot = (key ^ key >> 32) & (len(table) - 1)
        while table[slot, 0] != key and table[slot, 0]:
            slot = (slot + 1) & (len(table) - 1)
        table[slot, 0], slots[index] = key, slot


class Vocabulary:
    """Gives an index to each frequent token.

    Args:
        salt: The salt of the hashes in `entries`.
        entries: Those of a saved vocabulary.

    Attributes:
        entries: For each index, the token's field and the salted hash of its text. Index 0 is
            padding, which no text produces.
        fields: The first column of `entries`.
    """

    def __init__(self, salt: str, entries: Sequence[Sequence[int]] = ()) -> None:
        self._salt = salt
        self._saved_indices = {tuple(entry): index for index, entry in enumerate(entries)}
        self.entries = list(self._saved_indices) or [(0, hash_value(salt, "|"))]
        self.fields = np.array([field for field, _ in self.entries])
        # Rows of a key and its state: the token's index, or else -1 less its occurrences.
        self._table, self._key_count = np.zeros((1, 2), np.int64), 0

    def _find_slots(self, keys: Array) -> Array:
        """Return the table's row for each of the distinct `keys`. A new row has the state 0."""
        if (min_size := 2 * (self._key_count + len(keys))) > len(self._table):
            rows = self._table[self._table[:, 0] != 0]
            self._table, self._key_count = np.zeros((1 << min_size.bit_length(), 2), np.int64), 0
            self._table[self._find_slots(rows[:, 0].copy()), 1] = rows[:, 1]
        _insert_keys(self._table, keys, slots := np.empty(len(keys), np.int64))
        self._key_count += int(np.count_nonzero(self._table[slots, 1] == 0))
        return slots

    def look_up_tokens(self, tokens: Tokens, fields: Array, counts: Array) -> Array:
        """Return the index of each of `tokens`, or 0, after adding those that are now frequent.

        `fields` and `counts` have each text's field, and the occurrences to count for it.
        """
        codes, keys = pd.factorize(tokens.keys.view(np.int64))
        slots = self._find_slots(keys)
        states = self._table[slots, 1]
        examples = np.empty(len(keys), np.int64)
        examples[codes] = np.arange(len(codes))

        def create_entries(key_indices: Array) -> list[tuple[int, ...]]:
            return [
                (
                    fields.item(tokens.text_indices[row]),
                    hash_value(self._salt, tokens.get_text(row)),
                )
                for row in examples[key_indices].tolist()
            ]

        unseen = (states == 0).nonzero()[0]
        states[unseen] = -1
        if self._saved_indices:
            states[unseen] = [self._saved_indices.get(row, -1) for row in create_entries(unseen)]
        if counts.any():
            key_counts = np.bincount(codes, counts[tokens.text_indices]).astype(np.int64)
            states -= key_counts * (states < 0)
            # The most frequent come first, since the threshold rises with the index.
            frequent = (-1 - states >= 2 << len(self.entries) // _GROWTH_STEP).nonzero()[0]
            frequent = frequent[states[frequent].argsort(kind="stable")]
            indices = len(self.entries) + np.arange(len(frequent))
            added = frequent[np.log2(-1 - states[frequent]) >= 1 + indices // _GROWTH_STEP]
            states[added] = indices[: len(added)]
            self.entries += create_entries(added)
            self.fields = np.append(self.fields, fields[tokens.text_indices[examples[added]]])
        self._table[slots, 1] = states
        return np.asarray(np.maximum(states, 0)[codes])
