"""The collective operations of the processes that do one job, which are called its ranks.

Code that uses them runs unchanged in one process, where each hands its input back. With several,
all must make the same calls in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from ngp.ops.core.backend import checked_device

T = TypeVar("T")


class Ranks:
    """One process on its own, and the interface of `ProcessGroup`.

    Attributes:
        n_bytes: How much this rank has received in `all_gather` and `all_reduce`.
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

    def all_gather_numbers(self, *numbers: float) -> list[Sequence[float]]:
        """For each of a few numbers, every rank's value of it. No GPU is waited for."""
        return [[number] for number in numbers]

    def barrier(self) -> None:
        self.all_gather_numbers()

    def all_gather_object(self, value: T) -> list[T]:
        """Every rank's value, which must pickle."""
        return [value]

    def gather_object(self, value: T) -> list[T]:
        """As `all_gather_object` on the first rank. The others get an empty list."""
        return [value]

    def broadcast(self, compute: Callable[[], T]) -> T:
        """The result of `compute`, which only the first rank calls."""
        return compute()

    def all_gather(self, tensor: Tensor) -> Tensor:
        """[size, ...]: every rank's tensor of one shape."""
        return tensor[None]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """The sum over the ranks, with the same bits on each. It may overwrite `tensor`."""
        return tensor

    def map(self, work: Callable[[int], T], n_items: int) -> Iterator[T]:
        """`work(0)`, `work(1)`, ... for the first rank, each done by one. The others get none."""
        for start in range(0, n_items, self.size):
            with self.pooled_warnings():
                done = [work(item) for item in [start + self.rank] if item < n_items]
            for results in self.gather_object(done):
                yield from results

    @contextmanager
    def pooled_warnings(self) -> Iterator[None]:
        """A block whose warnings, of whichever rank, are given once by the first."""
        yield

    @contextmanager
    def shared_errors(self) -> Iterator[None]:
        """A block that ends on all ranks, with an error if any of them raised one."""
        yield
