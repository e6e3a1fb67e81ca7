"""Which ranks this process works with."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import torch

from ngp.errors import NgpError, NgpWarning
from ngp.pipeline.distributed.collectives import Ranks

_kept_single = ContextVar("kept_single", default=False)


@contextmanager
def single_process() -> Iterator[None]:
    """Inside this block, `train`, `evaluate` and `write_frames` do not involve other ranks.

    Use it under torchrun for work that only one rank does, or that differs from rank to rank.
    """
    token = _kept_single.set(True)
    try:
        yield
    finally:
        _kept_single.reset(token)


@contextmanager
def together() -> Iterator[Ranks]:
    """A block, or a decorator, for work that all ranks do and that fails on all or on none."""
    ranks = current_ranks()
    with ranks.shared_errors():
        yield ranks


def current_ranks() -> Ranks:
    """The ranks of torch's default process group. Under torchrun, that is made if there is none."""
    if _place()[1] == 1:
        return Ranks()
    from ngp.pipeline.distributed.process_group import join

    return join()


def ranks_that_share(error: BaseException) -> Ranks:
    """All ranks if they have all heard of `error`, or else this process alone."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and _place()[1] > 1 and distributed.is_initialized():
        with suppress(NgpError):
            if (ranks := current_ranks()).shared_error is error:
                return ranks
    return Ranks()


def own_rank() -> int:
    """This process's rank, without waiting for the others."""
    return _place()[0]


def warn_of_idle_cores() -> None:
    """Torchrun sets OMP_NUM_THREADS=1 where it is unset, which no worker can tell from a wish."""
    if _place()[1] == 1:
        return
    n_cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    n_each = n_cores // int(os.environ.get("LOCAL_WORLD_SIZE", n_cores))
    if torch.get_num_threads() == 1 < n_each:
        warnings.warn(
            f"Each process has one thread, on a machine of {n_cores} cores. To use them all, set "
            f"OMP_NUM_THREADS={n_each} for torchrun.",
            NgpWarning,
            stacklevel=2,
        )


def _place() -> tuple[int, int]:
    """The rank, and the number of ranks."""
    if _kept_single.get():
        return 0, 1
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    is_launched = rank.isdecimal() and size.isdecimal() and "MASTER_ADDR" in os.environ
    return (int(rank), int(size)) if is_launched and int(rank) < int(size) else (0, 1)
