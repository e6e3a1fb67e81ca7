"""OpenCV's radial and tangential lens distortion, and its inverse.

Points are normalised image coordinates (x, y) = (X / Z, Y / Z), and r^2 = x^2 + y^2. With the
coefficients (k1, k2, k3, k4, p1, p2) and f = 1 + k1 r^2 + k2 r^4 + k3 r^6 + k4 r^8, a lens maps

    x -> f x + 2 p1 x y + p2 (r^2 + 2 x^2)
    y -> f y + 2 p2 x y + p1 (r^2 + 2 y^2)

The polynomial is a fit inside the picture. Further out it often turns round and heads back to
the centre: it *folds*.

A fisheye has the same polynomial, on points whose radius is their ray's angle to the axis and not
the tangent of that angle.
"""

import math

import torch
from torch import Tensor

_N_NEWTON_STEPS = 10
# Below this Jacobian determinant the lens counts as folded, and a Newton step is not trusted.
_MIN_DETERMINANT = 1e-3
_N_FOLD_PROBES = 1024
_MIN_DEPTH = 1e-30


def distort(xy: Tensor, distortion: Tensor) -> Tensor:
    """Move ideal points `xy` [..., 2] to where a lens `distortion` [..., 6] images them.

    Leading dimensions broadcast, and both arguments get gradients.
    """
    return torch.stack(_distort(xy[..., 0], xy[..., 1], distortion), dim=-1)


def distortion_jacobian(xy: Tensor, distortion: Tensor) -> Tensor:
    """The derivative [..., 2, 2] of `distort` by `xy`."""
    j_xx, j_xy, j_yy = _jacobian(xy[..., 0], xy[..., 1], distortion)
    return torch.stack([j_xx, j_xy, j_xy, j_yy], dim=-1).unflatten(-1, (2, 2))


def distort_unfolded(xy: Tensor, distortion: Tensor) -> Tensor:
    """Like `distort` up to the lens's fold, and growing in proportion to the radius beyond it.

    Points far outside the field of view therefore stay outside the picture.
    """
    fold = _fold_radius(distortion.detach())[..., None]
    overshoot = (torch.linalg.vector_norm(xy, dim=-1, keepdim=True) / fold).clamp_min(1)
    return distort(xy / overshoot, distortion) * overshoot


def undistort(xy: Tensor, distortion: Tensor) -> Tensor:
    """Find the ideal points that a lens `distortion` [..., 6] images at `xy` [..., 2].

    Leading dimensions broadcast, and both arguments get gradients. The number of Newton steps is
    fixed, so no point's result depends on its batch. A point that the lens cannot reach gets a
    finite answer near the fold.
    """
    target_x, target_y, _ = torch.broadcast_tensors(*xy.unbind(-1), distortion[..., 0])
    # The search leaves from the centre, where the lens is the identity, and never crosses the
    # fold: a step that would is halved. That keeps it off the polynomial's false solutions.
    x, y = torch.zeros_like(target_x), torch.zeros_like(target_y)
    step_x, step_y = target_x, target_y
    for _step in range(_N_NEWTON_STEPS):
        trial_x, trial_y = x + step_x, y + step_y
        seen_x, seen_y = _distort(trial_x, trial_y, distortion)
        error_x, error_y = target_x - seen_x, target_y - seen_y
        j_xx, j_xy, j_yy = _jacobian(trial_x, trial_y, distortion)
        determinant = j_xx * j_yy - j_xy * j_xy
        accept = (determinant > _MIN_DETERMINANT) & (j_xx > 0)
        determinant = determinant.clamp_min(_MIN_DETERMINANT)
        x, y = torch.where(accept, trial_x, x), torch.where(accept, trial_y, y)
        step_x = torch.where(accept, (j_yy * error_x - j_xy * error_y) / determinant, step_x / 2)
        step_y = torch.where(accept, (j_xx * error_y - j_xy * error_x) / determinant, step_y / 2)
    return torch.stack([x, y], dim=-1)


