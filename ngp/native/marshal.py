"""Fills C structs with numbers and tensors, and checks every tensor on the way."""

import ctypes
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

Filled = Any  # a ctypes structure, whose members exist only at run time
Size = int | str | Callable[[Filled], int]


class Array:
    """A pointer member, with the dtype and shape that the kernel assumes of it.

    A size is a number, the dotted name of another member, or a function of the filled struct.
    """

    def __init__(
        self,
        dtype: torch.dtype | Callable[[Filled], torch.dtype],
        *shape: Size,
        optional: bool = False,
    ) -> None:
        self.dtype = dtype
        self.shape = [attrgetter(size) if isinstance(size, str) else size for size in shape]
        self.optional = optional

    def address(self, name: str, tensor: Tensor | None, filled: Filled, device: str) -> int | None:
        if tensor is None:
            if self.optional:
                return None
            raise TypeError(f"{name} must be a tensor, got None")
        dtype = self.dtype(filled) if callable(self.dtype) else self.dtype
        shape = tuple([size(filled) if callable(size) else size for size in self.shape])
        if tensor.dtype != dtype:
            raise TypeError(f"{name} must be {dtype}, got {tensor.dtype}")
        if tensor.shape != shape:
            raise ValueError(f"{name} must have shape {list(shape)}, got {list(tensor.shape)}")
        if not (tensor.is_cpu if device == "cpu" else tensor.device.type == device):
            raise ValueError(f"{name} must be on the device '{device}', got '{tensor.device}'")
        if not tensor.is_contiguous():
            raise ValueError(f"{name} must be contiguous, got strides {tensor.stride()}")
        return tensor.data_ptr()


class Struct:
    """The mirror of a C struct. Members are ctypes numbers, `Array`s and other `Struct`s."""

    def __init__(self, name: str, /, **members: Any) -> None:
        self.name = name
        self.members = members
        self.arrays = {key: kind for key, kind in members.items() if isinstance(kind, Array)}
        self.others = [key for key in members if key not in self.arrays]
        fields = [(key, _ctype(kind)) for key, kind in members.items()]
        self.ctype: Any = type(name, (ctypes.Structure,), {"_fields_": fields})

    def __call__(self, device: str = "cpu", /, **values: Any) -> Filled:
        """A filled struct, which keeps its tensors alive. Optional arrays may be left out."""
        if not values.keys() <= self.members.keys():
            raise TypeError(f"{self.name} has no {sorted(values.keys() - self.members.keys())}")
        filled = self.ctype(**{key: values[key] for key in self.others})
        for key, array in self.arrays.items():
            setattr(filled, key, array.address(key, values.get(key), filled, device))
        filled.kept_alive = values
        return filled


def _ctype(kind: Any) -> Any:
    if isinstance(kind, Array):
        return ctypes.c_void_p
    return kind.ctype if isinstance(kind, Struct) else kind
