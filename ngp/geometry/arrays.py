"""Numbers, however a user gives them, as tensors."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ngp.errors import InputError

TensorLike = Tensor | ArrayLike


def as_float64(name: str, values: Any) -> Tensor:
    """Gradients reach `values` if it is a tensor, and any tensors in it if it is a list."""
    if isinstance(values, Tensor):
        return values.double()
    if values is None:  # NumPy would make it NaN.
        raise InputError(f"{name} must be numbers, got None")
    try:
        if isinstance(values, list | tuple) and holds_tensor(values):
            # Going through NumPy would cut the graphs of tensors inside the list.
            parts = [as_float64(name, value) for value in values]
            device = max((part.device for part in parts), key=lambda device: device.type != "cpu")
            return torch.stack([part.to(device) for part in parts])
        return torch.from_numpy(np.array(values, dtype=np.float64))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error


def from_array(array: NDArray[Any], device: torch.device | None = None) -> Tensor:
    """A copy of `array`, however it is laid out, with integers of every kind as int64."""
    dtype = np.int64 if array.dtype.kind in "iu" else array.dtype.newbyteorder("=")
    return torch.from_numpy(np.array(array, dtype, order="C")).to(device)


def holds_tensor(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return any(map(holds_tensor, values))
    return isinstance(values, Tensor)
