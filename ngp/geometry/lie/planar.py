"""Rotations and rigid motions of the plane."""

import torch
from torch import Tensor

from ngp.geometry.lie import series
from ngp.geometry.lie.group import Group, RigidGroup, Singleton, stack_matrix


class _SO2(Singleton, Group):
    """Rotations of the plane, as a `Group`."""

    name, shape, dof, layout = "SO2", (2,), 1, "(cos, sin)"

    def exp(self, tangent: Tensor) -> Tensor:
        return torch.cat([tangent.cos(), tangent.sin()], dim=-1)

    def log(self, x: Tensor) -> Tensor:
        return torch.atan2(x[..., 1:], x[..., :1])

    def compose(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.stack(_rotate(*a.unbind(-1), *b.unbind(-1)), dim=-1)

    def inverse(self, x: Tensor) -> Tensor:
        return torch.cat([x[..., :1], -x[..., 1:]], dim=-1)

    def normalize(self, x: Tensor) -> Tensor:
        return x / x.square().sum(dim=-1, keepdim=True).sqrt()

    def _advice(self, shape: tuple[int, ...]) -> str:
        return "Convert an angle with SO2.exp." if shape[-1:] == (1,) else ""


class _SE2(Singleton, RigidGroup):
    """Poses in the plane, as a `RigidGroup`."""

    name, shape, dof, n_dims, layout = "SE2", (4,), 3, 2, "(x, y, cos, sin)"

    def from_xy_angle(self, xy_angle: Tensor) -> Tensor:
        """Elements [..., 4] from positions and headings in radians, [..., 3]."""
        x, y, angle = xy_angle.unbind(-1)
        return torch.stack([x, y, angle.cos(), angle.sin()], dim=-1)

    def xy_angle(self, x: Tensor) -> Tensor:
        """The inverse of `from_xy_angle`."""
        return torch.cat([x[..., :2], SO2.log(x[..., 2:])], dim=-1)

    def exp(self, tangent: Tensor) -> Tensor:
        u, v, angle = tangent.unbind(-1)
        # The chord of an arc is shorter by sin(h) / h, and turned by half its angle, h.
        half = angle * 0.5
        shrink = series.sine_ratio(half * half)
        chord = _rotate(shrink * half.cos(), shrink * half.sin(), u, v)
        return torch.stack([*chord, angle.cos(), angle.sin()], dim=-1)

    def log(self, x: Tensor) -> Tensor:
        return self.log_with_jacobian(x)[0]

    def compose(self, a: Tensor, b: Tensor) -> Tensor:
        (ax, ay, cos, sin), (bx, by, *turn) = a.unbind(-1), b.unbind(-1)
        x, y = _rotate(cos, sin, bx, by)
        return torch.stack([ax + x, ay + y, *_rotate(cos, sin, *turn)], dim=-1)

    def inverse(self, x: Tensor) -> Tensor:
        tx, ty, cos, sin = x.unbind(-1)
        return torch.stack([*_rotate(-cos, sin, tx, ty), cos, -sin], dim=-1)

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        (ax, ay, cos, sin), (bx, by, *turn) = a.unbind(-1), b.unbind(-1)
        offset = _rotate_back(cos, sin, bx - ax, by - ay)
        return torch.stack([*offset, *_rotate_back(cos, sin, *turn)], dim=-1)

    def adjoint(self, x: Tensor) -> Tensor:
        tx, ty, cos, sin = x.unbind(-1)
        return stack_matrix((cos, -sin, ty), (sin, cos, -tx), _last_row(tx))

    def log_with_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor]:
        tx, ty, cos, sin = x.unbind(-1)
        angle = torch.atan2(sin, cos)
        bend = angle * series.cotangent_remainder(angle * angle)
        diagonal, skew = 1 - angle * bend, angle * -0.5
        u, v = _rotate(diagonal, skew, tx, ty)
        jacobian = stack_matrix(
            (diagonal, skew, (bend * u).add(v, alpha=0.5)),
            (-skew, diagonal, (bend * v).sub(u, alpha=0.5)),
            _last_row(u),
        )
        return torch.stack([u, v, angle], dim=-1), jacobian

    def normalize(self, x: Tensor) -> Tensor:
        return torch.cat([x[..., :2], SO2.normalize(x[..., 2:])], dim=-1)

    def matrix(self, x: Tensor) -> Tensor:
        tx, ty, cos, sin = x.unbind(-1)
        return stack_matrix((cos, -sin, tx), (sin, cos, ty), _last_row(tx))

    def from_matrix(self, matrix: Tensor) -> Tensor:
        return torch.cat([matrix[..., :2, 2], matrix[..., :2, 0]], dim=-1)

    def hat(self, tangent: Tensor) -> Tensor:
        u, v, angle = tangent.unbind(-1)
        zero = torch.zeros_like(u)
        return stack_matrix((zero, -angle, u), (angle, zero, v), (zero, zero, zero))

    def _advice(self, shape: tuple[int, ...]) -> str:
        if shape[-1:] != (3,):
            return ""
        return "Three numbers are (x, y, theta): convert them with SE2.from_xy_angle."


def _rotate(cos: Tensor, sin: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return cos * x - sin * y, sin * x + cos * y


def _rotate_back(cos: Tensor, sin: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return cos * x + sin * y, cos * y - sin * x


def _last_row(like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    zero = torch.zeros_like(like)
    return zero, zero, torch.ones_like(like)


SO2 = _SO2()
SE2 = _SE2()
