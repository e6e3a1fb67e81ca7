"""The part of a scene that becomes a mesh, and the voxel grid over it."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry import Box, Cameras, from_unit_cube
from ngp.geometry.cameras import facing
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.provenance import is_only_subject
from ngp.volume import OccupancyGrid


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


def subject_box(scene: SceneBase, crop: Box | None, margin: float = 0.0) -> Box:
    """All of an object, or of a scene without end an upright cube around what the cameras look at.

    A `crop` box takes its place. Where that reaches beyond an object, it is drawn in. An object
    gets `margin` all round, for its surface to close in.
    """
    bounds = scene.bounds
    if bounds.contracted and not is_only_subject(scene):
        return crop or Box(bounds.center, [2 * bounds.radius] * 3, _upright_axes(scene))
    low, high = bounds.denormalize(_occupied_box(scene.field.occupancy))
    whole = Box((low + high) / 2, high - low + 2 * margin)
    if crop is None:
        return whole
    corners = crop.local(whole.corners)
    low, high = corners.amin(0).maximum(-crop.size / 2), corners.amax(0).minimum(crop.size / 2)
    if not (low < high).all():
        raise InputError(f"The crop box, {crop}, misses the scene, which is in {whole}.")
    return Box(crop.center + crop.axes @ (low + high) / 2, high - low, crop.axes)


def _occupied_box(grid: OccupancyGrid) -> Tensor:
    """[2, 3] in the normalised frame. A contracted grid does not keep it."""
    if not grid.contracted:
        return grid.box.cpu()
    cells = grid.occupied.nonzero().cpu()
    corners = from_unit_cube(torch.cat([cells, cells + 1]) / grid.resolution, contracted=True)
    return torch.stack(corners.aminmax(dim=0))


def _upright_axes(scene: SceneBase) -> Tensor:
    """A rotation [3, 3] whose columns point across, along and up, as the cameras mostly look."""
    looks = scene.cameras.world_from_camera[:, :3, 2]
    ahead = looks.mean(0) + 1e-3 * looks[0]  # The first camera breaks the tie in a full circle.
    return facing(scene.up[None], ahead[None])[0]
