"""Rotations as quaternions, Euler angles and pairs of axes. All are differentiable.

Matrices [..., 3, 3] act on columns, angles are radians, and quaternions [..., 4] have their real
part first. `lie.SO3` converts between matrices and rotation vectors or quaternions.
"""

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

from ngp.errors import InputError
from ngp.geometry.lie import series

__all__ = [
    "euler_angles",
    "from_euler_angles",
    "from_two_rows",
    "quaternion_exp",
    "quaternion_log",
    "quaternion_product",
]


def quaternion_product(a: Tensor, b: Tensor) -> Tensor:
    """The rotation by `b` and then by `a`."""
    (aw, av), (bw, bv) = (x.split([1, 3], dim=-1) for x in torch.broadcast_tensors(a, b))
    real = aw * bw - (av * bv).sum(-1, keepdim=True)
    return torch.cat([real, aw * bv + bw * av + cross(av, bv)], dim=-1)


def quaternion_exp(vectors: Tensor) -> Tensor:
    """Unit quaternions from rotation vectors [..., 3], which are an axis times an angle."""
    s = vectors.square().sum(-1, keepdim=True) / 4
    return torch.cat([1 - s * series.cosine_ratio(s), vectors * series.sine_ratio(s) / 2], dim=-1)


def quaternion_log(quaternions: Tensor) -> Tensor:
    """Rotation vectors. Their angle is over half a turn where the real part is negative."""
    cosine, axis = normalize(quaternions, dim=-1).split([1, 3], dim=-1)
    s = axis.square().sum(-1, keepdim=True)
    short = series.arcsine_ratio(s, cosine.abs())
    long = torch.pi / torch.where((cosine < 0) & (s > 0), s, 1).sqrt() - short
    return 2 * axis * torch.where(cosine < 0, long, short)


def from_euler_angles(angles: Tensor, axes: str) -> Tensor:
    """From `angles` [..., 3]. With the axes "XYZ", this is Rx(first) @ Ry(second) @ Rz(third)."""
    if angles.shape[-1:] != (3,):
        raise InputError(f"angles must have shape [..., 3], got {list(angles.shape)}")
    first, second, third = map(about_axis, _numbered(axes), angles.unbind(-1))
    return first @ second @ third


def euler_angles(matrices: Tensor, axes: str) -> Tensor:
    """The inverse of `from_euler_angles`. In gimbal lock, the third angle is 0."""
    i, j, k = _numbered(axes)
    other, sign = 3 - i - j, 1 if (j - i) % 3 == 1 else -1
    # The first turn leaves row i alone, so that gives the third. The rest is read with it undone.
    row = matrices[..., i, :].unbind(-1)
    y, x = (row[j], sign * row[other]) if k == i else (-sign * row[j], row[i])
    is_locked = torch.hypot(y, x) <= torch.finfo(matrices.dtype).eps
    third = torch.atan2(torch.where(is_locked, 0, y), torch.where(is_locked, 1, x))
    rest = matrices @ about_axis(k, third).mT
    first = torch.atan2(sign * rest[..., other, j], rest[..., j, j])
    second = torch.atan2(sign * rest[..., i, other], rest[..., i, i])
    return torch.stack([first, second.abs() if k == i else second, third], dim=-1)


def from_two_rows(rows: Tensor) -> Tensor:
    """The rotations whose first rows follow `rows` [..., 2, 3], by Gram-Schmidt.

    Networks predict these well (Zhou et al., "On the Continuity of Rotation Representations").
    """
    x, y = normalize(rows[..., 0, :], dim=-1), rows[..., 1, :]
    y = normalize(y - x * (x * y).sum(-1, keepdim=True), dim=-1)
    return torch.stack([x, y, cross(x, y)], dim=-2)


def about_axis(axis: int, angles: Tensor) -> Tensor:
    """Turns about x, y or z, for `axis` 0, 1 or 2."""
    c, s, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    about_x = torch.stack([zero + 1, zero, zero, zero, c, -s, zero, s, c], dim=-1)
    return about_x.unflatten(-1, (3, 3)).roll((axis, axis), (-2, -1))


def _numbered(axes: str) -> list[int]:
    if len(axes) != 3 or set(axes) - set("XYZ") or axes[1] in (axes[0], axes[2]):
        raise InputError(
            f"the axes must be three of X, Y and Z, no two alike in a row, got {axes!r}"
        )
    return ["XYZ".index(letter) for letter in axes]
