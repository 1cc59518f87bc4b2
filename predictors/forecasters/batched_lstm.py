"""A batch of DMTP's base learners: three LSTM layers, 3 → 5 → 5 → 1, with 428 weights each.

This implementation is for a GPU, and `compiled_lstm` is for a CPU.

At this size the time depends on the number of torch operations and not on their size. The layers
therefore run as one recurrent layer of 11 units, each one step behind the layer below, and the
backward pass is explicit, with preallocated buffers.

A layer's input gate is masked to 0 until its window begins. Its state and gradient stay 0 until
then, so windows of different lengths share a batch without approximation.
"""

import itertools
from collections.abc import Iterator

import numpy as np
lazy import torch

from edgesim.common.arrays import Array
from edgesim.predictors.backend import Backend, TorchBackend

FEATURE_COUNT = 3
WEEKDAY_FEATURE = 1
LAYERS = ((FEATURE_COUNT, 5), (5, 5), (5, 1))  # The input and unit counts.
_UNIT_COUNT = sum(unit_count for _, unit_count in LAYERS)
# The state has the units, the features, a 1 for the bias, and a 0, since a size of 16 is faster.
_BIAS_INDEX, _STATE_SIZE = _UNIT_COUNT + FEATURE_COUNT, 16
_UNIT_LAYERS = np.repeat(np.arange(len(LAYERS)), [unit_count for _, unit_count in LAYERS])
_PIPELINE_DELAY = len(LAYERS) - 1
# Networks × steps × windows per batch. On a CPU, just enough to amortise the cost per operation.
_CPU_BATCH_LIMIT = 100_000
_GPU_BYTES_PER_ELEMENT = 2600  # A batch then takes about a quarter of the GPU's memory.
_MIN_UNPADDED_BATCH = 2_000_000  # This many elements of one length occupy a GPU by themselves.


def _compute_matrix_indices() -> Array:
    """Return each weight's index in the flattened matrix of the combined layer.

    A layer's weights have a row per gate and unit, in torch's order (input, forget, candidate,
    output), and a column for each input, for each unit and for the bias.
    """
    indices, inputs, first_unit = [], range(_UNIT_COUNT, _BIAS_INDEX), 0
    for _, unit_count in LAYERS:
        units = range(first_unit, first_unit + unit_count)
        rows = [gate * _UNIT_COUNT + unit for gate in range(4) for unit in units]
        columns = [*inputs, *units, _BIAS_INDEX]
        indices += [row * _STATE_SIZE + column for row, column in itertools.product(rows, columns)]
        inputs, first_unit = units, first_unit + unit_count
    return np.array(indices)


