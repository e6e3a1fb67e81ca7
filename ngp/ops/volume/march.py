"""Ray marching, which has no gradient."""

import torch
from torch import Tensor

from ngp.native.inputs import Volume
from ngp.ops.core.backend import is_native
from ngp.ops.core.library import register, unknown_size
from ngp.ops.launchers import march as launchers
from ngp.reference.volume import march as reference


def _fake(volume: Volume, origins: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
    n, new = unknown_size(), origins.new_empty
    return new(origins.shape[0] + 1, dtype=torch.int64), new(n), new(n), new(n, 3)


_march = register(launchers.march, _fake)


@torch.no_grad()
def march(
    volume: Volume, origins: Tensor, directions: Tensor, jitter: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Offsets [R + 1] into the packed samples, and their distances, arcs and unit-cube points."""
    kernel = _march if is_native(origins) else reference.march
    return kernel(volume, origins, directions, jitter)
