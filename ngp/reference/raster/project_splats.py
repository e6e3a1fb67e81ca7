"""From 3D Gaussians to their footprints on a picture. include/footprint.h has the columns."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import logsigmoid, normalize

from ngp.maths.lens import distort, distortion_jacobian
from ngp.native.splats import LEAST_ALPHA, Gaussians, SplatView
from ngp.reference.network.spherical_harmonics import spherical_harmonics

_GUARD_BAND, _WIDEST_ANGLE, _LARGEST_VARIANCE = 0.15, 3.0, 1e12


class Imaged(NamedTuple):
    places: Tensor  # [N, 2] in pixels
    jacobians: Tensor  # [N, 2, 3] by the position in the world
    depths: Tensor
    valid: Tensor


def project_splats(splats: Gaussians, view: SplatView) -> tuple[Tensor, Tensor]:
    """Footprints [N, 9] and depths [N], which are 0 for the splats that are not drawn."""
    with torch.no_grad():  # Leaving the others out first keeps NaN from every gradient.
        footprints, imaged = _footprints(splats, view)
        size, reach = view.camera[23:25], reaches(footprints)
        is_drawn = imaged.valid & (imaged.depths > view.near) & splats.opacity_logits.isfinite()
        is_drawn &= footprints.isfinite().all(1) & (reach.square().sum(1) < _LARGEST_VARIANCE)
        is_drawn &= ((footprints[:, :2] - size / 2).abs() < reach + size / 2).all(1)
        is_drawn &= splats.harmonics.isfinite().all(2).all(1)
    drawn = _footprints(Gaussians(*(x[is_drawn] for x in splats)), view)[0]
    footprints = torch.zeros_like(footprints).index_put((is_drawn,), drawn)
    return footprints, torch.where(is_drawn, imaged.depths, 0)


def reaches(footprints: Tensor) -> Tensor:
    """[N, 2], half the sides of the box around all that is drawn, or NaN if nothing is."""
    slope, variance_x, variance_y, log_opacity = footprints[:, 2:6].unbind(1)
    variances = torch.stack([variance_x + slope**2 * variance_y, variance_y], dim=1)
    return (2 * (log_opacity - math.log(LEAST_ALPHA))[:, None] * variances).sqrt()


def rotate(quaternions: Tensor, vectors: Tensor) -> Tensor:
    """By unit `quaternions` [..., 4]."""
    real, axes = quaternions.split([1, 3], dim=-1)
    twice = 2 * cross(axes, vectors)
    return vectors + real * twice + cross(axes, twice)


def in_own_axes(rotations: Tensor, jacobians: Tensor) -> Tensor:
    """`jacobians` [N, 2, 3] by a point in each splat's own axes."""
    inverses = rotations / rotations.norm(dim=1, keepdim=True) * rotations.new_tensor([-1, 1, 1, 1])
    return rotate(inverses[:, None], jacobians)


def sheared(spans: Tensor, blur: float) -> Tensor:
    """[N, 3]: the slope and variances of the covariance `spans @ spans.mT + blur`."""
    along_x, along_y = spans.unbind(1)
    variance_y = along_y.square().sum(1) + blur
    slope = (along_x * along_y).sum(1) / variance_y
    variance_x = (along_x - slope[:, None] * along_y).square().sum(1) + blur * (1 + slope**2)
    return torch.stack([slope, variance_x, variance_y], dim=1)


def harmonics_along(splats: Gaussians, view: SplatView) -> Tensor:
    """[N, K], in the directions from the camera."""
    directions = normalize(splats.positions - view.camera[3:12:4], dim=1, eps=0)
    return spherical_harmonics(math.isqrt(splats.harmonics.shape[1]), directions)


def through_lens(positions: Tensor, view: SplatView) -> Imaged:
    pose, focal, center, distortion, fisheye, size = view.camera.split([12, 2, 2, 6, 1, 2])
    axes, eye = pose.view(3, 4).split([3, 1], dim=1)
    # Sums, since torch may be set to round matrix products.
    points = ((positions - eye[:, 0])[..., None] * axes).sum(1)
    across, z = points.split([2, 1], dim=1)
    flat = torch.eye(2, 3, dtype=points.dtype, device=points.device)
    if fisheye:
        distances = points.norm(dim=1, keepdim=True)
        radii = (across.square().sum(1, keepdim=True) + 1e-12 * distances**2).sqrt()
        angles = torch.atan2(radii, z)
        k, depths = angles / radii, distances
        by_point = torch.cat([(z / distances**2 - k) / radii**2 * across, -(distances**-2)], dim=1)
        places, jacobians = k * across, k[..., None] * flat + across[..., None] * by_point[:, None]
        valid = angles < min(_WIDEST_ANGLE, (1 + 2 * _GUARD_BAND) * view.lens_radius)
    else:
        places, depths, valid = across / z, z, z > 0
        low, high = ((part * size - center) / focal for part in (-_GUARD_BAND, 1 + _GUARD_BAND))
        tilts = torch.nn.functional.pad(places.clamp(low, high)[..., None], (2, 0))
        jacobians = (flat - tilts) / z[..., None]
    if view.lens_radius:
        overshoots = (places.norm(dim=1, keepdim=True) / view.lens_radius).clamp_min(1)
        bends = distortion_jacobian(places / overshoots, distortion)
        jacobians = (bends[..., None] * jacobians[:, None]).sum(2)
        places = distort(places / overshoots, distortion) * overshoots
    jacobians = focal[:, None] * (jacobians[:, :, None] * axes).sum(3)
    return Imaged(places * focal + center, jacobians, depths[:, 0], valid[:, 0])


def _footprints(splats: Gaussians, view: SplatView) -> tuple[Tensor, Imaged]:
    imaged = through_lens(splats.positions, view)
    spans = in_own_axes(splats.rotations, imaged.jacobians) * splats.log_scales.exp()[:, None]
    colors = (0.5 + (harmonics_along(splats, view)[..., None] * splats.harmonics).sum(1)).relu()
    log_opacities = logsigmoid(splats.opacity_logits)[:, None]
    return torch.cat([imaged.places, sheared(spans, view.blur), log_opacities, colors], 1), imaged
