"""Host memory for kernels to write into."""

import contextlib
import math
import mmap

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`torch.empty`, whatever the program has made torch's default dtype and device."""
    return torch.empty(shape, dtype=dtype, device="cpu")


def large_empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A long-lived tensor, on huge pages where the system grants them on request.

    Random lookups in a table of ordinary pages miss the address-translation cache nearly always.
    """
    n_bytes = math.prod(shape) * dtype.itemsize
    if n_bytes < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return empty(*shape, dtype=dtype)
    memory = mmap.mmap(-1, n_bytes + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    offset = -torch.frombuffer(memory, dtype=torch.uint8).data_ptr() % _HUGE_PAGE
    return torch.frombuffer(memory, dtype=dtype, count=math.prod(shape), offset=offset).view(shape)
