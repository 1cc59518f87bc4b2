"""The two autoencoders of DeepCachNet (Rathore et al., IEEE Network, 2019)."""

import itertools
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from edgesim.common.arrays import Array
from edgesim.predictors.backend import DeviceArray
from edgesim.predictors.learning.features import EncodedRows, FeaturePipeline
from edgesim.predictors.learning.operations import (
    apply_sigmoid,
    build_token_matrix,
    multiply_sparse,
)
from edgesim.predictors.learning.parameters import Backward, ParameterStore, ParameterTable

_BATCH_SIZE = 64
_LEARNING_RATE = 0.1
# Most tokens are absent from a row, so their outputs start near 0 and not at 0.5.
_TOKEN_OUTPUT_BIAS = -3.0
# Without this weight, a numeric column would affect the loss less than one frequent token.
_NUMERIC_LOSS_WEIGHT = 16.0


class Autoencoder:
    """Sigmoid layers from features to a code and back. The defaults are those for users.

    The loss of a row is ‖t − t̂‖² + 16·‖x − x̂‖², where t is its multi-hot tokens, x its numeric
    columns as quantiles, and t̂ and x̂ their reconstructions.

    Args:
        pipeline: The pipeline that encoded the rows.
        parameters: The store for its parameters. By default a new one, with seed 0.
        widths: The widths of the encoder's layers. The last is the length of the code.
        noise: The probability that training drops a token or an inner layer's input.
        decay: The weight decay per batch.
    """

    def __init__(
        self,
        pipeline: FeaturePipeline,
        parameters: ParameterStore | None = None,
        widths: Sequence[int] = (32,),
        noise: float = 0.0,
        decay: float = 1e-4,
    ) -> None:
        self._pipeline, self._widths, self._noise = pipeline, widths, noise
        self._parameters = parameters = parameters or ParameterStore()
        self._backend, self.code_length = parameters.backend, widths[-1]
        self.is_trained, self.step_count = False, 0

        def create_table(name: str, width: int, deviation: float) -> ParameterTable:
            # The class name and `name` form a key in saved models.
            return parameters.create_table(
                f"{type(self).__name__}.{name}",
                width,
                _LEARNING_RATE,
                initial_deviation=deviation,
                weight_decay=decay,
                initial_accumulator=1e-3,
            )

        # These have a row per input or output, so that the vocabulary can grow.
        self._token_inputs = create_table("tokens_in", widths[0], 0.3)
        self._numeric_inputs = create_table("numbers_in", widths[0], 0.3)
        self._token_outputs = create_table("tokens_out", widths[0] + 1, 0.05)
        self._numeric_outputs = create_table("numbers_out", widths[0] + 1, 0.05)
        layers = list(enumerate(itertools.pairwise(widths)))
        self._encoder_layers = [
            create_table(f"down{index}", inner, outer**-0.5) for index, (outer, inner) in layers
        ]
        self._decoder_layers = [
            create_table(f"up{index}", outer, inner**-0.5) for index, (outer, inner) in layers
        ]

    def fit(self, rows: EncodedRows, steps: int = 600) -> Self:
        """Train for `steps` batches drawn from `rows`, and return this autoencoder.

        The first call divides the steps among each layer alone and then the whole stack.
        """
        depth = len(self._widths)
        stages = [depth] if self.is_trained or depth == 1 else list(range(depth + 1))
        rng = self._parameters.rng
        with self._backend.compute_reproducibly():
            for stage in np.repeat(stages, steps // len(stages)).tolist():
                batch = rows.take(rng.integers(len(rows.tokens), size=_BATCH_SIZE))
                if 0 < stage < depth:
                    self.train_layer(batch, stage - 1)
                else:
                    self.train_stack(batch, stage or 1)
        self.is_trained, self.step_count = True, self.step_count + steps
        return self

    def error(self, rows: EncodedRows) -> float:
        """Return the mean reconstruction loss per row of `rows`."""
        loss, _ = self._compute_loss(rows, rows.tokens, len(self._widths))
        return float(loss) / len(rows.tokens)

    def encode(self, rows: EncodedRows) -> Array:
        """Return the code of each of `rows`, with values in [0, 1]."""
        hidden, _ = self._apply_input_layer(rows.tokens, self._scale_numbers(rows))
        return self._backend.to_host(self._apply_layers(hidden, self._encoder_layers)[0])

    def train_stack(self, rows: EncodedRows, depth: int) -> DeviceArray:
        """Take a step on reconstructing `rows` through `depth` layers, and return the loss."""
        with self._parameters.enable_training():
            loss, update_tables = self._compute_loss(rows, self._drop_entries(rows.tokens), depth)
        update_tables()
        return loss

    def train_layer(self, rows: EncodedRows, layer: int) -> DeviceArray:
        """Take a step on reconstructing the input of the inner `layer`, and return the loss."""
        clean, _ = self._apply_input_layer(rows.tokens, self._scale_numbers(rows))
        clean, _ = self._apply_layers(clean, self._encoder_layers[:layer])
        mask = self._backend.to_device(self._drop_entries(np.ones(clean.shape)))
        tables = [self._encoder_layers[layer], self._decoder_layers[layer]]
        with self._parameters.enable_training():
            reconstructed, backpropagate = self._apply_layers(0.5 + (clean - 0.5) * mask, tables)
        errors = reconstructed - clean
        backpropagate(2 * errors)
        return (errors * errors).sum()

    def _drop_entries(self, values: Array) -> Array:
        return np.asarray(values * (self._parameters.rng.random(values.shape) >= self._noise))

    def _scale_numbers(self, rows: EncodedRows) -> DeviceArray:
        return self._backend.to_device(self._pipeline.scaler.transform(rows.numbers))

    def _centre_inputs(self, inputs: DeviceArray) -> DeviceArray:
        """Return a 1 for the bias, and then 2·inputs − 1. Centring the inputs speeds up training.

        The bias is first, since new inputs append rows to a table.
        """
        centred = self._backend.xp.concat([self._backend.create_zeros(len(inputs), 1), inputs], 1)
        centred *= 2
        centred -= 1
        centred[:, 0] = 1
        return centred

    def _apply_input_layer(
        self, tokens: Array, numbers: DeviceArray
    ) -> tuple[DeviceArray, Backward]:
        matrix, centred = build_token_matrix(tokens), self._centre_inputs(numbers)
        embeddings = self._token_inputs.get_first_rows(self._pipeline.vocabulary_size)
        logits = multiply_sparse(matrix, embeddings, len(tokens))
        logits += centred @ self._numeric_inputs.get_first_rows(centred.shape[1])
        outputs = apply_sigmoid(logits)

        def update_tables(gradient: DeviceArray) -> None:
            gradient = gradient * outputs * (1 - outputs)
            grad_tokens = multiply_sparse(matrix.transpose(), gradient, len(embeddings))
            self._token_inputs.update_first_rows(grad_tokens)
            self._numeric_inputs.update_first_rows(centred.T @ gradient)

        return outputs, update_tables

    def _apply_layers(
        self, hidden: DeviceArray, tables: list[ParameterTable]
    ) -> tuple[DeviceArray, Backward[DeviceArray]]:
        """Apply a layer for each of `tables`. `Backward` returns the gradient by `hidden`."""
        layers = []
        for table in tables:
            centred = self._centre_inputs(hidden)
            weights = table.get_first_rows(centred.shape[1])
            hidden = apply_sigmoid(centred @ weights)
            layers.append((table, centred, weights, hidden))

        def backpropagate(gradient: DeviceArray) -> DeviceArray:
            for table, centred, weights, outputs in reversed(layers):
                grad_logits = gradient * outputs * (1 - outputs)
                gradient = 2 * (grad_logits @ weights[1:].T)
                table.update_first_rows(centred.T @ grad_logits)
            return gradient

        return hidden, backpropagate

    def _compute_loss(
        self, rows: EncodedRows, tokens: Array, depth: int
    ) -> tuple[DeviceArray, Callable[[], None]]:
        """Return the loss of reconstructing `rows` from `tokens`, through `depth` layers.

        The second result is a function that takes a step on that loss.
        """
        numbers, backend = self._scale_numbers(rows), self._backend
        hidden, update_inputs = self._apply_input_layer(tokens, numbers)
        tables = self._encoder_layers[: depth - 1] + self._decoder_layers[: depth - 1][::-1]
        hidden, backpropagate = self._apply_layers(hidden, tables)
        centred = self._centre_inputs(hidden)
        token_weights = self._token_outputs.get_first_rows(self._pipeline.vocabulary_size)
        numeric_weights = self._numeric_outputs.get_first_rows(numbers.shape[1])
        token_outputs = apply_sigmoid(centred @ token_weights.T + _TOKEN_OUTPUT_BIAS)
        numeric_outputs = apply_sigmoid(centred @ numeric_weights.T)
        targets = np.zeros(token_outputs.shape, np.float32)
        np.put_along_axis(targets, rows.tokens, 1, axis=1)
        token_errors = token_outputs - backend.to_device(targets)
        token_errors[:, 0] = 0  # The padding.
        numeric_errors = numeric_outputs - numbers

        def update_tables() -> None:
            grad_hidden = 0
            for table, weights, outputs, grad_outputs in [
                (self._token_outputs, token_weights, token_outputs, 2 * token_errors),
                (
                    self._numeric_outputs,
                    numeric_weights,
                    numeric_outputs,
                    2 * _NUMERIC_LOSS_WEIGHT * numeric_errors,
                ),
            ]:
                grad_logits = grad_outputs * outputs * (1 - outputs)
                grad_hidden += 2 * (grad_logits @ weights[:, 1:])
                table.update_first_rows(grad_logits.T @ centred)
            update_inputs(backpropagate(grad_hidden))

        loss = token_errors.ravel() @ token_errors.ravel()
        return loss + _NUMERIC_LOSS_WEIGHT * (numeric_errors**2).sum(), update_tables


class StackedDenoisingAutoencoder(Autoencoder):
    """An `Autoencoder` with the defaults for items: two encoder layers, and input noise."""

    def __init__(
        self,
        pipeline: FeaturePipeline,
        parameters: ParameterStore | None = None,
        widths: Sequence[int] = (96, 48),
        noise: float = 0.2,
        decay: float = 1e-4,
    ) -> None:
        super().__init__(pipeline, parameters, widths, noise, decay)
