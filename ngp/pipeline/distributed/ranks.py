"""The processes that do one job together, which are called its ranks.

Code that talks to `Ranks` runs unchanged in one process, where every exchange hands its input
back. With several, all must make the same calls in the same order.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

import torch
from torch import Tensor

from ngp.errors import NgpError
from ngp.ops.core.backend import checked_device

__all__ = ["Ranks", "current_ranks", "own_rank", "ranks_that_share", "single_process", "together"]

T = TypeVar("T")

_kept_single = ContextVar("kept_single", default=False)


class Ranks:
    """One process on its own, and the interface of `GroupRanks`.

    Attributes:
        n_bytes: How much this rank has received in `stack` and `total`.
        shared_error: The last one that all ranks have heard of.
    """

    rank, size, n_bytes = 0, 1, 0
    shared_error: BaseException | None = None

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that writes and prints."""
        return self.rank == 0

    def own_device(self, device: torch.device | str) -> torch.device:
        """The checked `device`. Among several ranks, a bare "cuda" is this one's own GPU."""
        return checked_device(device)

    def meet(self, *numbers: float) -> list[Sequence[float]]:
        """For each of a few numbers, every rank's value of it. No GPU is waited for."""
        return [[number] for number in numbers]

    def gather(self, value: T) -> list[T]:
        """Every rank's value, which must pickle."""
        return [value]

    def collect(self, value: T) -> list[T]:
        """As `gather` on the first rank. The others get an empty list."""
        return [value]

    def first(self, compute: Callable[[], T]) -> T:
        """The result of `compute`, which only the first rank calls."""
        return compute()

    def stack(self, tensor: Tensor) -> Tensor:
        """[size, ...]: every rank's tensor of one shape."""
        return tensor[None]

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over the ranks, with the same bits on each. It may overwrite `tensor`."""
        return tensor

    def deal(self, work: Callable[[int], T], n_items: int) -> Iterator[T]:
        """`work(0)`, `work(1)`, ... for the first rank, each done by one. The others get none."""
        for start in range(0, n_items, self.size):
            with self.pooled_warnings():
                done = [work(item) for item in [start + self.rank] if item < n_items]
            for results in self.collect(done):
                yield from results

    @contextmanager
    def pooled_warnings(self) -> Iterator[None]:
        """A block whose warnings, of whichever rank, are given once by the first."""
        yield

    @contextmanager
    def shared_errors(self) -> Iterator[None]:
        """A block that ends on all ranks, with an error if any of them raised one."""
        yield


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
