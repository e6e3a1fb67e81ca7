"""Chooses between the native kernels and their references."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ngp.cpu import launch, library
from ngp.errors import InputError
from ngp.ops.core.self_test import is_trusted

_reference_forced = False


def backends(device: torch.device | str = "cpu") -> tuple[str, ...]:
    """The backends that run on a device: "reference" (plain torch) first, and the fastest last.

    A GPU has "cuda" if it passes the self test. The CPU has its builds.
    """
    device = checked_device(device)
    if device.type == "cuda":
        return ("reference", "cuda") if is_trusted(device) else ("reference",)
    return ("reference", *library.supported_isas())


def current_backend(device: torch.device | str = "cpu") -> str:
    """The backend that float32 and float16 tensors on a device go to."""
    if _reference_forced:
        return "reference"
    if checked_device(device).type == "cuda":
        return "reference" if torch.are_deterministic_algorithms_enabled() else backends(device)[-1]
    return launch.forced_isa or library.default_isa()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run the whole process on one of `backends()` inside the `with` block.

    "reference" holds for every device. Any other leaves other devices on their default.
    """
    global _reference_forced
    if name != "reference" and name not in (known := backends("cuda" if name == "cuda" else "cpu")):
        raise InputError(f"backend must be one of {', '.join(known)}, got '{name}'")
    before = _reference_forced, launch.forced_isa
    _reference_forced = name == "reference"
    launch.forced_isa = None if name in ("reference", "cuda") else name
    try:
        yield
    finally:
        _reference_forced, launch.forced_isa = before


def is_native(tensor: Tensor) -> bool:
    """Whether kernels exist for this tensor's device and dtype.

    A GPU's kernels sum by atomics, so in torch's deterministic mode it runs the references.
    """
    if _reference_forced or tensor.dtype in (torch.float64, torch.bfloat16):
        return False
    if not tensor.is_cuda:
        return tensor.is_cpu
    return not torch.are_deterministic_algorithms_enabled() and is_trusted(tensor.device)


def checked_device(device: torch.device | str) -> torch.device:
    """The CPU, or a CUDA device that exists, with its index."""
    kind, _, index = str(device).partition(":")
    if kind == "mps":
        raise InputError(
            f"Cannot use '{device}': there are no kernels for Apple's GPUs. Use --device cpu, "
            "which has kernels for Apple silicon."
        )
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"device must be 'cpu', 'cuda' or 'cuda:N', got '{device}'")
    if torch.device(kind).type == "cpu":  # So is "cuda", under compat's `cuda_on_cpu`.
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = (
            "torch finds no GPU. Check the NVIDIA driver with nvidia-smi"
            if torch.version.cuda
            else f"torch {torch.__version__} was built without CUDA. Install a CUDA build of it"
        )
        raise InputError(f"Cannot use '{device}': {cause}, or use --device cpu.")
    if index and int(index) >= (n := torch.cuda.device_count()):
        raise InputError(f"Cannot use '{device}': the last GPU here is cuda:{n - 1}.")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())