_MATRIX_INDICES = _compute_matrix_indices()
WEIGHT_COUNT = len(_MATRIX_INDICES)
# tanh(x) = 2·sigmoid(2x) − 1, and torch's sigmoid is three times as fast as its tanh. The
# candidates' weights and the cell states are therefore doubled.
_WEIGHT_GAINS = 1 + (_MATRIX_INDICES // _STATE_SIZE // _UNIT_COUNT == 2)
# The constant factor of each gate's derivative, which `backward` applies once and not per step.
_GATE_FACTORS = np.repeat([-2, 1, 4, 1], _UNIT_COUNT)[:, None]


def create_random_weights(rng: np.random.Generator) -> Array:
    """Return one network's initial weights.

    Forget gates have a bias of −1. With torch's initialisation, some seeds train far worse.
    """
    layers = []
    for input_count, unit_count in LAYERS:
        fan_in = input_count + unit_count
        matrix = rng.uniform(-1, 1, (4 * unit_count, fan_in + 1)) / np.sqrt(fan_in)
        matrix[:, -1] = np.repeat([0, -1, 0, 0], unit_count)
        layers.append(matrix.ravel())
    return np.concatenate(layers, dtype=np.float32)


def zero_weekday_weights(weights: Array) -> Array:
    """Return a copy of `weights`, a row per network, in which no gate reads the weekday."""
    return np.where(_MATRIX_INDICES % _STATE_SIZE == _UNIT_COUNT + WEEKDAY_FEATURE, 0, weights)


def split_batches(lengths: Array, window_count: int, backend: Backend) -> Iterator[Array]:
    """Yield the indices of networks to run together, grouped by `lengths` to reduce padding."""
    order = np.argsort(-lengths, kind="stable")
    limit = _CPU_BATCH_LIMIT
    if isinstance(backend, TorchBackend) and backend.device.type == "cuda":
        memory_bytes = torch.cuda.get_device_properties(backend.device).total_memory
        limit = memory_bytes // _GPU_BYTES_PER_ELEMENT
    while len(order):
        step_count = int(lengths[order[0]] + _PIPELINE_DELAY)
        network_size = step_count * window_count
        candidate_count = int(np.count_nonzero(lengths[order] == lengths[order[0]]))
        if candidate_count * network_size < _MIN_UNPADDED_BATCH:
            candidate_count = len(order)
        batch_count = -(-candidate_count * network_size // limit)
        network_count = -(-candidate_count // batch_count)
        yield order[:network_count]
        order = order[network_count:]


class BatchedLstm:
    """A network for each of `lengths`, which reads that many steps of `window_count` windows.

    The buffers have the dtype and device of `template`.
    """

    def __init__(self, lengths: Array, window_count: int, template: torch.Tensor) -> None:
        network_count, self.max_length = len(lengths), int(lengths.max())
        step_count = self.max_length + _PIPELINE_DELAY
        self._matrix_indices = torch.as_tensor(_MATRIX_INDICES, device=template.device)
        self._weight_gains = template.new_tensor(_WEIGHT_GAINS)
        self._gate_factors = template.new_tensor(_GATE_FACTORS)
        self._minus_one = template.new_tensor(-1)
        self._matrix = template.new_zeros(network_count, 4 * _UNIT_COUNT, _STATE_SIZE)
        states = template.new_zeros(step_count + 1, network_count, _STATE_SIZE, window_count)
        states[:, :, _BIAS_INDEX] = 1
        first_steps = (self.max_length - lengths)[:, None, None] + _UNIT_LAYERS[:, None]
        has_started = np.greater_equal.outer(np.arange(first_steps.max()), first_steps)
        self._input_masks = template.new_tensor(has_started).unbind()
        self._features = states[: self.max_length, :, _UNIT_COUNT:_BIAS_INDEX]
        self._states, self._hidden_states = states.unbind(), states[:, :, :_UNIT_COUNT].unbind()
        gates = template.new_empty(step_count, network_count, 4 * _UNIT_COUNT, window_count)
        self._gates = gates.unbind()
        self._split_gates = list(zip(*(gate.unbind() for gate in gates.chunk(4, 2)), strict=True))
        unit_shape = network_count, _UNIT_COUNT, window_count
        self._cell_states = template.new_zeros(step_count + 1, *unit_shape).unbind()
        self._cell_tanhs = template.new_empty(step_count, *unit_shape).unbind()

    def forward(self, weights: torch.Tensor, windows: torch.Tensor) -> torch.Tensor:
        """Map `windows`, networks × windows × steps × features, to networks × windows.

        A network reads the last of the first `max_length` steps.
        """
        inputs = windows[:, :, : self.max_length]
        self._matrix.flatten(1).index_copy_(1, self._matrix_indices, weights * self._weight_gains)
        self._features.copy_(inputs.permute(2, 0, 3, 1))
        # For one window, a row times a matrix is four times as fast as a matrix times a column.
        transposed = self._matrix.mT.contiguous() if inputs.shape[1] == 1 else None
        for step, (input_gate, forget_gate, candidate, output_gate) in enumerate(self._split_gates):
            state, gates = self._states[step], self._gates[step]
            if transposed is None:
                torch.bmm(self._matrix, state, out=gates)
            else:
                gate_rows = gates.view(len(gates), 1, -1)
                torch.bmm(state.view(-1, 1, _STATE_SIZE), transposed, out=gate_rows)
            gates.sigmoid_()
            if step < len(self._input_masks):
                input_gate.mul_(self._input_masks[step])
            cell = torch.mul(forget_gate, self._cell_states[step], out=self._cell_states[step + 1])
            cell.addcmul_(input_gate, candidate, value=4).sub_(input_gate, alpha=2)
            cell_tanh = torch.sigmoid(cell, out=self._cell_tanhs[step])
            torch.add(self._minus_one, cell_tanh, alpha=2, out=cell_tanh)
            torch.mul(output_gate, cell_tanh, out=self._hidden_states[step + 1])
        return self._hidden_states[-1][:, -1].clone()

    def compute_gradients(
        self, weights: torch.Tensor, windows: torch.Tensor, targets: torch.Tensor
    ) -> torch.Tensor:
        """Return the gradient of each network's mean squared error from `targets`."""
        grad_output = (self.forward(weights, windows) - targets) * (2 / windows.shape[1])
        grad_gates, grad_matrix = torch.empty_like(self._gates[0]), torch.zeros_like(self._matrix)
        grad_input_gate, grad_forget_gate, grad_candidate, grad_output_gate = grad_gates.chunk(4, 1)
        grad_hidden, grad_cell = (torch.zeros_like(self._cell_states[0]) for _ in range(2))
        grad_hidden[:, -1] = grad_output
        recurrent = (self._matrix[:, :, :_UNIT_COUNT] * self._gate_factors).mT.contiguous()
        tanh_backward = torch.ops.aten.tanh_backward.grad_input
        sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
        for step in reversed(range(len(self._gates))):
            input_gate, forget_gate, candidate, output_gate = self._split_gates[step]
            torch.mul(grad_hidden, self._cell_tanhs[step], out=grad_output_gate)
            tanh_backward(grad_hidden, self._cell_tanhs[step], grad_input=grad_hidden)
            grad_cell.addcmul_(grad_hidden, output_gate, value=0.5)
            torch.mul(grad_cell, self._cell_states[step], out=grad_forget_gate)
            torch.addcmul(grad_cell, grad_cell, candidate, value=-2, out=grad_input_gate)
            torch.mul(grad_cell, input_gate, out=grad_candidate)
            grad_cell.mul_(forget_gate)
            sigmoid_backward(grad_gates, self._gates[step], grad_input=grad_gates)
            grad_matrix.baddbmm_(grad_gates, self._states[step].mT)
            if step:
                torch.bmm(recurrent, grad_gates, out=grad_hidden)
        grad_matrix.mul_(self._gate_factors)
        return grad_matrix.flatten(1)[:, self._matrix_indices] * self._weight_gains
