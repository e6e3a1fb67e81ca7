"""How well views agree on points. native/include/photo_consistency.h defines its terms."""

import torch
from torch import Tensor

from ngp.native.header import constant
from ngp.reference.stereo.pinhole import Projected, bilinear

_LEAST_FACING, _DEPTH_TOLERANCE = 0.05, 2.0


def photo_consistency(
    points: Tensor, normals: Tensor, views: Tensor, quads: Tensor, depths: Tensor, pixel: float
) -> Tensor:
    height, width = quads.shape[1:]
    scale, sums = depths.shape[2] / width, points.new_zeros(8, len(points))
    for view, greys, depth_map in zip(views, quads, depths, strict=True):
        picture = ((greys & 255) - 128).to(points) / constant("kGreysPerUnit")
        at = Projected(view, points)
        facing, depth = at.facing(normals), at.nearest(depth_map, scale)
        seen = at.is_inside(width, height) & (facing > _LEAST_FACING) & (depth != 0)
        seen &= (at.depths - depth.abs()) * facing < at.pixel * _DEPTH_TOLERANCE / scale
        step = at.pixel.where(seen, 1)
        outer, inner = (
            bilinear(picture, Projected(view, points + side * step[:, None] * normals).pixels - 0.5)
            for side in (0.5, -0.5)
        )
        v, g = (outer + inner) / 2, (outer - inner) / step
        weight = (facing * (pixel / step).clamp_max(1)).square().where(seen & (depth > 0), 0)
        sums[:6] += weight * torch.stack([torch.ones_like(v), v, g, v * v, v * g, g * g])
        sums[6:] += torch.stack([v * v * (seen & (depth < 0)), seen])
    v, g, vv, vg, gg = sums[1:6] / sums[0].clamp_min(1e-6)
    contrast = sums[6] / sums[7].clamp_min(1)
    return torch.stack([sums[0], v, vv - v * v, vg - v * g, gg - g * g, contrast], dim=1)
