"""The array library of a `device` setting: NumPy on the CPU, and torch on a GPU.

A model that uses only what both libraries share is written once. On the CPU it then avoids torch's
import, which takes seconds, and its overhead per operation, which exceeds the arithmetic.
"""

from contextlib import AbstractContextManager
from typing import Any, override

import numpy as np
lazy import torch

from edgesim.common.arrays import Array
from edgesim.common.threads import find_thread_pools
from edgesim.plugins.api import devices

type DeviceArray = Any  # A NumPy array or a torch tensor.


class Backend:
    """NumPy on the CPU.

    Attributes:
        xp: The module whose functions apply to this backend's arrays.
        device: The `device` argument of those functions.
    """

    xp: Any = np
    device: Any = "cpu"

    def to_device(self, values: Array) -> DeviceArray:
        """Return `values` on the device: as int64 if they are integers, or else as float32."""
        return np.ascontiguousarray(values, np.float32 if values.dtype.kind in "fb" else np.int64)

    def to_host(self, values: DeviceArray) -> Array:
        return np.asarray(values)

    def take_rows(self, values: DeviceArray, indices: Array) -> DeviceArray:
        return values.take(indices, 0)

    def create_zeros(self, *shape: int) -> DeviceArray:
        return self.xp.zeros(shape, dtype=self.xp.float32, device=self.device)

    def compute_reproducibly(self) -> AbstractContextManager[Any]:
        """Return a context in which the order of floating-point sums is fixed."""
        limit: AbstractContextManager[Any] = find_thread_pools().limit(limits=1, user_api="blas")
        return limit

    def count_threads(self) -> int:
        """Return how many threads may compute at once. On the CPU, that is BLAS's limit."""
        pools = find_thread_pools().select(user_api="blas").info()
        return int(min((pool["num_threads"] for pool in pools), default=1))


class TorchBackend(Backend):
    """torch on `device`."""

    def __init__(self, device: torch.device) -> None:
        self.xp, self.device = torch, device

    @override
    def to_device(self, values: Array) -> DeviceArray:
        return torch.tensor(super().to_device(values), device=self.device)

    @override
    def to_host(self, values: DeviceArray) -> Array:
        return np.asarray(values.cpu())

    @override
    def take_rows(self, values: DeviceArray, indices: Array) -> DeviceArray:
        return values[self.to_device(indices)]

    @override
    def compute_reproducibly(self) -> AbstractContextManager[Any]:
        return devices.compute_reproducibly(self.device)

    @override
    def count_threads(self) -> int:
        return 1


def create_backend(device: devices.DeviceName) -> Backend:
    """Return the backend of `device`, or raise InputError if that is unknown or not available."""
    if str(device) in devices.CPU_NAMES:
        return Backend()
    return TorchBackend(devices.resolve_device(device))
