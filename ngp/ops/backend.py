"""Chooses between the native kernels and their twins."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ngp.cpu import launch, library
from ngp.errors import InputError

_twins_forced = False


def backends() -> tuple[str, ...]:
    """The backends that run here: "reference" (plain torch), then the CPU builds, fastest last."""
    return ("reference", *library.supported_isas())


def current_backend() -> str:
    """The backend that float32 and float16 tensors on the CPU go to."""
    return "reference" if _twins_forced else launch.forced_isa or library.default_isa()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run the whole process on one of `backends()` inside the `with` block."""
    global _twins_forced
    if name not in backends():
        raise InputError(f"backend must be one of {', '.join(backends())}, got '{name}'")
    before = _twins_forced, launch.forced_isa
    _twins_forced = name == "reference"
    launch.forced_isa = None if _twins_forced else name
    try:
        yield
    finally:
        _twins_forced, launch.forced_isa = before


def is_native(tensor: Tensor) -> bool:
    """Whether kernels exist for this tensor's device and dtype."""
    return (
        tensor.is_cpu and tensor.dtype not in (torch.float64, torch.bfloat16) and not _twins_forced
    )
