"""Validation and casting of the tensors that users hand to operations."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from ngp.errors import InputError


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """Arithmetic is float32, whatever the storage, unless that is float64."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def as_input(
    name: str, tensor: Tensor, shape: Sequence[int | None], like: Tensor, keep_double: bool = False
) -> Tensor:
    """`tensor`, contiguous and ready to be computed with `like`.

    It must be floating-point, on the same device, and of `shape`, where None is any size.
    """
    check_floats(name, tensor, shape)
    check_device(name, tensor, like)
    dtype = tensor.dtype if keep_double and tensor.dtype == torch.float64 else compute_dtype(like)
    return tensor.to(dtype).contiguous()


def as_rows(
    name: str, tensor: Tensor, width: int, like: Tensor, keep_double: bool = False
) -> Tensor:
    """Like `as_input` for a `tensor` [..., width], with its leading dimensions flattened."""
    n_leading = max(0, tensor.ndim - 1) if isinstance(tensor, Tensor) else 0
    tensor = as_input(name, tensor, [*[None] * n_leading, width], like, keep_double)
    return tensor if n_leading == 1 else tensor.view(-1, width)


def check_floats(name: str, tensor: Tensor, shape: Sequence[int | None]) -> None:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        raise TypeError(f"{name} must be a floating-point tensor, got {_kind(tensor)}")
    _check_shape(name, tensor, shape)


def check_indices(name: str, tensor: Tensor, shape: Sequence[int | None]) -> None:
    if not isinstance(tensor, Tensor) or tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be a tensor of int64 or int32, got {_kind(tensor)}")
    _check_shape(name, tensor, shape)


def _kind(value: object) -> object:
    return value.dtype if isinstance(value, Tensor) else type(value).__name__


def _check_shape(name: str, tensor: Tensor, shape: Sequence[int | None]) -> None:
    if tensor.ndim != len(shape) or any(
        size is not None and size != found for size, found in zip(shape, tensor.shape, strict=True)
    ):
        expected = ", ".join("N" if size is None else str(size) for size in shape)
        raise InputError(f"{name} must have shape [{expected}], got {list(tensor.shape)}")


def check_device(name: str, tensor: Tensor, like: Tensor) -> None:
    if tensor.device != like.device:
        raise InputError(f"{name} must be on the device '{like.device}', got '{tensor.device}'")


def check_integer(name: str, value: int, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= value <= high:
        raise InputError(f"{name} must be an integer from {low} to {high}, got {value!r}")
    return int(value)


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, got {value!r}")


def check_storage(dtype: torch.dtype) -> None:
    check_choice("dtype", dtype, (torch.float16, torch.float32, torch.float64))
