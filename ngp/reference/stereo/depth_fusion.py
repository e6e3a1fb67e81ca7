"""The votes of depth maps on points. native/include/depth_fusion.h defines its terms."""

import torch
from torch import Tensor

from ngp.reference.stereo.pinhole import Projected

_LEAST_COSINE, _SUPPORT_BANDS = 0.1, 1.5


def depth_fusion(
    points: Tensor, views: Tensor, planes: Tensor, band: float, band_pixels: float
) -> Tensor:
    sums = torch.zeros_like(points)
    for view, picture in zip(views, planes, strict=True):
        at = Projected(view, points)
        found = at.nearest(picture)
        plane, trust = found[:, :3], found[:, 3] * at.is_inside(*picture.shape[1::-1])
        ranges = (at.local.square().sum(1) + 1e-12).sqrt()
        scales = (plane.square().sum(1) + 1e-30).rsqrt().maximum(_LEAST_COSINE * ranges)
        ahead = (1 - (plane * at.local).sum(1)) * scales
        bands = (at.pixel * band_pixels).clamp_min(band)
        fading = (2 * ahead / bands + torch.where(trust < 0, -1, 2)).clamp(0, 1)
        weights = trust.abs() * (scales / ranges).clamp_max(1) * fading
        support = trust.clamp_min(0) * (ahead.abs() < _SUPPORT_BANDS * bands)
        sums += torch.stack([weights * ahead.clamp(-band, band), weights, support], dim=1)
    return sums
