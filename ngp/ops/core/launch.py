"""Hands a filled struct to the backend of its tensors' device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ngp.cpu import launch as cpu
from ngp.cuda import launch as cuda
from ngp.native.structs import Filled, Struct, dry_run


def launch(args: Filled) -> Any:
    """Run the kernel that takes `args`. Returns its outputs: a tuple, a lone tensor or None."""
    if not dry_run.get():
        (cuda.launch if args.beside.is_cuda else cpu.launch)(args)
    return args.results if len(args.results) > 1 else args.results[0] if args.results else None


def count_then_fill(
    struct: Struct, size: str, check: Callable[[Tensor], None] | None = None, **given: Any
) -> Any:
    """All outputs of a kernel that runs twice, as the `size` of its optional outputs is unknown.

    Without those it writes counts to its first output, which `check` may refuse. With them it finds
    the running sums there.
    """
    launch(first := struct(**given))
    counts = first.results[0]
    if dry_run.get():
        n = unknown_size()
    else:
        if check:
            check(counts)
        n = int(counts.cumsum_(0, dtype=counts.dtype)[-1])
    wanted = {array.name: True for array in struct.arrays if array.optional and not array.is_given}
    second = struct(**first.given, **wanted, **{size: n})
    return launch(second) if dry_run.get() or n else second.results


def unknown_size() -> int:
    """In a dry run: a size that only running the kernel tells."""
    return torch.library.get_ctx().new_dynamic_size()  # type: ignore[return-value]
