"""Bilinear lookups in the maps of include/mesh_abi.h."""

from itertools import product

import torch
from torch import Tensor

from ngp.native.mesh_inputs import WRAPS


def sample(texels: Tensor, maps: Tensor, uvs: Tensor) -> Tensor:
    """The colours at `uvs` [M, 2], each in the map that its row of `maps` describes."""
    first, width, height, *options = maps.long().unbind(1)
    pairs = product(_pair(uvs[:, 0], width, *options), _pair(1 - uvs[:, 1], height, *options))
    parts = [
        texels[first + y * width + x] * (across * down)[:, None] for (x, across), (y, down) in pairs
    ]
    return parts[0] + parts[1] + parts[2] + parts[3]


def _pair(
    u: Tensor, size: Tensor, wrap: Tensor, nearest: Tensor, aligned: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """The two columns, or the two rows, around a coordinate, with their weights."""
    repeats, mirrors, fades = (wrap == WRAPS.index(name) for name in ("repeat", "mirror", "zero"))
    u = u.nan_to_num(-1e6).clamp(-1e6, 1e6)
    u = torch.where(repeats, u - u.floor(), u)
    u = torch.where(mirrors, (u - 2 * (u / 2 + 0.5).floor()).abs(), u)
    x = u * (size - aligned) - 0.5 * (1 - aligned)
    fraction = x - x.floor()
    fraction = torch.where(nearest != 0, (fraction + 0.5).floor(), fraction)
    pair = []
    for i, weight in ((x.floor().long(), 1 - fraction), (x.floor().long() + 1, fraction)):
        inner = i.clamp_min(0).minimum(size - 1)
        pair.append((torch.where(repeats, i % size, inner), weight * ((i == inner) | ~fades)))
    return pair