def to_image_plane(local: Tensor, fisheye: Tensor) -> Tensor:
    """The ideal points [..., 2] of camera-frame points [..., 3]. `fisheye` is [..., 1] bool."""
    across, depth = local[..., :2], local[..., 2:]
    if not fisheye.any():
        return across / depth.clamp_min(_MIN_DEPTH)
    radius = across.square().sum(dim=-1, keepdim=True).clamp_min(_MIN_DEPTH).sqrt()
    by_angle = torch.atan2(radius, depth) / radius
    return across * torch.where(fisheye, by_angle, 1 / depth.clamp_min(_MIN_DEPTH))


def from_image_plane(xy: Tensor, fisheye: Tensor) -> Tensor:
    """Camera-frame directions [..., 3], of any length, through ideal points `xy` [..., 2]."""
    angle = torch.linalg.vector_norm(xy, dim=-1, keepdim=True) * fisheye
    return torch.cat([xy * torch.sinc(angle / math.pi), angle.cos()], dim=-1)


def pixel_directions(cameras: Tensor, pixels: Tensor) -> Tensor:
    """Unit world directions [..., 3] through `pixels` [..., 2] of `Camera` structs [..., 25]."""
    pose, focal, center, distortion, fisheye, _ = cameras.split([12, 2, 2, 6, 1, 2], dim=-1)
    local = from_image_plane(undistort((pixels - center) / focal, distortion), fisheye)
    directions = (pose.unflatten(-1, (3, 4))[..., :3] * local[..., None, :]).sum(dim=-1)
    return directions / directions.norm(dim=-1, keepdim=True)


def _distort(x: Tensor, y: Tensor, distortion: Tensor) -> tuple[Tensor, Tensor]:
    k1, k2, k3, k4, p1, p2 = distortion.unbind(-1)
    r2 = x * x + y * y
    gain = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4))) + 2 * p2 * x + 2 * p1 * y
    return gain * x + p2 * r2, gain * y + p1 * r2


def _jacobian(x: Tensor, y: Tensor, distortion: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The entries xx, xy and yy of the lens's Jacobian, which is symmetric."""
    k1, k2, k3, k4, p1, p2 = distortion.unbind(-1)
    r2 = x * x + y * y
    f = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
    twice_df_dr2 = 2 * k1 + r2 * (4 * k2 + r2 * (6 * k3 + r2 * (8 * k4)))
    return (
        f + x * (twice_df_dr2 * x + 6 * p2) + 2 * p1 * y,
        x * (twice_df_dr2 * y + 2 * p1) + 2 * p2 * y,
        f + y * (twice_df_dr2 * y + 6 * p1) + 2 * p2 * x,
    )


def _fold_radius(distortion: Tensor) -> Tensor:
    """The radius [...] up to which moving outwards, in any direction, moves the image outwards."""
    k1, k2, k3, k4, p1, p2 = distortion[..., None].unbind(-2)
    probes = torch.arange(1, _N_FOLD_PROBES, dtype=distortion.dtype, device=distortion.device)
    r = torch.tan(probes * (math.pi / 2 / _N_FOLD_PROBES))
    r2 = r * r
    radial_slope = 1 + r2 * (3 * k1 + r2 * (5 * k2 + r2 * (7 * k3 + r2 * (9 * k4))))
    n_rising = (radial_slope > 6 * torch.hypot(p1, p2) * r).cumprod(dim=-1).sum(dim=-1)
    return r[(n_rising - 1).clamp_min(0)]


def stereographic(frames: Tensor, directions: Tensor, scale: float) -> Tensor:
    """Places [R, 2] around (0.5, 0.5) of `directions` [R, 3], turned by flat `frames` [R, 9]."""
    local = (frames.unflatten(1, (3, 3)) * directions[:, :, None]).sum(dim=1)
    return local[:, :2] * (scale / (1.001 + local[:, 2:])) + 0.5
