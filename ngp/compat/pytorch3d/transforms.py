"""pytorch3d.transforms: batches of 4 x 4 matrices that act on rows."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.missing import Partial
from ngp.geometry.arrays import as_float64
from ngp.ops.checks import check_floats

__all__ = ["Rotate", "Scale", "Transform3d", "Translate"]

Device = torch.device | str | None


class Transform3d(Partial):
    def __init__(
        self,
        dtype: torch.dtype = torch.float32,
        device: Device = "cpu",
        matrix: Tensor | None = None,
    ) -> None:
        matrix = torch.eye(4, dtype=dtype, device=device) if matrix is None else matrix
        self._matrix = matrix[None] if matrix.ndim == 2 else matrix
        check_floats("matrix", self._matrix, (None, 4, 4))
        self.dtype, self.device = matrix.dtype, matrix.device

    def __len__(self) -> int:
        return len(self._matrix)

    def __getitem__(self, index: Any) -> "Transform3d":
        return Transform3d(matrix=self._matrix[index])

    def get_matrix(self) -> Tensor:
        return self._matrix

    def compose(self, *others: "Transform3d") -> "Transform3d":
        """This one first, then the others in turn."""
        return Transform3d(matrix=reduce(torch.matmul, [x._matrix for x in (self, *others)]))

    def inverse(self, invert_composed: bool = False) -> "Transform3d":
        return Transform3d(matrix=self._matrix.inverse())

    def to(
        self, device: Device, copy: bool = False, dtype: torch.dtype | None = None
    ) -> "Transform3d":
        return Transform3d(matrix=self._matrix.to(device, dtype, copy=copy))

    def transform_points(self, points: Tensor, eps: float | None = None) -> Tensor:
        moved, w = (pad(points, (0, 1), value=1) @ self._for(points)).split([3, 1], dim=-1)
        return moved / (
            w if eps is None else torch.where(w < 0, w.clamp_max(-eps), w.clamp_min(eps))
        )

    def transform_normals(self, normals: Tensor) -> Tensor:
        return normals @ self._for(normals)[..., :3, :3].inverse().mT

    def translate(self, *args: Any, **kwargs: Any) -> "Transform3d":
        return self.compose(Translate(*args, **kwargs).to(self.device, dtype=self.dtype))

    def rotate(self, *args: Any, **kwargs: Any) -> "Transform3d":
        return self.compose(Rotate(*args, **kwargs).to(self.device, dtype=self.dtype))

    def scale(self, *args: Any, **kwargs: Any) -> "Transform3d":
        return self.compose(Scale(*args, **kwargs).to(self.device, dtype=self.dtype))

    def _for(self, points: Tensor) -> Tensor:
        return (self._matrix[0] if points.ndim == 2 and len(self) == 1 else self._matrix).to(points)


class Translate(Transform3d):
    def __init__(
        self,
        x: Any,
        y: Any = None,
        z: Any = None,
        dtype: torch.dtype = torch.float32,
        device: Device = None,
    ) -> None:
        offsets = pad(_vectors(x, y, z).to(device, dtype)[:, None], (0, 1, 3, 0))
        super().__init__(matrix=torch.eye(4).to(offsets) + offsets)


class Scale(Transform3d):
    def __init__(
        self,
        x: Any,
        y: Any = None,
        z: Any = None,
        dtype: torch.dtype = torch.float32,
        device: Device = None,
    ) -> None:
        super().__init__(
            matrix=pad(_vectors(x, y, z).to(device, dtype), (0, 1), value=1).diag_embed()
        )


class Rotate(Transform3d):
    def __init__(
        self,
        R: Tensor,
        dtype: torch.dtype = torch.float32,
        device: Device = None,
        orthogonal_tol: float = 1e-5,
    ) -> None:
        linear = pad(R.to(device, dtype), (0, 1, 0, 1))
        super().__init__(matrix=linear + linear.new_tensor([0, 0, 0, 1]).diag())


def _vectors(x: Any, y: Any, z: Any) -> Tensor:
    """[N, 3] from such a tensor, from three numbers or columns, or from one for all three."""
    if (first := as_float64("x", x)).ndim == 2:
        return first
    others = (
        first if value is None else as_float64("y and z", value).to(first) for value in (y, z)
    )
    return torch.stack(torch.broadcast_tensors(first, *others), dim=-1).reshape(-1, 3)
