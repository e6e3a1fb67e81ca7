"""Steps through nested boxes of cells, which have no gradient."""

import math
from typing import Any

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.inputs import Cascade, Rays
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import count_then_fill
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.reference.volume import traverse as reference


@operator
def _traverse(
    cascade: Cascade, origins: Tensor, directions: Tensor, nears: Tensor, fars: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    steps: dict[str, Any] = cascade._asdict() | {"growth": math.log1p(cascade.cone)}
    steps |= {"rays": Rays(origins, directions), "nears": nears, "fars": fars}
    return count_then_fill(structs.Traverse, "n_samples", **steps)


@torch.no_grad()
def traverse(
    cascade: Cascade, origins: Tensor, directions: Tensor, nears: Tensor, fars: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Offsets [R + 1] into the packed steps that count, and where those start and end."""
    kernel = _traverse if is_native(origins) else reference.traverse
    return kernel(cascade, origins, directions, nears, fars)


def self_tests(uniform: Random, normal: Random) -> Cases:
    # These sums are exact, and no middle is on a wall, so no rounding decides a sample.
    boxes = torch.tensor([[-1] * 3 + [1] * 3, [-2] * 3 + [2] * 3], dtype=torch.float32)
    cascade = Cascade(uniform(2, 4, 2, 8) < 0.6, boxes, 1 / 32, 0.0, 50)
    rays = (2 * normal(20, 3)).round() / 2 + 1 / 512, (2 * normal(20, 3)).round() / 2
    limits = 0 * uniform(20), (8 * uniform(20)).ceil()
    yield Case(_traverse, reference.traverse, (cascade, *rays, *limits))
