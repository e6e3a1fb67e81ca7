"""Memory for the large tables that kernels look things up in."""

import contextlib
import math
import mmap

import torch
from torch import Tensor

from ngp.native.structs import dry_run

_CPU = torch.device("cpu")
_HUGE_PAGE = 2 << 20


def large_empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device = _CPU) -> Tensor:
    """A long-lived tensor. On the CPU it is on huge pages, if the system grants them on request.

    Random lookups in a table of ordinary pages miss the address-translation cache nearly always.
    """
    n_bytes = math.prod(shape) * dtype.itemsize
    can_ask = device == _CPU and hasattr(mmap, "MADV_HUGEPAGE") and not dry_run.get()
    if not can_ask or n_bytes < _HUGE_PAGE:
        return torch.empty(shape, dtype=dtype, device=device)
    memory = mmap.mmap(-1, n_bytes + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    offset = -torch.frombuffer(memory, dtype=torch.uint8).data_ptr() % _HUGE_PAGE
    return torch.frombuffer(memory, dtype=dtype, count=math.prod(shape), offset=offset).view(shape)
