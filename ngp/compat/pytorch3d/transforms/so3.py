"""pytorch3d.transforms.so3, se3 and math.

The maps use series near their singular points, and so have no use for `eps` and `cos_bound`.
"""

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.lie import SE3, SO3
from ngp.ops.checks import check_floats

_SKEW_TOLERANCE = 1e-5


def so3_exp_map(log_rot: Tensor, eps: float = 1e-4) -> Tensor:
    check_floats("log_rot", log_rot, (None, 3))
    return SO3.exp(log_rot)


so3_exponential_map = so3_exp_map


def so3_log_map(R: Tensor, eps: float = 1e-4, cos_bound: float = 1e-4) -> Tensor:
    check_floats("R", R, (None, 3, 3))
    return SO3.log(R)


def so3_rotation_angle(
    R: Tensor, eps: float = 1e-4, cos_angle: bool = False, cos_bound: float = 1e-4
) -> Tensor:
    """Within `cos_bound` of no turn or half a turn, the angle is linear in its cosine."""
    check_floats("R", R, (None, 3, 3))
    cosine = (R.diagonal(dim1=1, dim2=2).sum(1) - 1) / 2
    if (cosine.abs() > 1 + eps / 2).any():
        raise InputError("R must be rotations, but one has a trace outside valid range, -1 to 3")
    if cos_angle:
        return cosine
    if cos_bound > 0:
        return acos_linear_extrapolation(cosine, (cos_bound - 1, 1 - cos_bound))
    return cosine.acos()


def so3_relative_angle(
    R1: Tensor, R2: Tensor, cos_angle: bool = False, cos_bound: float = 1e-4, eps: float = 1e-4
) -> Tensor:
    return so3_rotation_angle(R1 @ R2.mT, eps, cos_angle, cos_bound)


def hat(v: Tensor) -> Tensor:
    check_floats("v", v, (None, 3))
    return SO3.hat(v)


def hat_inv(h: Tensor) -> Tensor:
    check_floats("h", h, (None, 3, 3))
    if ((h + h.mT).abs() > _SKEW_TOLERANCE).any():
        raise InputError("h must be skew-symmetric")
    return h[:, (2, 0, 1), (1, 2, 0)]


def se3_exp_map(log_transform: Tensor, eps: float = 1e-4) -> Tensor:
    """[N, 4, 4] that act on rows, from [N, 6]: the translation's part, then the rotation's."""
    check_floats("log_transform", log_transform, (None, 6))
    return SE3.matrix(SE3.exp(log_transform)).mT


def se3_log_map(transform: Tensor, eps: float = 1e-4, cos_bound: float = 1e-4) -> Tensor:
    check_floats("transform", transform, (None, 4, 4))
    if (transform[:, :3, 3].abs() > 1e-8).any():
        raise InputError("transform must act on rows, so transform[:, :3, 3] must be 0")
    return SE3.log(SE3.from_matrix(transform.mT))


def acos_linear_extrapolation(x: Tensor, bounds: tuple[float, float] = (-0.9999, 0.9999)) -> Tensor:
    """The arc cosine between `bounds`, and its tangents outside them."""
    if not -1 < bounds[0] <= bounds[1] < 1:
        raise InputError(f"bounds must be in order, and between -1 and 1, got {bounds}")
    exact = x.double()
    inner = exact.clamp(*bounds)
    return (inner.acos() - (exact - inner) * torch.rsqrt(1 - inner.detach() ** 2)).to(x.dtype)
