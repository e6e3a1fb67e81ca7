"""pytorch3d.renderer.mesh.rasterize_meshes: fragments of meshes that are projected already."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from ngp.compat.pytorch3d.renderer.fragments import Fragments, pixels_per_unit
from ngp.compat.pytorch3d.structures import Meshes
from ngp.errors import InputError
from ngp.mesh import Fragments as Packed
from ngp.mesh import RasterSettings
from ngp.mesh.renderer.batch import Batch
from ngp.mesh.renderer.projection import Projection
from ngp.mesh.renderer.rasterizer import MAX_LAYERS, rasterize_projection
from ngp.ops.checks import check_integer

__all__ = ["rasterize_meshes"]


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


def rasterize_meshes(
    meshes: Meshes,
    image_size: int | tuple[int, int] = 256,
    blur_radius: float = 0.0,
    faces_per_pixel: int = 8,
    bin_size: int | None = None,
    max_faces_per_bin: int | None = None,
    perspective_correct: bool = False,
    clip_barycentric_coords: bool = False,
    cull_backfaces: bool = False,
    z_clip_value: float | None = None,
    cull_to_frustum: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The members of `Fragments`, for vertices whose x and y are NDC and whose z is depth."""
    given = RasterizationSettings(
        image_size,
        blur_radius,
        faces_per_pixel,
        clip_barycentric_coords=bool(clip_barycentric_coords),
        cull_backfaces=cull_backfaces,
    )
    size, settings = native_settings(given, perspective_correct, z_clip_value)
    found = Fragments.from_packed(rasterize_ndc(meshes, size, settings, perspective_correct))
    return found.pix_to_face, found.zbuf, found.bary_coords, found.dists


def native_settings(
    given: Any, corrects: bool, near: float | None
) -> tuple[tuple[int, int], RasterSettings]:
    """The pictures' width and height, and the rest. Without `near`, faces are cut at the camera."""
    size: Any = (given.image_size,) * 2 if isinstance(given.image_size, Real) else given.image_size
    if len(size) != 2 or not all(isinstance(side, Integral) for side in size):
        raise InputError(f"image_size must be an integer or (height, width), got {size}")
    if not given.blur_radius >= 0:
        raise InputError(f"blur_radius must not be negative, got {given.blur_radius}")
    settings = RasterSettings(
        math.sqrt(given.blur_radius) * pixels_per_unit((1, *size)),
        check_integer("faces_per_pixel", given.faces_per_pixel, 1, MAX_LAYERS),
        given.cull_backfaces,
        float(near) if near is not None and near > 0 else None,
        corrects,
        given.clip_barycentric_coords is not False,
    )
    return (int(size[1]), int(size[0])), settings


def rasterize_ndc(
    meshes: Meshes, size: tuple[int, int], settings: RasterSettings, perspective: bool
) -> Packed:
    batch = Batch(meshes.native())
    xy, depths = batch.per_vertex(lambda mesh: mesh.vertices.double()).split([2, 1], dim=-1)
    pixels = (xy.new_tensor(size) - xy * min(size)) / 2
    points = torch.cat([pixels * depths if perspective else pixels, depths], dim=-1)
    projection = Projection.of(batch, points, size, perspective, settings.near)
    return rasterize_projection(projection, settings)
