"""pytorch3d.renderer.mesh.rasterizer."""

import math
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import torch
from torch import Tensor

from ngp.compat.pytorch3d.renderer.cameras import CamerasBase
from ngp.compat.pytorch3d.renderer.fragments import Fragments, pixels_per_unit
from ngp.compat.pytorch3d.structures import Meshes
from ngp.errors import InputError
from ngp.mesh import RasterSettings
from ngp.mesh.batch import Batch
from ngp.mesh.clipping import cut_point
from ngp.mesh.projection import Viewpoints
from ngp.mesh.rasterizer import MAX_LAYERS, rasterize_batch
from ngp.ops.checks import check_integer

__all__ = ["Fragments", "MeshRasterizer", "RasterizationSettings"]


@dataclass
class RasterizationSettings:
    """The bins' sizes and `cull_to_frustum` only tune the original, and have no effect here."""

    image_size: int | tuple[int, int] = 256
    blur_radius: float = 0.0
    faces_per_pixel: int = 1
    bin_size: int | None = None
    max_faces_opengl: int = 10_000_000
    max_faces_per_bin: int | None = None
    perspective_correct: bool | None = None
    clip_barycentric_coords: bool | None = None
    cull_backfaces: bool = False
    z_clip_value: float | None = None
    cull_to_frustum: bool = False


class MeshRasterizer(torch.nn.Module):
    def __init__(
        self,
        cameras: CamerasBase | None = None,
        raster_settings: RasterizationSettings | None = None,
    ) -> None:
        super().__init__()
        self.cameras, self.raster_settings = cameras, raster_settings or RasterizationSettings()

    def to(self, device: torch.device | str) -> Self:  # type: ignore[override]
        if self.cameras is not None:
            self.cameras.to(device)
        return self

    def forward(self, meshes_world: Meshes, **kwargs: Any) -> Fragments:
        cameras, given = (
            kwargs.get("cameras", self.cameras),
            kwargs.get("raster_settings", self.raster_settings),
        )
        if cameras is None:
            raise InputError("Cameras must be given, to MeshRasterizer or to its forward pass.")
        size: Any = (
            (given.image_size,) * 2 if isinstance(given.image_size, Real) else given.image_size
        )
        if len(size) != 2 or not all(isinstance(side, Integral) for side in size):
            raise InputError(f"image_size must be an integer or (height, width), got {size}")
        if not given.blur_radius >= 0:
            raise InputError(f"blur_radius must not be negative, got {given.blur_radius}")
        corrects = (
            cameras.is_perspective()
            if given.perspective_correct is None
            else given.perspective_correct
        )
        near = given.z_clip_value
        if near is None and corrects and cameras.get_znear() is not None:
            near = float(cameras.read("znear", {}).detach().min()) / 2
        settings = RasterSettings(
            math.sqrt(given.blur_radius) * pixels_per_unit((1, *size)),
            check_integer("faces_per_pixel", given.faces_per_pixel, 1, MAX_LAYERS),
            given.cull_backfaces,
            max(float(near or 0), 0.0),
            corrects,
            given.clip_barycentric_coords is not False,
        )
        viewpoints = cameras.viewpoints(int(size[1]), int(size[0]), kwargs)
        batch = Batch(meshes_world.native(), len(viewpoints.eyes))
        hits = rasterize_batch(
            batch, viewpoints, settings, partial(_cut_as_the_original, viewpoints)
        )
        return Fragments.from_packed(hits, cameras, viewpoints.eyes)


def _cut_as_the_original(
    viewpoints: Viewpoints, front: Tensor, behind: Tensor, near: float
) -> tuple[Tensor, Tensor]:
    """The exact cuts, with PyTorch3D's gradient, which is not their derivative.

    It holds a face's second cut at a fixed place along its side, and projects that point as if its
    depth did not move.
    """
    exact, along = cut_point(front, behind, near)
    along = torch.cat([along[:, :1], along[:, 1:].detach()], dim=1)
    xy, depth = front.lerp(behind, along).split([2, 1], dim=-1)
    if viewpoints.perspective:
        center = xy.new_tensor([viewpoints.width, viewpoints.height]) / 2
        xy = ((xy - center * depth) / near + center) * depth
    moving = torch.cat([xy, depth], dim=-1)
    return exact.detach() + (moving - moving.detach()), along
