"""Selection of the torch device, and the settings under which its results are reproducible."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema
lazy import torch

from edgesim.common.errors import ErrorCode, InputError, quote_value

CPU_NAMES = ("auto", "cpu")
_CUDA_NAME = re.compile(r"cuda(:\d+)?")

# The annotation of a `device` setting, which may also be given as a `torch.device`.
type DeviceName = Annotated[
    str, BeforeValidator(str), WithJsonSchema({"description": "'cpu', 'cuda' or 'cuda:N'"})
]


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the device called `name`. `auto` is the CPU, because a GPU rounds differently."""
    if str(name) in CPU_NAMES:
        return torch.device("cpu")
    if not _CUDA_NAME.fullmatch(str(name)):
        raise InputError(
            f"unknown device {quote_value(name)}. Use cpu, cuda or cuda:N.",
            ErrorCode.UNKNOWN_NAME,
            key="device",
        )
    # cuBLAS reads this once, before the first matrix product of the process.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        return torch.zeros(0, device=name).device
    except RuntimeError, AssertionError:
        raise InputError(
            f"device {quote_value(name)} is not available. Use cpu.",
            ErrorCode.MISSING_DEPENDENCY,
            key="device",
        ) from None


@contextlib.contextmanager
def compute_reproducibly(device: torch.device) -> Iterator[None]:
    """Fix the order of floating-point sums on `device` for the duration of the block.

    That order depends on the thread count on a CPU, and on atomic additions on a GPU.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if device.type == "cuda":
            stack.callback(
                torch.use_deterministic_algorithms,
                torch.are_deterministic_algorithms_enabled(),
                warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            )
            torch.use_deterministic_algorithms(True)
        yield


def describe_devices(names: Iterable[str]) -> str:
    """Return `cpu`, or each GPU among the device `names`, as in `cuda:0 (NVIDIA H100)`."""
    gpus = {
        resolve_device(name)
        for name in names
        if _CUDA_NAME.fullmatch(name) and torch.cuda.is_available()
    }
    return ", ".join(sorted(f"{gpu} ({torch.cuda.get_device_name(gpu)})" for gpu in gpus)) or "cpu"
