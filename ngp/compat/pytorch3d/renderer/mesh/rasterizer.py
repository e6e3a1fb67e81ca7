"""pytorch3d.renderer.mesh.rasterizer."""

import math
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor

from ngp.compat.pytorch3d.common import Device, batch_size, is_stock
from ngp.compat.pytorch3d.renderer.cameras import try_get_projection_transform
from ngp.compat.pytorch3d.renderer.fragments import Fragments
from ngp.compat.pytorch3d.renderer.mesh.rasterize_meshes import (
    RasterizationSettings,
    native_settings,
    rasterize_ndc,
)
from ngp.compat.pytorch3d.structures import Meshes
from ngp.errors import InputError
from ngp.geometry.arrays import as_float64
from ngp.mesh.renderer.batch import Batch
from ngp.mesh.renderer.projection import Projection
from ngp.mesh.renderer.rasterizer import rasterize_projection

__all__ = ["Fragments", "MeshRasterizer", "RasterizationSettings"]


class MeshRasterizer(torch.nn.Module):
    def __init__(
        self, cameras: Any = None, raster_settings: RasterizationSettings | None = None
    ) -> None:
        super().__init__()
        self.cameras, self.raster_settings = cameras, raster_settings or RasterizationSettings()

    def to(self, device: Device) -> Self:  # type: ignore[override]
        if self.cameras is not None:
            self.cameras = self.cameras.to(device)
        return self

    def transform(self, meshes_world: Meshes, **kwargs: Any) -> Meshes:
        """The meshes with x and y in NDC, and with their depth as z."""
        cameras, eps = cameras_of(self, kwargs), kwargs.get("eps")
        verts = meshes_world.verts_padded()
        seen = cameras.get_world_to_view_transform(**kwargs).transform_points(verts, eps=eps)
        if (projection := try_get_projection_transform(cameras, kwargs)) is None:
            projected = cameras.transform_points(verts, eps=eps, **pose_of(kwargs))
        else:
            projected = projection.transform_points(seen, eps=eps)
        ndc = cameras.get_ndc_camera_transform(**kwargs).transform_points(projected)
        moved = torch.cat([ndc[..., :2], seen[..., 2:].expand(len(ndc), -1, -1)], dim=-1)
        return for_each_image(meshes_world, len(moved)).update_padded(moved)

    def forward(self, meshes_world: Meshes, **kwargs: Any) -> Fragments:
        cameras = cameras_of(self, kwargs)
        given = kwargs.get("raster_settings", self.raster_settings)
        perspective, near = cameras.is_perspective(), given.z_clip_value
        corrects = perspective if given.perspective_correct is None else given.perspective_correct
        if near is None and corrects and (znear := cameras.get_znear()) is not None:
            near = float(as_float64("znear", znear).detach().min()) / 2
        size, settings = native_settings(given, corrects, near)

        lens = try_get_projection_transform(cameras, kwargs)
        if lens is None or not is_stock(self, "transform"):
            hits = rasterize_ndc(
                self.transform(meshes_world, **kwargs), size, settings, perspective
            )
        else:
            if not (is_stock(cameras, "get_ndc_camera_transform") and cameras.in_ndc()):
                lens = lens.compose(cameras.get_ndc_camera_transform(**kwargs))
            view, to_ndc = (
                cameras.get_world_to_view_transform(**kwargs).get_matrix(),
                lens.get_matrix(),
            )
            n = batch_size({"R and T": view, "the projection": to_ndc})
            batch = Batch(meshes_world.native(), n)
            points = _on_pictures(batch, view, to_ndc, size, perspective)
            projection = Projection.of(batch, points, size, perspective, settings.near)
            hits = rasterize_projection(projection, settings)
        return Fragments.from_packed(hits, cameras, pose_of(kwargs))


def cameras_of(module: torch.nn.Module, kwargs: Mapping[str, Any]) -> Any:
    if (cameras := kwargs.get("cameras", module.cameras)) is None:
        name = type(module).__name__
        raise InputError(f"Cameras must be specified, to {name} or to its forward pass.")
    return cameras


def pose_of(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: kwargs[name] for name in ("R", "T") if kwargs.get(name) is not None}


def for_each_image(meshes: Meshes, n_images: int) -> Meshes:
    return meshes.extend(n_images) if len(meshes) == 1 < n_images else meshes


def _on_pictures(
    batch: Batch, view: Tensor, lens: Tensor, size: tuple[int, int], perspective: bool
) -> Tensor:
    """`Projection`'s points, by the matrices from the world to the view, and from there to NDC."""
    vertices = batch.per_vertex(lambda mesh: mesh.vertices.double())
    view, lens = view.to(vertices), lens.to(vertices).expand(len(batch), 4, 4)
    xy, _, w = lens.split([2, 1, 1], dim=-1)
    # Most cameras divide by the depth, or by 1, as `Projection` does itself.
    usual = [0, 0, 1, 0] if perspective else [0, 0, 0, 1]
    is_usual = not lens.requires_grad and w.flatten().tolist() == usual * len(w)
    pixels, depth = (w * w.new_tensor(size) - xy * min(size)) / 2, torch.zeros_like(w)
    depth[:, 2] = 1
    matrices = view @ torch.cat([pixels, depth] if is_usual else [pixels, depth, w], dim=-1)
    if not math.isfinite(matrices.detach().sum()):
        raise InputError("a camera's R, T and projection must be finite")
    points = torch.baddbmm(matrices[:, 3:], vertices, matrices[:, :3])
    if is_usual:
        return points
    xy, depths, w = points.split([2, 1, 1], dim=-1)
    ratios = (depths if perspective else 1) / torch.where(w == 0, 1, w)
    # In the camera's own plane, both are 0.
    slopes = lens[:, 2:3, 3:]
    ratios = torch.where(w == 0, 1 / torch.where(slopes == 0, 1, slopes), ratios)
    return torch.cat([xy * ratios, depths], dim=-1)
