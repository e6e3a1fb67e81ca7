"""Rotations and rigid motions of space. W is the cross-product matrix of a rotation vector w."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ngp.geometry.lie import series
from ngp.geometry.lie.group import Group, RigidGroup, Singleton, stack_matrix


class _SO3(Singleton, Group):
    """Rotations of space, as a `Group`."""

    name, shape, dof, layout = "SO3", (3, 3), 3, "a rotation matrix"

    def from_quaternion(self, wxyz: Tensor) -> Tensor:
        """Rotations from quaternions [..., 4] of any length, with the real part first."""
        unit = wxyz / wxyz.norm(dim=-1, keepdim=True)
        return _quadratic(unit[..., 1:], 2 * unit[..., :1, None], 2)

    def quaternion(self, x: Tensor) -> Tensor:
        """Unit quaternions [..., 4] whose real part comes first and is not negative."""
        xx, xy, xz, yx, yy, yz, zx, zy, zz = x.flatten(-2).unbind(-1)
        # This is 4 q q^T. Its row with the largest diagonal entry is far from zero at any angle.
        outer = stack_matrix(
            (1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
            (zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
            (xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
            (yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
        )
        largest = outer.diagonal(dim1=-2, dim2=-1).argmax(dim=-1)
        row = outer.take_along_dim(largest[..., None, None], dim=-2).squeeze(-2)
        return normalize(torch.where(row[..., :1] < 0, -row, row), dim=-1)

    def hat(self, tangent: Tensor) -> Tensor:
        """The cross-product matrices [..., 3, 3]."""
        x, y, z = tangent.unbind(-1)
        zero = torch.zeros_like(x)
        return stack_matrix((zero, -z, y), (z, zero, -x), (-y, x, zero))

    def exp(self, tangent: Tensor) -> Tensor:
        s = _dot(tangent, tangent)
        return _quadratic(tangent, series.sine_ratio(s), series.cosine_ratio(s))

    def log(self, x: Tensor) -> Tensor:
        cosine, axis = self.quaternion(x).split([1, 3], dim=-1)
        return 2 * series.arcsine_ratio(axis.square().sum(dim=-1, keepdim=True), cosine) * axis

    def compose(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def inverse(self, x: Tensor) -> Tensor:
        return x.mT

    def adjoint(self, x: Tensor) -> Tensor:
        return x

    def log_with_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor]:
        w = self.log(x)
        return w, _quadratic(w, 0.5, series.cotangent_remainder(_dot(w, w)))

    def normalize(self, x: Tensor) -> Tensor:
        rotation = self.from_quaternion(self.quaternion(x))
        # The quaternion saw only part of the error. One step takes in the rest, to first order.
        skew = rotation.mT @ x - x.mT @ rotation
        return self.retract(rotation, skew[..., (2, 0, 1), (1, 2, 0)] / 2)

    def _advice(self, shape: tuple[int, ...]) -> str:
        return "Convert a quaternion with SO3.from_quaternion, and a rotation vector with SO3.exp."


class _SE3(Singleton, RigidGroup):
    """Poses in space, as a `RigidGroup`."""

    name, shape, dof, n_dims, layout = "SE3", (3, 4), 6, 3, "the matrix [R | t]"

    def exp(self, tangent: Tensor) -> Tensor:
        u, w = tangent.split(3, dim=-1)
        s = _dot(w, w)
        sweep = _quadratic(w, series.cosine_ratio(s), series.sine_remainder(s))
        return torch.cat([SO3.exp(w), sweep @ u[..., None]], dim=-1)

    def log(self, x: Tensor) -> Tensor:
        return self.log_with_jacobian(x)[0]

    def compose(self, a: Tensor, b: Tensor) -> Tensor:
        return a[..., :3] @ b + pad(a[..., 3:], (3, 0))

    def inverse(self, x: Tensor) -> Tensor:
        back = x[..., :3].mT
        return torch.cat([back, -back @ x[..., 3:]], dim=-1)

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        return a[..., :3].mT @ (b - pad(a[..., 3:], (3, 0)))

    def adjoint(self, x: Tensor) -> Tensor:
        return _block_triangle(x[..., :3], SO3.hat(x[..., 3]) @ x[..., :3])

    def log_with_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor]:
        w, jacobian = SO3.log_with_jacobian(x[..., :3])
        u = (jacobian.mT @ x[..., 3:]).squeeze(-1)
        s, hat_u, hat_w = _dot(w, w), SO3.hat(u), SO3.hat(w)
        # The corner is the derivative of SO3's Jacobian, I + W/2 + b(s) W^2, as w moves along u.
        corner = (
            hat_u / 2
            + series.cotangent_remainder(s) * (hat_w @ hat_u + hat_u @ hat_w)
            + series.cotangent_remainder_slope(s) * 2 * _dot(w, u) * (hat_w @ hat_w)
        )
        return torch.cat([u, w], dim=-1), _block_triangle(jacobian, corner)

    def normalize(self, x: Tensor) -> Tensor:
        return torch.cat([SO3.normalize(x[..., :3]), x[..., 3:]], dim=-1)

    def matrix(self, x: Tensor) -> Tensor:
        return torch.cat([x, pad(torch.ones_like(x[..., :1, :1]), (3, 0))], dim=-2)

    def from_matrix(self, matrix: Tensor) -> Tensor:
        return matrix[..., :3, :]

    def hat(self, tangent: Tensor) -> Tensor:
        return pad(torch.cat([SO3.hat(tangent[..., 3:]), tangent[..., :3, None]], -1), (0, 0, 0, 1))

    def _advice(self, shape: tuple[int, ...]) -> str:
        return "Convert a 4 x 4 matrix with SE3.from_matrix." if shape[-2:] == (4, 4) else ""


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """Dot products, as [..., 1, 1] so that they scale matrices."""
    return (a * b).sum(dim=-1)[..., None, None]


def _quadratic(w: Tensor, linear: Tensor | float, square: Tensor | float) -> Tensor:
    """I + linear W + square W^2."""
    identity = torch.eye(3, dtype=w.dtype, device=w.device)
    hat_squared = w[..., :, None] * w[..., None, :] - _dot(w, w) * identity
    return identity + linear * SO3.hat(w) + square * hat_squared


def _block_triangle(diagonal: Tensor, corner: Tensor) -> Tensor:
    return torch.cat([torch.cat([diagonal, corner], dim=-1), pad(diagonal, (3, 0))], dim=-2)


SO3 = _SO3()
SE3 = _SE3()
