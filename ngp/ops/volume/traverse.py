"""Steps through nested boxes of cells, which have no gradient."""

import torch
from torch import Tensor

from ngp.native.inputs import Cascade
from ngp.ops.core.backend import is_native
from ngp.ops.core.library import register, unknown_size
from ngp.ops.launchers import traverse as launchers
from ngp.reference.volume import traverse as reference


def _fake(cascade: Cascade, origins: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
    n, new = unknown_size(), origins.new_empty
    return new(origins.shape[0] + 1, dtype=torch.int64), new(n), new(n)


_traverse = register(launchers.traverse, _fake)


@torch.no_grad()
def traverse(
    cascade: Cascade, origins: Tensor, directions: Tensor, nears: Tensor, fars: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Offsets [R + 1] into the packed steps that count, and where those start and end."""
    kernel = _traverse if is_native(origins) else reference.traverse
    return kernel(cascade, origins, directions, nears, fars)
