"""The matching cost of PatchMatch stereo, without gradients."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.native import structs
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.reference.stereo import patch_cost as reference


@operator
def _patch_cost(quads: Tensor, sources: Tensor, warps: Tensor, planes: Tensor) -> Tensor:
    return launch(structs.PatchCost(quads=quads, sources=sources, warps=warps, planes=planes))


def grey_quads(greys: Tensor) -> Tensor:
    """Pictures [V, H, W] of 0 to 255 as int32, each pixel packed with three of its neighbours."""
    x = pad(greys.round(), (0, 1, 0, 1), mode="replicate").byte()
    quads = torch.stack([x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]], dim=-1)
    return quads.view(torch.int32)[..., 0]


def patch_cost(quads: Tensor, sources: Tensor, warps: Tensor, planes: Tensor) -> Tensor:
    """[C, V, rows, columns] from 0 for a perfect match to 1 for none.

    Args:
        quads: [V, H, W], from `grey_quads`.
        sources: [V, S], the views that each is compared with.
        warps: [V, S, 3, 4] from (x, y, 1, inverse depth) to a source's homogeneous pixel.
        planes: [C, V, rows, columns, 3], C candidates for each window.
    """
    kernel = _patch_cost if is_native(planes) else reference.patch_cost
    sources = sources.clamp(0, len(quads) - 1).int()
    return kernel(*(x.contiguous() for x in (quads, sources, warps.flatten(2), planes)))


def self_tests(uniform: Random, normal: Random) -> Cases:
    quads, sources = grey_quads(255 * uniform(3, 12, 20)), torch.tensor([[1, 2], [0, 2], [2, 1]])
    warps = (torch.eye(3, 4) + 0.01 * normal(3, 2, 3, 4)).flatten(2)
    yield Case(
        _patch_cost, reference.patch_cost, (quads, sources.int(), warps, normal(2, 3, 3, 5, 3))
    )
