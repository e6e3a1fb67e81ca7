"""A box that picks out a part of a scene."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.arrays import TensorLike, as_float64


@dataclass(frozen=True, init=False, eq=False)
class Box:
    """A box in the dataset's frame and units, which may be turned.

    Attributes:
        center: [3] float64.
        size: [3] float64, the lengths of its edges.
        axes: [3, 3] float64, a rotation whose columns are the directions of those edges. By default
            they are the dataset's axes.
    """

    center: Tensor
    size: Tensor
    axes: Tensor

    def __init__(
        self, center: TensorLike, size: TensorLike, axes: TensorLike | None = None
    ) -> None:
        identity = torch.eye(3, dtype=torch.float64)
        center, size = _checked("center", center, 3), _checked("size", size, 3)
        axes = identity if axes is None else _checked("axes", axes, 3, 3)
        if not (size > 0).all():
            raise InputError(f"A box must have a positive size on each axis, got {size.tolist()}")
        if not (torch.allclose(axes.T @ axes, identity, atol=1e-3) and axes.det() > 0):
            raise InputError(f"A box's axes must be a rotation, got {axes.tolist()}")
        object.__setattr__(self, "center", center)
        object.__setattr__(self, "size", size)
        left, _, right = torch.linalg.svd(axes)
        object.__setattr__(self, "axes", left @ right)

    @classmethod
    def between(cls, low: TensorLike, high: TensorLike) -> "Box":
        """The box along the dataset's axes from the corner `low` [3] to the corner `high` [3]."""
        low, high = _checked("low", low, 3), _checked("high", high, 3)
        return cls((low + high) / 2, high - low)

    def __str__(self) -> str:
        size = " x ".join(f"{x:.4g}" for x in self.size.tolist())
        return f"a box of {size} around ({', '.join(f'{x:.9g}' for x in self.center.tolist())})"

    @property
    def corners(self) -> Tensor:
        """[8, 3] float64."""
        offsets = torch.cartesian_prod(*(self.size[:, None] * self.size.new_tensor([-0.5, 0.5])))
        return self.center + offsets @ self.axes.T

    def local(self, points: Tensor) -> Tensor:
        """`points` [..., 3] as float64 offsets from the centre, along the box's axes."""
        return (points.double() - self.center.to(points.device)) @ self.axes.to(points.device)

    def contains(self, points: Tensor) -> Tensor:
        """[...] bool: which of `points` [..., 3] lie inside or on a side."""
        return (self.local(points).abs() <= self.size.to(points.device) / 2).all(dim=-1)


def _checked(name: str, values: TensorLike, *shape: int) -> Tensor:
    tensor = as_float64(name, values).detach().cpu().clone()
    if tensor.shape != shape or not tensor.isfinite().all():
        raise InputError(f"{name} must be finite and of shape {list(shape)}, got {tensor.tolist()}")
    return tensor
