"""The kernels' argument structs, by their names in C: `structs.March(volume=..., rays=...)`.

Such a call checks each tensor against its declaration, and allocates the outputs. It takes:

    a number   It may be left out if a tensor's shape or dtype tells it. An enum's is its name.
               A `Live` one is read from the device when the kernel runs.
    a struct   Filled already, or as a dict or a named tuple of its members.
    a tensor   An optional one may be left out. True asks for an optional output.
"""

import ctypes
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.native import header
from ngp.native.header import Member

# A ctypes structure. Beside its members it has its `struct`; the values as `given`, which keeps the
# tensors alive; its outputs as `results`; a tensor that it lies `beside`; whether all of its
# tensors are `aligned` to 16 bytes; and the values of its `live` members, by their dotted paths.
Filled = Any

# Set while torch traces shapes. Structs then only allocate their outputs, and are never launched.
dry_run = ContextVar("dry_run", default=False)

_NUMBERS = {
    "int32_t": ctypes.c_int32,
    "uint32_t": ctypes.c_uint32,
    "int64_t": ctypes.c_int64,
    "float": ctypes.c_float,
}
_DTYPES = {
    "Bool": torch.bool,
    "uint8_t": torch.uint8,
    "int32_t": torch.int32,
    "int64_t": torch.int64,
    "BFloat16": torch.bfloat16,
    "Half": torch.float16,
    "float": torch.float32,
    "double": torch.float64,
}
_ALLOCATORS = {"zeroed": "new_zeros", "ones": "new_ones"}


class Live(NamedTuple):
    """A number that changes from launch to launch of one filled struct.

    Attributes:
        value: [] float64, on the struct's device.
        capacity: What tensors and launches are sized for, if it is a count. It never exceeds that.
    """

    value: Tensor
    capacity: int = 0


class _Array:
    """A pointer, with what the kernel assumes of its tensor."""

    def __init__(self, member: Member) -> None:
        self.name, self.sizes, kind = member.name, member.shape or (), member.type
        self.optional, self.is_given, self.allocator = False, member.is_const, "new_empty"
        for trait in member.traits:
            if trait == "optional":
                self.optional = True
            elif trait == "in place":
                self.is_given = True
            elif trait in _ALLOCATORS:
                self.allocator = _ALLOCATORS[trait]
            else:
                kind = trait
        if kind in header.index().structs:
            row = header.declaration(kind).members
            kind, self.sizes = row[0].type, (*self.sizes, str(sum(x.n_elements for x in row)))
        kinds, _, self.chooser = kind.partition(" by ")
        self.dtypes = [_DTYPES[name] for name in kinds.split(" or ")]
        self.choice = header.formula(self.chooser or "0")
        self.shape = header.formula("(" + "".join(f"{size}, " for size in self.sizes) + ")")

    def reader(self, number: str) -> Callable[[Tensor], int] | None:
        """How to read another member off this one's tensor. If that is amiss, `check` says so."""
        if number == self.chooser:
            return lambda tensor: (
                self.dtypes.index(tensor.dtype) if tensor.dtype in self.dtypes else 0
            )
        for axis, size in enumerate(self.sizes):
            if size in (number, f"{number} + 1"):
                extra = int(size != number)
                return lambda tensor: tensor.shape[axis] - extra if tensor.ndim > axis else 0
        return None

    def check(self, tensor: Tensor, args: Filled, device: torch.device) -> None:
        if tensor.dtype != (dtype := self.dtypes[self.choice(args) if self.chooser else 0]):
            raise TypeError(f"{self.name} must be {dtype}, got {tensor.dtype}")
        if tensor.shape != (shape := self.shape(args)):
            raise ValueError(f"{self.name} must have shape {list(shape)}, got {list(tensor.shape)}")
        if not tensor.is_contiguous():
            raise ValueError(f"{self.name} must be contiguous, got strides {tensor.stride()}")
        if tensor.device != device:
            raise InputError(f"{self.name} must be on the device '{device}', got '{tensor.device}'")


