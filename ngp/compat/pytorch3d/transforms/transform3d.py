"""pytorch3d.transforms.transform3d: batches of 4 x 4 matrices that act on rows."""

import os
import warnings
from copy import copy as shallow_copy
from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.missing import Partial
from ngp.compat.pytorch3d.common import Device, broadcast_rows, chosen_rows, get_device
from ngp.compat.pytorch3d.transforms.so3 import se3_log_map
from ngp.errors import InputError, NgpWarning
from ngp.geometry.arrays import as_float64
from ngp.geometry.rotations import about_axis
from ngp.ops.checks import check_choice, check_floats

__all__ = ["Rotate", "RotateAxisAngle", "Scale", "Transform3d", "Translate"]


class Transform3d(Partial):
    """A matrix, followed by other transforms. They are multiplied each time that it is used."""

    def __init__(
        self,
        dtype: torch.dtype = torch.float32,
        device: Device | None = "cpu",
        matrix: Tensor | None = None,
    ) -> None:
        matrix = torch.eye(4, dtype=dtype, device=device) if matrix is None else matrix
        self._matrix = matrix[None] if matrix.ndim == 2 else matrix
        check_floats("matrix", self._matrix, (None, 4, 4))
        self._transforms: list[Transform3d] = []
        self.dtype, self.device = matrix.dtype, matrix.device

    def __len__(self) -> int:
        return len(self.get_matrix())

    def __getitem__(self, index: Any) -> Self:
        matrix = self.get_matrix()
        return self._holding(matrix[chosen_rows(index, len(matrix))], [])

    def get_matrix(self) -> Tensor:
        return reduce(_product, (x.get_matrix() for x in self._transforms), self._matrix.clone())

    def get_se3_log(self, eps: float = 1e-4, cos_bound: float = 1e-4) -> Tensor:
        return se3_log_map(self.get_matrix())

    def compose(self, *others: "Transform3d") -> "Transform3d":
        """This one first, then the others in turn."""
        for other in others:
            if not isinstance(other, Transform3d):
                raise InputError(f"only a Transform3d can be composed, got {type(other).__name__}")
        composed = Transform3d(matrix=self._matrix.clone())
        composed._transforms = [*self._transforms, *others]
        return composed

    def stack(self, *others: "Transform3d") -> "Transform3d":
        return Transform3d(matrix=torch.cat([x.get_matrix() for x in (self, *others)]))

    def inverse(self, invert_composed: bool = False) -> "Transform3d":
        if invert_composed:
            return Transform3d(matrix=self.get_matrix().inverse())
        own = Transform3d(matrix=self._get_matrix_inverse())
        first, *others = [*(x.inverse() for x in reversed(self._transforms)), own]
        return first.compose(*others)

    def transform_points(self, points: Tensor, eps: float | None = None) -> Tensor:
        """`eps` is the least size of the homogeneous coordinate."""
        matrix = self._matrix_for("points", points)
        moved, w = _product(pad(points, (0, 1), value=1), matrix).split([3, 1], dim=-1)
        if eps is not None:
            w = torch.where(w < 0, w.clamp_max(-eps), w.clamp_min(eps))
        return moved / w

    def transform_normals(self, normals: Tensor) -> Tensor:
        return _product(normals, self._matrix_for("normals", normals)[..., :3, :3].inverse().mT)

    def translate(self, *args: Any, **kwargs: Any) -> "Transform3d":
        return self._then(Translate, args, kwargs)

    def rotate(self, *args: Any, **kwargs: Any) -> "Transform3d":
        return self._then(Rotate, args, kwargs)

    def rotate_axis_angle(self, *args: Any, **kwargs: Any) -> "Transform3d":
        return self._then(RotateAxisAngle, args, kwargs)

    def scale(self, *args: Any, **kwargs: Any) -> "Transform3d":
        return self._then(Scale, args, kwargs)

    def clone(self) -> Self:
        return self._holding(self._matrix.clone(), [x.clone() for x in self._transforms])

    def to(self, device: Device, copy: bool = False, dtype: torch.dtype | None = None) -> Self:
        matrix = self._matrix.to(device, dtype, copy=copy)
        if matrix is self._matrix:
            return self
        return self._holding(matrix, [x.to(device, copy, dtype) for x in self._transforms])

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("cuda")

    def _get_matrix_inverse(self) -> Tensor:
        return self._matrix.inverse()

    def _holding(self, matrix: Tensor, transforms: list["Transform3d"]) -> Self:
        other = shallow_copy(self)
        other._matrix, other._transforms = matrix, transforms
        other.dtype, other.device = matrix.dtype, matrix.device
        return other

    def _then(self, kind: type, args: Any, kwargs: dict[str, Any]) -> "Transform3d":
        return self.compose(kind(*args, **{"dtype": self.dtype, "device": self.device} | kwargs))

    def _matrix_for(self, name: str, rows: Tensor) -> Tensor:
        if rows.ndim not in (2, 3) or rows.shape[-1] != 3:
            raise InputError(f"{name} must have shape [P, 3] or [N, P, 3], got {list(rows.shape)}")
        matrix = self.get_matrix()
        return matrix[0] if rows.ndim == 2 and len(matrix) == 1 else matrix


