"""A click-through model: pairwise products of feature embeddings, and one hidden layer."""

import functools
from typing import Literal, get_args

import numpy as np

from edgesim.common.arrays import Array
from edgesim.predictors.backend import DeviceArray
from edgesim.predictors.jit import compiled
from edgesim.predictors.learning.features import FeaturePipeline
from edgesim.predictors.learning.matrix import MAX_ID_COLUMNS, PairEstimator, SideFeatures
from edgesim.predictors.learning.operations import (
    SparseMatrix,
    add_pair_layer,
    backpropagate_pair_layer,
    build_token_matrix,
    multiply_sparse,
)
from edgesim.predictors.learning.parameters import Backward, ParameterStore

type DenseEncoder = Literal["memory", "bucket", "scaled", "concat"]

DENSE_ENCODERS: tuple[DenseEncoder, ...] = get_args(DenseEncoder.__value__)
_KEY_COUNT = 11
_HIDDEN_SIZE = 16
_MIN_KEY_LOGIT = -17.0  # Relative to the highest. A smaller weight is below float32's precision.


@compiled
def _list_key_weights(
    numbers: Array, temperature: float, rows: Array, columns: Array, weights: Array
) -> int:
    """Write the entries of `build_key_matrix` for Key-Value Memory, and return their count."""
    entry, last_key, number_count = 0, _KEY_COUNT - 1, numbers.shape[1]
    scale, offset = last_key / temperature, last_key * 1e-5  # Distances are in key intervals.
    for example in range(len(numbers)):
        for number in range(number_count):
            row, first_column = example * number_count + number, number * _KEY_COUNT
            position, start, total = np.float64(numbers[example, number]) * last_key, entry, 1.0
            nearest = int(position + 0.5)
            highest = scale / (abs(position - nearest) + offset)
            rows[entry], columns[entry], weights[entry] = row, first_column + nearest, 1
            entry += 1
            for direction in range(-1, 2, 2):  # Logits fall with the distance from `nearest`.
                key = nearest + direction
                while 0 <= key <= last_key:
                    logit = scale / (abs(position - key) + offset) - highest
                    if logit < _MIN_KEY_LOGIT:
                        break
                    weight = np.exp(np.float32(logit))
                    rows[entry], columns[entry], weights[entry] = row, first_column + key, weight
                    entry, key, total = entry + 1, key + direction, total + weight
            if entry > start + 1:
                for index in range(start, entry):
                    weights[index] /= total
    return entry


def build_key_matrix(numbers: Array, encoder: DenseEncoder, temperature: float) -> SparseMatrix:
    """Return the weights of the learned vectors in the embeddings of the quantiles `numbers`.

    The matrix has a row per element of `numbers`, and a column per column of `numbers` and key.
    """
    numbers = np.ascontiguousarray(numbers, np.float32)
    if encoder == "memory":
        size = numbers.size * _KEY_COUNT
        buffers = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.float32)
        entry_count = _list_key_weights(numbers, float(temperature), *buffers)
        return SparseMatrix(*(buffer[:entry_count] for buffer in buffers))
    keys, weights = np.zeros(numbers.shape, np.int32), numbers
    if encoder == "bucket":
        keys[:], weights = np.minimum(numbers * _KEY_COUNT, _KEY_COUNT - 1), np.ones_like(numbers)
    keys += np.arange(numbers.shape[1]) * _KEY_COUNT
    return SparseMatrix(np.arange(numbers.size, dtype=np.int32), keys.ravel(), weights.ravel())


@functools.lru_cache(32)
def _build_summation(field_count: int, width: int, is_crossed: bool) -> tuple[Array, Array]:
    """Return the matrix that sums concatenated embeddings, and the mask of their factors."""
    summation = np.tile(np.eye(width, dtype=np.float32) * is_crossed, (field_count, 1))
    return summation, summation[:, :-1].sum(1)


