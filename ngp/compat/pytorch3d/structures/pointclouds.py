"""pytorch3d.structures.pointclouds: a container, which nothing here renders."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import torch
from torch import Tensor

from ngp.compat.pytorch3d.structures.batch import PointBatch, accessors
from ngp.compat.pytorch3d.structures.layouts import first_rows, padded_rows
from ngp.compat.pytorch3d.structures.ragged import Ragged, Tensors
from ngp.errors import InputError

__all__ = ["Pointclouds", "join_pointclouds_as_batch", "join_pointclouds_as_scene"]

_ROWS = {"points": (3,), "normals": (3,), "features": (None,)}


class Pointclouds(PointBatch):
    points_list, points_padded, points_packed = accessors("points")
    normals_list, normals_padded, normals_packed = accessors("normals")
    features_list, features_padded, features_packed = accessors("features")

    def __init__(
        self, points: Tensors, normals: Tensors | None = None, features: Tensors | None = None
    ) -> None:
        self._hold(Ragged("points", points, (3,)))
        self._hold(
            self._first(), self._beside("normals", normals), self._beside("features", features)
        )

    @property
    def _P(self) -> int:
        return self._first().width()

    def num_points_per_cloud(self) -> Tensor:
        return self._counts("points")

    def cloud_to_packed_first_idx(self) -> Tensor:
        return first_rows(self.num_points_per_cloud())

    def packed_to_cloud_idx(self) -> Tensor:
        return torch.repeat_interleave(self.num_points_per_cloud())

    def padded_to_packed_idx(self) -> Tensor:
        return padded_rows(self.num_points_per_cloud())

    def get_cloud(self, index: int) -> tuple[Any, ...]:
        """Its points, normals and features."""
        self._check_item(index)
        lists = self.points_list(), self.normals_list(), self.features_list()
        return tuple(None if items is None else items[index] for items in lists)

    def offset_(self, offsets_packed: Tensor) -> Self:
        self._offset(offsets_packed)
        return self

    def scale_(self, scale: float | Tensor) -> Self:
        self._scale(scale)
        return self

    def offset(self, offsets_packed: Tensor) -> Self:
        return self.clone().offset_(offsets_packed)

    def scale(self, scale: float | Tensor) -> Self:
        return self.clone().scale_(scale)

    def update_padded(
        self,
        new_points_padded: Tensor,
        new_normals_padded: Tensor | None = None,
        new_features_padded: Tensor | None = None,
    ) -> Self:
        other = self._map(Ragged.shared)
        given = new_points_padded, new_normals_padded, new_features_padded
        for name, new in zip(_ROWS, given, strict=True):
            if new is not None:
                self._check_padded(f"new_{name}_padded", new)
                other._assign(name, "padded", new)
        return other

    def subsample(self, max_points: int | Sequence[int]) -> Self:
        """At most so many points of each cloud, chosen at random."""
        sizes: list[int] = self._first().sizes()
        limits: Any = [max_points] * len(self) if isinstance(max_points, Integral) else max_points
        if len(limits) != len(self):
            raise InputError(f"max_points must be one number or {len(self)}, got {len(limits)}")
        if all(size <= limit for size, limit in zip(sizes, limits, strict=True)):
            return self
        rows = [
            torch.randperm(size)[:limit] if size > limit else torch.arange(size)
            for size, limit in zip(sizes, limits, strict=True)
        ]
        return self._map(
            lambda member: member.holding([x[k] for x, k in zip(member.items(), rows, strict=True)])
        )

    def inside_box(self, box: Tensor) -> Tensor:
        """For each packed point, whether it is in `box` [2, 3] or [N, 2, 3]: lowest, highest."""
        if box.shape not in ((2, 3), (1, 2, 3), (len(self), 2, 3)):
            raise InputError(
                f"box must have shape [2, 3] or [{len(self)}, 2, 3], got {list(box.shape)}"
            )
        if (box[..., 0, :] > box[..., 1, :]).any():
            raise InputError("a box's lowest corner must come first")
        low, high = box.expand(len(self), 2, 3)[self.packed_to_cloud_idx()].unbind(1)
        return ((low <= self.points_packed()) & (self.points_packed() <= high)).all(1)

    def _beside(self, name: str, given: Any) -> Ragged | None:
        """A member with a row for each point."""
        if isinstance(given, list):
            if all(x is None for x in given):
                return None
            given = [torch.zeros(0, device=self.device) if x is None else x for x in given]
        if given is None:
            return None
        member, points = Ragged(name, given, _ROWS[name]), self._first()
        if (len(member), member.width()) == (len(points), points.width()):
            member.trim(points.sizes())
        if member.sizes() != points.sizes():
            raise InputError(
                f"{name} must have a row for each of {points.sizes()} points, got {member.sizes()}"
            )
        if len({x.shape[1] for x in member.items() if len(x)}) > 1:
            raise InputError(f"{name} must have the same number of channels in every cloud")
        return member

    def _assign(self, name: str, layout: Any, value: Any) -> None:
        if name in _ROWS and name not in self._members:
            self._members[name] = Ragged(name, self._first().items(), _ROWS[name])
        super()._assign(name, layout, value)


def join_pointclouds_as_batch(pointclouds: Sequence[Pointclouds]) -> Pointclouds:
    if isinstance(pointclouds, Pointclouds) or not all(
        isinstance(x, Pointclouds) for x in pointclouds
    ):
        raise InputError("pointclouds must be a list of Pointclouds")
    joined: dict[str, Any] = {}
    for name in _ROWS:
        lists = [getattr(x, f"{name}_list")() for x in pointclouds if len(x)]
        if len({items is None for items in lists}) > 1:
            raise InputError(f"either all of the clouds or none must have {name}")
        joined[name] = [x for items in lists for x in items or ()]
    return Pointclouds(**joined)


def join_pointclouds_as_scene(pointclouds: Pointclouds | Sequence[Pointclouds]) -> Pointclouds:
    if not isinstance(pointclouds, Pointclouds):
        pointclouds = join_pointclouds_as_batch(pointclouds)
    rows: Any = (getattr(pointclouds, f"{name}_packed")() for name in _ROWS)
    return Pointclouds(*(None if x is None else x[None] for x in rows))  # type: ignore[arg-type]