class Translate(Transform3d):
    def __init__(
        self,
        x: Any,
        y: Any = None,
        z: Any = None,
        dtype: torch.dtype = torch.float32,
        device: Device | None = None,
    ) -> None:
        offsets = pad(_vectors(x, y, z).to(get_device(x, device), dtype)[:, None], (0, 1, 3, 0))
        super().__init__(matrix=torch.eye(4).to(offsets) + offsets)


class Scale(Transform3d):
    def __init__(
        self,
        x: Any,
        y: Any = None,
        z: Any = None,
        dtype: torch.dtype = torch.float32,
        device: Device | None = None,
    ) -> None:
        if y is None and z is None and as_float64("x", x).ndim < 2:
            y = z = x
        factors = _vectors(x, y, z).to(get_device(x, device), dtype)
        super().__init__(matrix=pad(factors, (0, 1), value=1).diag_embed())


class Rotate(Transform3d):
    def __init__(
        self,
        R: Tensor,
        dtype: torch.dtype = torch.float32,
        device: Device | None = None,
        orthogonal_tol: float = 1e-5,
    ) -> None:
        R = (R[None] if R.ndim == 2 else R).to(get_device(R, device), dtype)
        check_floats("R", R, (None, 3, 3))
        if os.environ.get("PYTORCH3D_CHECK_ROTATION_MATRICES") == "1":
            error = (R @ R.mT - torch.eye(3).to(R)).abs()
            if (error > orthogonal_tol).any() or (R.det() < 0).any():
                warnings.warn("R is not a rotation.", NgpWarning, stacklevel=2)
        super().__init__(matrix=pad(R, (0, 1, 0, 1)) + R.new_tensor([0, 0, 0, 1]).diag())

    def _get_matrix_inverse(self) -> Tensor:
        return self._matrix.mT.contiguous()


class RotateAxisAngle(Rotate):
    def __init__(
        self,
        angle: Any,
        axis: str = "X",
        degrees: bool = True,
        dtype: torch.dtype = torch.float32,
        device: Device | None = None,
    ) -> None:
        check_choice("axis", axis.upper(), ("X", "Y", "Z"))
        (angles,) = broadcast_rows(angle=angle)
        if angles.ndim > 1:
            raise InputError(f"angle must be a number or have shape [N], got {list(angles.shape)}")
        turns = about_axis("XYZ".index(axis.upper()), angles.deg2rad() if degrees else angles)
        super().__init__(turns.mT, dtype, get_device(angle, device))


def _vectors(x: Any, y: Any, z: Any) -> Tensor:
    """[N, 3] from such a tensor, or from three numbers or columns."""
    if y is None and z is None:
        check_floats("x", rows := as_float64("x", x), (None, 3))
        return rows
    columns = broadcast_rows(x=x, y=y, z=z)
    if any(column.ndim > 1 for column in columns):
        raise InputError("give one tensor [N, 3], or x, y and z as numbers or tensors [N]")
    return torch.stack(columns, dim=1)


def _product(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim == b.ndim == 3 and len({len(a), len(b)} - {1}) > 1:
        raise InputError(f"batch sizes must be equal, or one must be 1, got {len(a)} and {len(b)}")
    a = a if a.is_floating_point() else a.to(b.dtype)
    return a @ b.to(a)
