"""Runs a kernel on torch's threads."""

import ctypes
import sys
import threading
from collections.abc import Callable
from functools import cache, reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ngp.cpu import library
from ngp.native.memory import large_empty
from ngp.native.structs import Filled


class Host(ctypes.Structure):
    """As in kernels/host.h."""

    _fields_ = (
        ("parallel_for", ctypes.c_void_p),
        ("n_threads", ctypes.c_int64),
        ("scratch", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_int64),
    )


# Set by `ngp.ops.use_backend` to run a particular build.
forced_isa: str | None = None


class _Scratch(threading.local):
    """Each calling thread's scratch memory, kept between launches so that its pages stay mapped."""

    memory: Tensor | None = None

    def __init__(self) -> None:
        self.host = Host(parallel_for=_torch_parallel_for())

    def grow(self, n_bytes: int) -> None:
        self.host.scratch_bytes, self.memory = 0, None
        self.memory = large_empty((n_bytes + n_bytes // 4,), torch.uint8)
        self.host.scratch, self.host.scratch_bytes = self.memory.data_ptr(), len(self.memory)


@cache
def _torch_parallel_for() -> int | None:
    names = {"darwin": "libtorch_cpu.dylib", "win32": "torch_cpu.dll"}
    name = names.get(sys.platform, "libtorch_cpu.so")
    path = Path(torch.__file__).parent / "lib" / name
    function = ctypes.CDLL(str(path) if path.exists() else name).torch_parallel_for
    return ctypes.cast(function, ctypes.c_void_p).value


@cache
def _entry_point(isa: str, name: str) -> Callable[[Any, Any], int]:
    function = library.load(isa)[f"ngp_{name}"]
    function.restype = ctypes.c_int64
    return function


_scratch = _Scratch()


def launch(args: Filled) -> None:
    """Run the kernel that takes the struct `args`."""
    kernel = _entry_point(forced_isa or library.default_isa(), type(args).__name__)
    if args.live:
        _update_live(args)
    _scratch.host.n_threads = torch.get_num_threads()
    while n_bytes := kernel(ctypes.byref(args), ctypes.byref(_scratch.host)):
        _scratch.grow(n_bytes)


def _update_live(args: Filled) -> None:
    if not hasattr(args, "live_members"):
        args.live_members = []
        for path, value in args.live.items():
            *outer, name = path.split(".")
            owner, cell = (
                reduce(getattr, outer, args),
                ctypes.c_double.from_address(value.data_ptr()),
            )
            # The struct must not hold itself, or its tensors would wait for the garbage collector.
            view = type(owner).from_address(ctypes.addressof(owner))
            args.live_members.append((view, name, type(getattr(owner, name)), cell))
    for owner, name, kind, cell in args.live_members:
        setattr(owner, name, kind(cell.value))
