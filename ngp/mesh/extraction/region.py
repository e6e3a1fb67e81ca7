"""A box with a voxel grid in it, whose frame meshes are made in."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ngp.geometry import Box, Cameras


@dataclass(frozen=True)
class Region:
    """A box with a voxel grid in it. The voxel grid's frame has cells of side 1 and starts at 0.

    A mesh is made in that frame, so no step depends on the dataset's units or origin.
    """

    box: Box
    resolution: int  # cells along the box's longest edge

    @property
    def cell(self) -> float:
        """A cell's side in the dataset's units."""
        return float(self.box.size.max()) / self.resolution

    @property
    def shape(self) -> list[int]:
        """The voxel grid's points on each axis."""
        return [max(2, math.floor(size / self.cell + 1e-6) + 1) for size in self.box.size.tolist()]

    def to_voxels(self, points: Tensor) -> Tensor:
        return self.box.local(points) / self.cell + self._middle

    def to_dataset(self, points: Tensor) -> Tensor:
        return self.box.center + (points.double() - self._middle) * self.cell @ self.box.axes.T

    def cameras_in_voxels(self, cameras: Cameras) -> Cameras:
        poses = cameras.world_from_camera.clone()
        poses[:, :3, :3] = self.box.axes.T @ poses[:, :3, :3]
        poses[:, :3, 3] = self.to_voxels(cameras.centers)
        return replace(cameras, world_from_camera=poses)

    @property
    def _middle(self) -> Tensor:
        return (torch.tensor(self.shape, dtype=torch.float64) - 1) / 2
