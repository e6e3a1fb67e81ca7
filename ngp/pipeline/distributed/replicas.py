"""What keeps the ranks' copies of a field equal to the bit, besides their summed gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.errors import InputError
from ngp.fields import RadianceField
from ngp.ops import current_backend
from ngp.pipeline.distributed.collectives import Ranks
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


def check_same_arithmetic(ranks: Ranks, device: torch.device) -> None:
    """Each rank makes the update itself, and other kernels might round it differently."""
    if ranks.size > 1:
        facts = {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "kernels": current_backend(device),
            "version of torch": str(torch.__version__),
        }
        check_alike(facts, "Use one kind. On CPUs, set NGP_ISA to one that all of them run.")


def copy_from_first(ranks: Ranks, field: RadianceField) -> None:
    if ranks.size > 1:
        state = ranks.broadcast(lambda: {key: x.cpu() for key, x in field.state_dict().items()})
        field.load_state_dict(state)


def shared_density(ranks: Ranks, field: RadianceField) -> Callable[[Tensor], Tensor]:
    """`field.density` for points [N, 3] that all ranks have. Each evaluates a part of them."""

    def density(points: Tensor) -> Tensor:
        n_each = -(-len(points) // ranks.size)
        parts = pad(points, (0, 0, 0, n_each * ranks.size - len(points))).split(n_each)
        return ranks.all_gather(field.density(parts[ranks.rank])).flatten()[: len(points)]

    return field.density if ranks.size == 1 else density
