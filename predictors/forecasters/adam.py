"""The optimiser of the LSTMs and of DMTP's meta-learner."""

from edgesim.predictors.backend import DeviceArray

_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8


class ScheduledAdam:
    """Adam on `parameters` for `step_count` steps, with a trapezoidal learning rate schedule.

    It has a warm-up because Adam's first steps have the full size in every weight. It updates
    NumPy arrays and torch tensors alike, in place.
    """

    def __init__(self, parameters: DeviceArray, peak_rate: float, step_count: int) -> None:
        self._parameters, self._peak_rate, self._step_count = parameters, peak_rate, step_count
        self._means, self._mean_squares = 0 * parameters, 0 * parameters
        self._step_index = 0

    def apply_gradients(self, gradients: DeviceArray) -> None:
        """Take the next step."""
        progress = (self._step_index + 0.5) / self._step_count
        self._step_index += 1
        rate = self._peak_rate * min(progress * 10, 2 * (1 - progress), 1)
        self._means *= _MEAN_DECAY
        self._means += (1 - _MEAN_DECAY) * gradients
        self._mean_squares *= _SQUARE_DECAY
        self._mean_squares += (1 - _SQUARE_DECAY) * gradients * gradients
        # Both averages start at 0, which these factors correct.
        mean_weight = 1 - _MEAN_DECAY**self._step_index
        deviation_weight = (1 - _SQUARE_DECAY**self._step_index) ** 0.5
        steps = self._means / (self._mean_squares**0.5 + _EPSILON * deviation_weight)
        steps *= rate * deviation_weight / mean_weight
        self._parameters -= steps
