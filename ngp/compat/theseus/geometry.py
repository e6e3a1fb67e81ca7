"""The Lie groups, as variables. Their arithmetic is that of `ngp.geometry.lie`."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from ngp.compat.theseus.overrides import overridden
from ngp.compat.theseus.variables import Jacobians, Manifold, differentiate, tensor_of
from ngp.errors import InputError
from ngp.geometry import lie

_OPERATIONS = {"exp_map", "between"} | {
    form.format(name)
    for name in ("retract", "local", "compose", "inverse", "log_map")
    for form in ("{}", "_{}_impl")
}
# Rounding moves an element off its group by less, even over a long chain of products.
_TOLERANCES = {torch.float64: 5e-7, torch.float32: 4e-4}


class LieGroup(Manifold):
    """A program's own group defines the `_impl` methods and `exp_map` in place of `group`."""

    group: lie.Group

    @classmethod
    def exp_map(cls, tangent_vector: Tensor, jacobians: Jacobians = None) -> Self:
        def exp(tangent: Vector) -> LieGroup:
            group = getattr(cls, "group", tangent.group)
            return cls(tensor=group.exp(tangent.tensor))

        return _evaluate(exp, jacobians, Vector(tensor=tangent_vector))

    @classmethod
    def rand(cls, *size: int, requires_grad: bool = False, **options: Any) -> Self:
        """Rotations are uniform, and coordinates lie in [0, 1]. `options` are `torch.rand`'s."""
        return cls(tensor=cls._uniform(*size, **options).requires_grad_(requires_grad))

    @classmethod
    def randn(cls, *size: int, requires_grad: bool = False, **options: Any) -> Self:
        """Coordinates are standard normal, and rotation vectors pi times that."""
        return cls(tensor=cls._normal(*size, **options).requires_grad_(requires_grad))

    def dof(self) -> int:
        return self.group.dof

    def log_map(self, jacobians: Jacobians = None) -> Tensor:
        return self._log_map_impl(jacobians)

    def adjoint(self) -> Tensor:
        return self._adjoint_impl()

    def inverse(self, jacobian: Jacobians = None) -> Self:
        return _evaluate(lambda x: x._inverse_impl(), jacobian, self)

    def compose(self, variable2: "LieGroup", jacobians: Jacobians = None) -> Self:
        return _evaluate(lambda a, b: a._compose_impl(b), jacobians, self, variable2)

    def between(self, variable2: "LieGroup", jacobians: Jacobians = None) -> Self:
        return _evaluate(lambda a, b: a.inverse().compose(b), jacobians, self, variable2)

    def as_group(self) -> lie.Group:
        return super().as_group() if overridden(self, _OPERATIONS) else self.group

    @classmethod
    def _uniform(cls, *size: int, **options: Any) -> Tensor:
        return torch.rand(*size, **options)

    @classmethod
    def _normal(cls, *size: int, **options: Any) -> Tensor:
        return torch.randn(*size, **options)

    def _init_tensor(self, *args: Any) -> Tensor:
        return self.group.identity(1)

    def _log_map_impl(self, jacobians: Jacobians = None) -> Tensor:
        return _evaluate(lambda x: x.group.log(x.tensor), jacobians, self)

    def _adjoint_impl(self) -> Tensor:
        return self.group.adjoint(self.tensor)

    def _inverse_impl(self) -> Self:
        return self.holding(self.group.inverse(self.tensor))

    def _compose_impl(self, variable2: "LieGroup") -> Self:
        return self.holding(self.group.compose(self.tensor, variable2.tensor))

    def _local_impl(self, variable2: "LieGroup", jacobians: Jacobians = None) -> Tensor:
        return _evaluate(lambda a, b: a.between(b).log_map(), jacobians, self, variable2)

    def _retract_impl(self, delta: Tensor) -> Self:
        if overridden(self, {"exp_map"}):
            return self.compose(self.exp_map(delta))
        return self.compose(self.holding(self.group.exp(delta)))

    def _refuse_shape(self, tensor: Tensor) -> None:
        if hasattr(self, "group"):
            self.group.check_shape(self.name, tensor, ("B",))
        super()._refuse_shape(tensor)