class Struct:
    """Fills the C struct of some name."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.stem, members, self.launch = header.declaration(name)
        self.names = {member.name for member in members}
        # Inputs come first, since outputs are allocated beside them.
        arrays = [_Array(member) for member in members if member.shape is not None]
        self.arrays = sorted(arrays, key=lambda array: not array.is_given)
        self.structs: dict[str, Struct] = {}
        self.numbers: dict[str, list[tuple[_Array, Callable[[Tensor], int]]]] = {}
        fields: list[tuple[str, Any]] = []
        for key, kind, _, shape, *_ in members:
            if shape is not None:
                fields.append((key, ctypes.c_void_p))
            elif kind in header.index().structs:
                self.structs[key] = named(kind)
                fields.append((key, self.structs[key].ctype))
            else:
                self.numbers[key] = [(x, read) for x in self.arrays if (read := x.reader(key))]
                fields.append((key, _NUMBERS["int32_t" if kind in header.index().enums else kind]))
        self.ctype: Any = type(name, (ctypes.Structure,), {"_fields_": fields, "struct": self})

    def __call__(self, **given: Any) -> Filled:
        return self._fill(given, None, dry_run.get())

    def _fill(self, given: dict[str, Any], beside: Any, dry: bool) -> Filled:
        if not self.names.issuperset(given):
            raise TypeError(f"{self.name} has no {sorted(given.keys() - self.names)}")
        members, aligned, results, live = {}, True, [], dict[str, Tensor]()
        for key, struct in self.structs.items():
            inner = given.get(key, {})
            if not hasattr(inner, "given"):
                values = dict(inner) if isinstance(inner, dict) else inner._asdict()
                inner = given[key] = struct._fill(values, beside, dry)
            if beside is None:
                beside = inner.beside
            elif inner.beside is not None and inner.beside.device != beside.device:
                found = inner.beside.device
                raise InputError(f"{key} must be on the device '{beside.device}', got '{found}'")
            members[key] = inner
            aligned &= inner.aligned
            if inner.live:
                live |= {f"{key}.{path}": value for path, value in inner.live.items()}
        for key in self.numbers:
            value = given[key] if key in given else self._infer(key, given)
            if type(value) is Live:
                live[key], value = value
            members[key] = _enum_value(value) if type(value) is str else value

        args: Filled = (SimpleNamespace if dry else self.ctype)(**members)  # Sizes may be symbols.
        device = None if beside is None else beside.device
        for array in self.arrays:
            tensor = given.get(array.name)
            if tensor is not None and type(tensor) is not bool:
                if device is None:
                    beside, device = tensor, tensor.device
                if not dry:
                    array.check(tensor, args, device)
            elif array.optional and not tensor:
                continue
            elif array.is_given:
                raise TypeError(f"{array.name} must be a tensor, got {tensor}")
            else:
                new = getattr(beside, array.allocator)
                tensor = given[array.name] = new(array.shape(args), dtype=array.dtypes[0])
            if not array.is_given:
                results.append(tensor)
            if not dry:
                setattr(args, array.name, address := tensor.data_ptr())
                aligned &= address % 16 == 0
        args.given, args.results, args.beside, args.aligned = given, tuple(results), beside, aligned
        args.live = live
        return args

    def _infer(self, key: str, given: dict[str, Any]) -> int:
        for array, read in self.numbers[key]:
            if (tensor := given.get(array.name)) is not None and type(tensor) is not bool:
                return read(tensor)
        if self.numbers[key] and all(x.optional or x.is_given for x, _ in self.numbers[key]):
            return 0
        raise TypeError(f"{self.name} needs its {key}")


def named(name: str) -> Struct:
    # Threads that race here must end with the same one, or its ctypes class would not nest.
    return globals().get(name) or globals().setdefault(name, Struct(name))


def __getattr__(name: str) -> Struct:
    if not name[0].isupper() or name not in header.index().structs:
        raise AttributeError(f"no kernel's header declares a struct {name}")
    return named(name)


@cache
def _enum_value(name: str) -> int:
    return header.constant("k" + name.title().replace("_", ""))