class _Tower:
    """The user's or item's terms of the pairwise products and of the hidden layer's input."""

    def __init__(self, model: ClickThroughModel, name: str, pipeline: FeaturePipeline) -> None:
        self._model, self._pipeline = model, pipeline
        create_table, width = model.parameters.create_table, model.factors + 1
        id_options = {"initial_deviation": 0.05 * (name == "users"), "weight_decay": 0.1}
        feature_options = {"initial_deviation": 0.05, "weight_decay": 1}
        layer_options = {"initial_deviation": 0.1, "weight_decay": 1}
        self._ids = [
            create_table(f"{name}.id{index}", width, 0.01, **id_options)
            for index in range(MAX_ID_COLUMNS)
        ]
        self._tokens = create_table(f"{name}.tokens", width, 0.04, **feature_options)
        self._numbers = create_table(f"{name}.values", _KEY_COUNT * width, 0.04, **feature_options)
        self._layers = [
            create_table(f"{name}.{part}_layer", width * _HIDDEN_SIZE, 0.02, **layer_options)
            for part in ("ids", "tokens", "values")
        ]

    def _embed_ids(self, ids: Array) -> tuple[DeviceArray, Backward]:
        """Return a row of each column's embeddings. The next two methods have the same layout."""
        id_columns, width = list(zip(self._ids, ids.T, strict=False)), self._model.factors + 1
        embeddings = [table.gather_rows(column) for table, column in id_columns]

        def update_tables(gradient: DeviceArray) -> None:
            for index, (table, column) in enumerate(id_columns):
                table.update_gathered_rows(column, gradient[:, index * width : (index + 1) * width])

        return self._model.parameters.backend.xp.concat(embeddings, 1), update_tables

    def _embed_tokens(self, tokens: Array) -> tuple[DeviceArray, Backward]:
        """Embed each field as the sum of its n tokens' embeddings over √n."""
        field_count, token_count = self._pipeline.field_count, self._pipeline.vocabulary_size
        rows, token_ids, _ = build_token_matrix(tokens)
        slots = np.multiply(rows, field_count, dtype=int)
        slots += self._pipeline.token_fields.take(token_ids)
        weights = 1 / np.sqrt(np.bincount(slots).take(slots), dtype=np.float32)
        matrix = SparseMatrix(slots.astype(np.int32), token_ids, weights)
        table = self._tokens.get_first_rows(token_count)
        embeddings = multiply_sparse(matrix, table, len(tokens) * field_count)

        def update_table(gradient: DeviceArray) -> None:
            by_field = gradient.reshape(embeddings.shape)
            self._tokens.update_first_rows(
                multiply_sparse(matrix.transpose(), by_field, token_count)
            )

        return embeddings.reshape(len(tokens), field_count * table.shape[1]), update_table

    def _embed_numbers(self, numbers: Array) -> tuple[DeviceArray, Backward]:
        model, width = self._model, self._model.factors + 1
        table = self._numbers.get_first_rows(numbers.shape[1])
        shape, backend = (len(numbers), numbers.shape[1] * width), model.parameters.backend
        if model.dense == "concat":  # The centred value itself is the embedding's first element.
            embeddings = backend.create_zeros(*shape)
            embeddings[:, ::width] = backend.to_device(2 * numbers - 1)
            return embeddings, lambda _: None
        matrix = build_key_matrix(numbers, model.dense, model.temperature)
        vectors = table.reshape(len(table) * _KEY_COUNT, width)

        def update_table(gradient: DeviceArray) -> None:
            by_number = gradient.reshape(numbers.size, width)
            grad_vectors = multiply_sparse(matrix.transpose(), by_number, len(vectors))
            self._numbers.update_first_rows(grad_vectors.reshape(table.shape))

        return multiply_sparse(matrix, vectors, numbers.size).reshape(shape), update_table

    def __call__(self, side: SideFeatures) -> tuple[DeviceArray, Backward]:
        """Return per row: the hidden layer's input, the embeddings' sum and the side's score."""
        backend, width = self._model.parameters.backend, self._model.factors + 1
        # Tables draw their new rows when they are read, so this order affects results.
        numbers = self._embed_numbers(side.numbers)
        parts = self._embed_ids(side.ids), self._embed_tokens(side.tokens), numbers
        outputs: DeviceArray = 0
        squares, operands = 0, []
        for index, (embeddings, _) in enumerate(parts):
            field_count = embeddings.shape[1] // width
            is_crossed = parts[index] is not numbers or self._model.dense != "concat"
            # One product gives both the hidden layer's input and the sum of the embeddings.
            summation, factor_mask = _build_summation(field_count, width, is_crossed)
            layer = self._layers[index].get_first_rows(field_count).reshape(-1, _HIDDEN_SIZE)
            weights = backend.xp.concat([layer, backend.to_device(summation)], 1)
            factor_mask = backend.to_device(factor_mask)
            outputs += embeddings @ weights
            squares += (embeddings * embeddings) @ factor_mask
            operands.append((weights, factor_mask))
        factors = outputs[:, _HIDDEN_SIZE:-1]
        scores = outputs[:, -1] + (backend.xp.einsum("rf,rf->r", factors, factors) - squares) / 2

        def update_tables(gradient: DeviceArray) -> None:
            grad_hidden, grad_score = gradient[:, :_HIDDEN_SIZE], gradient[:, -1:]
            grad_factors = gradient[:, _HIDDEN_SIZE:-1] + grad_score * factors
            grad_outputs = backend.xp.concat([grad_hidden, grad_factors, grad_score], 1)
            for (embeddings, update_embeddings), (weights, factor_mask), layer in zip(
                parts, operands, self._layers, strict=True
            ):
                grad_embeddings = grad_outputs @ weights.T
                grad_embeddings -= embeddings * factor_mask * grad_score
                update_embeddings(grad_embeddings)
                layer.update_first_rows(
                    (embeddings.T @ grad_hidden).reshape(-1, width * _HIDDEN_SIZE)
                )

        return backend.xp.concat([outputs[:, :-1], scores[:, None]], 1), update_tables


