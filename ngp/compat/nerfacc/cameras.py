"""The inverses of OpenCV's lens models, by Newton's method, on normalised image coordinates."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.errors import InputError


def opencv_lens_undistortion(
    uv: Tensor, params: Tensor, eps: float = 1e-6, iters: int = 10
) -> Tensor:
    """`uv` is [..., 2], and `params` the first 0, 1, 2, 4 or 8 of k1, k2, p1, p2 and k3 to k6."""
    _check(uv, params, (0, 1, 2, 4, 8))
    k1, k2, p1, p2, k3, k4, k5, k6 = pad(params, (0, 8 - params.shape[-1])).unbind(-1)
    u, v = x, y = uv.unbind(-1)
    for _ in range(iters):
        r2 = x * x + y * y
        (above, d_above), (below, d_below) = _series(r2, k1, k2, k3), _series(r2, k4, k5, k6)
        gain = above / below + 2 * (p1 * y + p2 * x)
        rise = 2 * (d_above - above / below * d_below) / below
        error_x, error_y = gain * x + p2 * r2 - u, gain * y + p1 * r2 - v
        j_xx, j_yy = gain + x * (rise * x + 4 * p2), gain + y * (rise * y + 4 * p1)
        j_xy = rise * x * y + 2 * (p1 * x + p2 * y)
        determinant = j_xx * j_yy - j_xy * j_xy
        determinant = determinant.where(determinant.abs() > eps, math.inf)
        x = x - (j_yy * error_x - j_xy * error_y) / determinant
        y = y - (j_xx * error_y - j_xy * error_x) / determinant
    return torch.stack([x, y], dim=-1)


def opencv_lens_undistortion_fisheye(
    uv: Tensor, params: Tensor, eps: float = 1e-6, iters: int = 10
) -> Tensor:
    """`uv` is [..., 2], and `params` holds k1 to k4. The model ends 90 degrees off the axis."""
    _check(uv, params, (4,))
    angle = seen = uv.norm(dim=-1).clamp(eps, math.pi / 2)
    for _ in range(iters):
        gain, d_gain = _series(angle * angle, *params.unbind(-1))
        angle = angle - (angle * gain - seen) / (gain + 2 * angle * angle * d_gain)
    return uv * (angle.tan() / seen)[..., None]


def _series(x: Tensor, *coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """1 + c1 x + c2 x^2 + ..., and its derivative."""
    value = slope = torch.zeros_like(x)
    for coefficient in reversed(coefficients):
        value, slope = (value + coefficient) * x, slope * x + value + coefficient
    return 1 + value, slope


def _check(uv: Tensor, params: Tensor, counts: tuple[int, ...]) -> None:
    if uv.shape[-1] != 2 or params.shape[-1] not in counts:
        raise InputError(
            f"uv must be [..., 2] and params [..., {' or '.join(map(str, counts))}], "
            f"got {list(uv.shape)} and {list(params.shape)}"
        )
