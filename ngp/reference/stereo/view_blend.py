"""One picture's part in the colours of points. native/include/view_blend.h defines its terms."""

import torch
from torch import Tensor

from ngp.reference.stereo.pinhole import Projected, bilinear

_TOLERANCE, _WIDEST_QUALITY = 1.5, 100


def view_blend(
    sums: Tensor,
    points: Tensor,
    normals: Tensor,
    view: Tensor,
    depths: Tensor,
    layers: Tensor,
    pixel: float,
    sharpness: float,
) -> None:
    at = Projected(view, points)
    facing, found = at.facing(normals), bilinear(layers, at.pixels - 0.5)
    visible = at.is_inside(*depths.shape[::-1]) & (facing > 0)
    visible &= (at.depths - at.nearest(depths)) * facing.clamp_min(0.2) < _TOLERANCE * at.pixel
    quality = (facing * pixel / at.pixel).clamp(1 / _WIDEST_QUALITY, _WIDEST_QUALITY)[:, None]
    trusted = (quality * found[:, 3:4]).clamp_min(1 / _WIDEST_QUALITY)
    weighted = torch.cat([found[:, :4] * trusted**sharpness, found[:, 4:] * quality**2], dim=1)
    sums += weighted.where(visible[:, None], 0)
