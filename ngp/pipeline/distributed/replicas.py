"""Data-parallel training: each rank has a replica of the field, and all stay equal to the bit.

A trainer calls `Replicas` at a few points of a step. In a single process each call hands its input
back.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.errors import InputError
from ngp.fields import RadianceField
from ngp.nn import HashGrid
from ngp.ops import current_backend
from ngp.pipeline.distributed.collectives import Ranks
from ngp.pipeline.distributed.gradient_exchange import sum_gradients
from ngp.pipeline.distributed.ranks import current_ranks

SAME_DATASET = "Give each the same dataset."


def check_alike(facts: dict[str, Any], fix: str) -> None:
    """Raise `InputError` on all ranks if any of them has other `facts` than the first."""
    first, *others = current_ranks().all_gather_object(facts)
    for rank, other in enumerate(others, start=1):
        if keys := [key for key in first if other.get(key) != first[key]]:
            raise InputError(
                f"The processes differ in their {keys[0]}: rank 0 has {first[keys[0]]}, and rank "
                f"{rank} has {other.get(keys[0])}. {fix}"
            )


class StepTotals(NamedTuple):
    """Sums over all ranks."""

    loss: float
    n_samples: int
    errors: list[float]


class Replicas:
    """The `ranks` that train together, of whose pixels this one has the part `weight`.

    Attributes:
        count: How many there are.
        seconds: The time spent, by the first rank's clock, so that all follow one schedule.
    """

    def __init__(self, ranks: Ranks, weight: float, device: torch.device) -> None:
        self._ranks, self._weight = ranks, weight
        self.count, self.seconds = ranks.size, 0.0
        self._unshared_seconds, self._most_samples = 0.0, 0
        if self.count > 1:  # Each rank makes the update itself, so all must round alike.
            facts = {
                "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
                "kernels": current_backend(device),
                "version of torch": str(torch.__version__),
            }
            fix = "Use one kind. On CPUs, set NGP_ISA to one that all of them run."
            check_alike(facts, fix)

    def total(self, number: int) -> int:
        return sum(self._ranks.all_gather_object(number))

    def synchronize(self, module: torch.nn.Module) -> None:
        """Give every replica the first one's state."""
        if self.count > 1:
            state = {key: x.cpu() for key, x in module.state_dict().items()}
            module.load_state_dict(self._ranks.broadcast(lambda: state))

    def spend(self, seconds: float) -> None:
        """Count time. Several ranks learn of it with the next step's totals."""
        if self.count == 1:
            self.seconds += seconds
        else:
            self._unshared_seconds += seconds

    def weighted(self, loss: Tensor) -> Tensor:
        """This rank's term in the loss over all photos."""
        return loss if self.count == 1 else loss * self._weight

    def step_totals(self, loss: float, n_samples: int, errors: Sequence[float]) -> StepTotals:
        losses, counts, seconds, *columns = self._ranks.all_gather_numbers(
            loss, n_samples, self._unshared_seconds, *errors
        )
        self.seconds += seconds[0]
        self._unshared_seconds, self._most_samples = 0.0, int(max(counts))
        return StepTotals(sum(losses), int(sum(counts)), [sum(column) for column in columns])

    def sum_gradients(
        self, grid: HashGrid, gradients: Sequence[Tensor], most_points: int | None = None
    ) -> Sequence[Tensor]:
        """Of the table, and then of networks. By default it has seen the last step's samples."""
        return sum_gradients(self._ranks, grid, gradients, most_points or self._most_samples)

    def density(self, field: RadianceField) -> Callable[[Tensor], Tensor]:
        """`field.density` for points [N, 3] that all ranks have. Each evaluates a part of them."""

        def density(points: Tensor) -> Tensor:
            n_each = -(-len(points) // self.count)
            parts = pad(points, (0, 0, 0, n_each * self.count - len(points))).split(n_each)
            own = field.density(parts[self._ranks.rank])
            return self._ranks.all_gather(own).flatten()[: len(points)]

        return field.density if self.count == 1 else density