class Vector(LieGroup):
    def __init__(
        self,
        dof: int | None = None,
        tensor: Tensor | None = None,
        name: str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if tensor is not None:
            tensor = torch.atleast_2d(tensor)
            dof = dof or tensor.shape[-1]
        if dof is None:
            raise InputError("Give Vector a dof or a tensor")
        self.group = lie.Vector(dof)
        super().__init__(dof, tensor=tensor, name=name, dtype=dtype)

    def __add__(self, other: "Vector | Tensor") -> Self:
        return self.holding(self.tensor + tensor_of(other))

    def __sub__(self, other: "Vector | Tensor") -> Self:
        return self.holding(self.tensor - tensor_of(other))

    def __mul__(self, other: "Vector | Tensor") -> Self:
        return self.holding(self.tensor * tensor_of(other))

    __rmul__ = __mul__

    def __truediv__(self, other: "Vector | Tensor") -> Self:
        return self.holding(self.tensor / tensor_of(other))

    def __neg__(self) -> Self:
        return self.inverse()

    def __matmul__(self, matrices: Tensor) -> Tensor:
        return (self.tensor[:, None] @ matrices).squeeze(1)

    def __rmatmul__(self, matrices: Tensor) -> Tensor:
        return (matrices @ self.tensor[..., None]).squeeze(2)

    def dot(self, other: "Vector") -> Tensor:
        return (self.tensor * other.tensor).sum(dim=-1)

    inner = dot

    def outer(self, other: "Vector") -> Tensor:
        return self.tensor[:, :, None] * other.tensor[:, None]

    def abs(self) -> Self:
        return self.holding(self.tensor.abs())

    def norm(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.tensor.norm(*args, **kwargs)

    def cat(self, vecs: "Vector | list[Vector] | tuple[Vector, ...]") -> "Vector":
        parts = [self, vecs] if isinstance(vecs, Vector) else [self, *vecs]
        return Vector(tensor=torch.cat([part.tensor for part in parts], dim=1))

    def allclose(self, other: "Vector", *args: Any, **kwargs: Any) -> bool:
        return self.tensor.allclose(other.tensor, *args, **kwargs)

    def to_matrix(self) -> Tensor:
        return self.tensor.clone()


class _Point(Vector):
    def __init__(
        self, tensor: Tensor | None = None, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(self.group.dof, tensor, name, dtype)

    @classmethod
    def _uniform(cls, *size: int, **options: Any) -> Tensor:
        return torch.rand(*size, cls.group.dof, **options)

    @classmethod
    def _normal(cls, *size: int, **options: Any) -> Tensor:
        return torch.randn(*size, cls.group.dof, **options)

    def x(self) -> Tensor:
        return self[:, 0]

    def y(self) -> Tensor:
        return self[:, 1]


class Point2(_Point):
    group = lie.Vector(2)


class Point3(_Point):
    group = lie.Vector(3)

    def z(self) -> Tensor:
        return self[:, 2]


class _Motion(LieGroup):
    """A rotation or a rigid motion, made from coordinates that `_convert` reads, or a tensor."""

    def __init__(
        self,
        coordinates: Tensor | None,
        tensor: Tensor | None,
        name: str | None,
        dtype: torch.dtype | None,
        **checks: bool,
    ) -> None:
        if coordinates is not None and tensor is not None:
            raise InputError(f"Give {type(self).__name__} its coordinates or a tensor, not both")
        if coordinates is not None:
            tensor, checks = self._convert(coordinates), {"disable_checks": True}
        super().__init__(tensor=tensor, name=name, dtype=dtype, **checks)

    @classmethod
    def _convert(cls, coordinates: Tensor) -> Tensor:
        raise NotImplementedError

    @classmethod
    def _check_tensor_impl(cls, tensor: Tensor) -> bool:
        with torch.no_grad():
            # NaN passes, to fail its batch item alone. The distance of a zero rotation is NaN too.
            distance = (cls.group.normalize(tensor) - tensor).abs().flatten(1)
            is_near = (distance <= _TOLERANCES.get(tensor.dtype, 1e-2)).all(dim=1)
            return bool((is_near | ~tensor.isfinite().flatten(1).all(dim=1)).all())

    @classmethod
    def _rows(cls, argument: str, tensor: Tensor, width: int) -> Tensor:
        rows, group = torch.atleast_2d(tensor), cls.group
        if rows.shape[1:] != (width,):
            stored = ", ".join(map(str, group.shape))
            raise InputError(
                f"{argument} must have shape [B, {width}], got {list(tensor.shape)}. The stored "
                f"form, {group.layout} as [B, {stored}], goes in as {group}(tensor=...)."
            )
        return rows

    def to_matrix(self) -> Tensor:
        return self.group.matrix(self.tensor)  # type: ignore[attr-defined]

    def _move(self, point: Vector | Tensor, jacobians: Jacobians, back: bool = False) -> Vector:
        def move(motion: _Motion, point: Vector) -> Vector:
            matrix, n = (motion.inverse() if back else motion).to_matrix(), point.dof()
            turned = (matrix[:, :n, :n] * point.tensor[:, None]).sum(dim=-1)
            return point.holding(turned + matrix[:, :n, n:].sum(dim=-1))

        kind = Point2 if self.group in (lie.SO2, lie.SE2) else Point3
        return _evaluate(move, jacobians, self, kind(tensor_of(point)))


class _Rotation(_Motion):
    def rotate(self, point: Vector | Tensor, jacobians: Jacobians = None) -> Vector:
        return self._move(point, jacobians)

    def unrotate(self, point: Vector | Tensor, jacobians: Jacobians = None) -> Vector:
        return self._move(point, jacobians, back=True)


class _Rigid(_Motion):
    group: lie.RigidGroup

    @classmethod
    def hat(cls, tangent_vector: Tensor) -> Tensor:
        return cls.group.hat(tangent_vector)

    def transform_from(self, point: Vector | Tensor, jacobians: Jacobians = None) -> Vector:
        return self._move(point, jacobians)

    def transform_to(self, point: Vector | Tensor, jacobians: Jacobians = None) -> Vector:
        return self._move(point, jacobians, back=True)


class SO2(_Rotation):
    group = lie.SO2

    def __init__(
        self,
        theta: Tensor | None = None,
        tensor: Tensor | None = None,
        name: str | None = None,
        dtype: torch.dtype | None = None,
        **checks: bool,
    ) -> None:
        super().__init__(theta, tensor, name, dtype, **checks)

    @classmethod
    def normalize(cls, tensor: Tensor) -> Tensor:
        is_zero = (tensor == 0).all(dim=-1, keepdim=True)
        return lie.SO2.normalize(torch.where(is_zero, lie.SO2.identity(1).to(tensor), tensor))

    @classmethod
    def hat(cls, tangent_vector: Tensor) -> Tensor:
        return tangent_vector[..., None] * tangent_vector.new_tensor([[0, -1], [1, 0]])

    @staticmethod
    def vee(matrix: Tensor) -> Tensor:
        return matrix[:, 1, :1]

    def theta(self) -> Tensor:
        return self.log_map()

    def to_cos_sin(self) -> tuple[Tensor, Tensor]:
        return self[:, 0], self[:, 1]

    def to_matrix(self) -> Tensor:
        cos, sin = self.to_cos_sin()
        return torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)

    def update_from_angle(self, theta: Tensor) -> None:
        self.update(self._convert(theta))

    @classmethod
    def _convert(cls, coordinates: Tensor) -> Tensor:
        return lie.SO2.exp(coordinates.reshape(-1, 1))

    @classmethod
    def _uniform(cls, *size: int, **options: Any) -> Tensor:
        return cls._convert(math.tau * (torch.rand(*size, **options) - 0.5))

    @classmethod
    def _normal(cls, *size: int, **options: Any) -> Tensor:
        return cls._convert(math.pi * torch.randn(*size, **options))


class SO3(_Rotation):
    group = lie.SO3

    def __init__(
        self,
        quaternion: Tensor | None = None,
        tensor: Tensor | None = None,
        name: str | None = None,
        dtype: torch.dtype | None = None,
        **checks: bool,
    ) -> None:
        super().__init__(quaternion, tensor, name, dtype, **checks)

    @classmethod
    def normalize(cls, tensor: Tensor) -> Tensor:
        """The nearest rotations, however far."""
        u, _, vh = torch.linalg.svd(tensor.detach().nan_to_num())
        u[..., 2] *= (u @ vh).det().sign()[..., None]
        nearest = u @ vh
        # The SVD has no gradient at a scaled rotation. A Newton step of length zero gives it.
        stretch = nearest.mT @ tensor
        trace = stretch.diagonal(dim1=-2, dim2=-1).sum(dim=-1)[..., None, None]
        stiffness = (trace * torch.eye(3).to(tensor) - stretch).detach().nan_to_num()
        turn = stiffness.pinverse() @ cls.vee(stretch - stretch.mT)[..., None]
        return lie.SO3.retract(nearest, turn.squeeze(-1))

    @classmethod
    def unit_quaternion_to_SO3(cls, quaternion: Tensor) -> Self:
        return cls(quaternion)

    @classmethod
    def hat(cls, tangent_vector: Tensor) -> Tensor:
        return lie.SO3.hat(tangent_vector)

    @staticmethod
    def vee(matrix: Tensor) -> Tensor:
        return matrix[..., (2, 0, 1), (1, 2, 0)]

    def to_matrix(self) -> Tensor:
        return self.tensor.clone()

    def to_quaternion(self) -> Tensor:
        return lie.SO3.quaternion(self.tensor)

    def update_from_unit_quaternion(self, quaternion: Tensor) -> None:
        self.update(self._convert(quaternion))

    @classmethod
    def _convert(cls, coordinates: Tensor) -> Tensor:
        return lie.SO3.from_quaternion(cls._rows("quaternion", coordinates, 4))

    @classmethod
    def _uniform(cls, *size: int, **options: Any) -> Tensor:
        # Shoemake's method: a uniform quaternion is two circles whose squared radii sum to 1.
        share, *turns = torch.rand(3, *size, 1, **options)
        first, second = (lie.SO2.exp(math.tau * turn).flip(-1) for turn in turns)
        return cls._convert(torch.cat([(1 - share).sqrt() * first, share.sqrt() * second], dim=-1))

    @classmethod
    def _normal(cls, *size: int, **options: Any) -> Tensor:
        return lie.SO3.exp(math.pi * torch.randn(*size, 3, **options))


class SE2(_Rigid):
    group = lie.SE2

    def __init__(
        self,
        x_y_theta: Tensor | None = None,
        tensor: Tensor | None = None,
        name: str | None = None,
        dtype: torch.dtype | None = None,
        **checks: bool,
    ) -> None:
        super().__init__(x_y_theta, tensor, name, dtype, **checks)

    @classmethod
    def normalize(cls, tensor: Tensor) -> Tensor:
        return torch.cat([tensor[:, :2], SO2.normalize(tensor[:, 2:])], dim=1)

    @staticmethod
    def vee(matrix: Tensor) -> Tensor:
        return matrix[:, (0, 1, 1), (2, 2, 0)]

    @property
    def translation(self) -> Point2:
        return self.xy()

    @property
    def rotation(self) -> SO2:
        return SO2(tensor=self[:, 2:], disable_checks=True)

    def xy(self, jacobians: Jacobians = None) -> Point2:
        return _evaluate(lambda x: Point2(x[:, :2]), jacobians, self)

    def theta(self, jacobians: Jacobians = None) -> Tensor:
        return _evaluate(lambda x: x.rotation.theta(), jacobians, self)

    def update_from_x_y_theta(self, x_y_theta: Tensor) -> None:
        self.update(self._convert(x_y_theta))

    def update_from_rot_and_trans(self, rotation: SO2, translation: Point2) -> None:
        self.update(torch.cat([translation.tensor, rotation.tensor], dim=1))

    @classmethod
    def _convert(cls, coordinates: Tensor) -> Tensor:
        return lie.SE2.from_xy_angle(cls._rows("x_y_theta", coordinates, 3))

    @classmethod
    def _uniform(cls, *size: int, **options: Any) -> Tensor:
        xy, turn = torch.rand(*size, 3, **options).split(2, dim=-1)
        return torch.cat([xy, lie.SO2.exp(math.tau * (turn - 0.5))], dim=-1)

    @classmethod
    def _normal(cls, *size: int, **options: Any) -> Tensor:
        xy, turn = torch.randn(*size, 3, **options).split(2, dim=-1)
        return torch.cat([xy, lie.SO2.exp(math.pi * turn)], dim=-1)

    def _refuse_shape(self, tensor: Tensor) -> None:
        raise InputError(
            f"{self.name} must have shape [B, 4], got {list(tensor.shape)}. SE2 is stored as "
            "(x, y, cos, sin). A [B, 3] tensor of (x, y, theta) goes in as SE2(x_y_theta=...)."
        )


class SE3(_Rigid):
    group = lie.SE3

    def __init__(
        self,
        x_y_z_quaternion: Tensor | None = None,
        tensor: Tensor | None = None,
        name: str | None = None,
        dtype: torch.dtype | None = None,
        **checks: bool,
    ) -> None:
        super().__init__(x_y_z_quaternion, tensor, name, dtype, **checks)

    @classmethod
    def normalize(cls, tensor: Tensor) -> Tensor:
        return _placed(SO3.normalize(tensor[..., :3]), tensor[..., 3])

    @classmethod
    def x_y_z_unit_quaternion_to_SE3(cls, x_y_z_quaternion: Tensor) -> Self:
        return cls(x_y_z_quaternion)

    @staticmethod
    def vee(matrix: Tensor) -> Tensor:
        return torch.cat([matrix[:, :3, 3], SO3.vee(matrix)], dim=1)

    def translation(self) -> Point3:
        return Point3(self[..., 3])

    def rotation(self) -> SO3:
        return SO3(tensor=self[..., :3], disable_checks=True)

    def to_x_y_z_quaternion(self) -> Tensor:
        return torch.cat([self[..., 3], self.rotation().to_quaternion()], dim=1)

    def update_from_x_y_z_quaternion(self, x_y_z_quaternion: Tensor) -> None:
        self.update(self._convert(x_y_z_quaternion))

    def update_from_rot_and_trans(self, rotation: SO3, translation: Point3) -> None:
        self.update(_placed(rotation.tensor, translation.tensor))

    @classmethod
    def _convert(cls, coordinates: Tensor) -> Tensor:
        rows = cls._rows("x_y_z_quaternion", coordinates, 7)
        return _placed(lie.SO3.from_quaternion(rows[:, 3:]), rows[:, :3])

    @classmethod
    def _uniform(cls, *size: int, **options: Any) -> Tensor:
        return _placed(SO3._uniform(*size, **options), Point3._uniform(*size, **options))

    @classmethod
    def _normal(cls, *size: int, **options: Any) -> Tensor:
        return _placed(SO3._normal(*size, **options), Point3._normal(*size, **options))


def _placed(rotation: Tensor, translation: Tensor) -> Tensor:
    return torch.cat([rotation, translation[..., None]], dim=-1)


def _evaluate(function: Callable[..., Any], jacobians: Jacobians, *operands: Manifold) -> Any:
    """`function(*operands)`. Its Jacobians go into the list, if there is one."""
    if jacobians:
        raise InputError("The list for the Jacobians must be empty.")
    if jacobians is not None:
        jacobians += differentiate(function, *operands)
    return function(*operands)


def _as_function(method: str) -> Callable[..., Any]:
    return lambda variable, *args, **kwargs: getattr(variable, method)(*args, **kwargs)


adjoint, between, compose = map(_as_function, ("adjoint", "between", "compose"))
exp_map, inverse, log_map = map(_as_function, ("exp_map", "inverse", "log_map"))
local, retract = map(_as_function, ("local", "retract"))
rand_vector, rand_point2, rand_point3 = Vector.rand, Point2.rand, Point3.rand
randn_vector, randn_point2, randn_point3 = Vector.randn, Point2.randn, Point3.randn
rand_so2, rand_so3, rand_se2, rand_se3 = SO2.rand, SO3.rand, SE2.rand, SE3.rand
randn_so2, randn_so3, randn_se2, randn_se3 = SO2.randn, SO3.randn, SE2.randn, SE3.randn