class ClickThroughModel(PairEstimator):
    """The estimator of `ctr`, which documents the settings.

    An embedding has `factors` elements, followed by the feature's linear weight.
    """

    def __init__(
        self,
        user_pipeline: FeaturePipeline,
        item_pipeline: FeaturePipeline,
        parameters: ParameterStore | None = None,
        dense: DenseEncoder = "memory",
        temperature: float = 1.0,
        factors: int = 12,
    ) -> None:
        self.parameters = parameters = parameters or ParameterStore()
        self.dense, self.temperature, self.factors = dense, temperature, factors
        self._user_tower = _Tower(self, "users", user_pipeline)
        self._item_tower = _Tower(self, "items", item_pipeline)
        self._global_weights = parameters.create_table("wide", 1, 0.2)
        self._output = parameters.create_table("output", _HIDDEN_SIZE, 0.02, initial_deviation=0.1)

    def encode_users(self, users: SideFeatures) -> tuple[DeviceArray, Backward]:
        return self._user_tower(users)

    def encode_items(self, items: SideFeatures) -> tuple[DeviceArray, Backward]:
        vectors, update_tower = self._item_tower(items)
        features = self.parameters.backend.to_device(items.global_features)
        weights = self._global_weights.get_first_rows(features.shape[1])
        vectors[:, -1] += features[:, :1].sum(1) + features @ weights[:, 0]

        def update_tables(gradient: DeviceArray) -> None:
            self._global_weights.update_first_rows(features.T @ gradient[:, -1:])
            update_tower(gradient)

        return vectors, update_tables

    def score_pairs(self, users: DeviceArray, items: DeviceArray) -> DeviceArray:
        bias, output = self._output.get_first_rows(2)
        products = (users * items)[:, _HIDDEN_SIZE:-1].sum(1)
        hidden = (users[:, :_HIDDEN_SIZE] + items[:, :_HIDDEN_SIZE] + bias).clip(0)
        return products + users[:, -1] + items[:, -1] + hidden @ output

    def score_grid(
        self, users: DeviceArray, items: DeviceArray
    ) -> tuple[DeviceArray, Backward[tuple[DeviceArray, DeviceArray]]]:
        xp, (bias, output) = self.parameters.backend.xp, self._output.get_first_rows(2)
        user_factors, item_factors = users[:, _HIDDEN_SIZE:-1], items[:, _HIDDEN_SIZE:-1]
        scores = user_factors @ item_factors.T
        scores += users[:, -1:]
        scores += items[:, -1]
        layer_inputs = users[:, :_HIDDEN_SIZE], items[:, :_HIDDEN_SIZE] + bias, output
        add_pair_layer(*layer_inputs, scores)

        def backpropagate(gradient: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
            grad_left, grad_right, grad_output = backpropagate_pair_layer(*layer_inputs, gradient)
            self._output.update_first_rows(xp.stack([grad_left.sum(0), grad_output]))
            return (
                xp.concat([grad_left, gradient @ item_factors, gradient.sum(1)[:, None]], 1),
                xp.concat([grad_right, gradient.T @ user_factors, gradient.sum(0)[:, None]], 1),
            )

        return scores, backpropagate
