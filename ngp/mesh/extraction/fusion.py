"""Depth maps fused into one signed distance, after Curless and Levoy 1996. Lengths are in cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry import Box, Cameras
from ngp.geometry.inverse_depth import slopes
from ngp.geometry.pinhole import image_plane, through_lens
from ngp.mesh.extraction.cleaning import manifold
from ngp.mesh.extraction.marching_cubes import BLOCK, cells_of, isosurface, row_major
from ngp.mesh.extraction.region import Region
from ngp.mesh.mesh import Mesh, in_fitting_precision
from ngp.ops.checks import check_floats, check_integer
from ngp.ops.stereo.depth_fusion import depth_fusion
from ngp.ops.stereo.pinhole import pinhole_rows

BAND = 3.0  # A wider one bridges larger errors of depth, and fattens thin parts.

_BAND_PIXELS = 2.0  # for views whose pixels are longer than cells


def fuse_depths(cameras: Cameras, depths: Tensor, box: Box, *, resolution: int = 256) -> Mesh:
    """The surface within `box` that depth maps show, by a truncated signed distance.

    It is manifold, faces the cameras, and is open where none of them looked. It is in their frame,
    on the device of `depths`, and has no gradients.

    Args:
        cameras: N of one size, with any lens.
        depths: [N, H, W] along the viewing axes, as from `Scene.render(output="depth")[..., 0]`. A
            depth of 0 or NaN tells nothing. An infinite one tells that its ray is empty.
        resolution: Voxels along the longest edge of `box`, up to 2048.
    """
    if not isinstance(cameras, Cameras) or not isinstance(box, Box):
        kinds = f"{type(cameras).__name__} and {type(box).__name__}"
        raise TypeError(f"cameras and box must be ngp.Cameras and an ngp.Box, got {kinds}")
    if len(cameras.sizes.unique(dim=0)) != 1 or cameras.orthographic.any():
        raise InputError(f"fuse_depths takes perspective cameras of one size, got {cameras}")
    check_floats("depths", depths, (len(cameras), *cameras.sizes[0].flip(0).tolist()))
    region = Region(box, check_integer("resolution", resolution, 2, 2048))
    with torch.no_grad():
        views = Cameras(
            *(x.cpu() for x in (cameras.world_from_camera, cameras.intrinsics, cameras.sizes))
        )
        if cameras.bend_lines:
            depths = torch.stack([*map(_undistorted, cameras, depths)])
        weights = (depths > 0).float()
        inverse = (region.cell / depths).where(depths > 0, 0).float()
        maps = DepthMaps.of(region.cameras_in_voxels(views), inverse, weights)

        def distances(points: Tensor) -> Tensor:
            votes = maps.votes(points)
            return (votes.distances / votes.weights).where(votes.support > 0, torch.nan)

        mesh = manifold(
            isosurface(distances, surface_blocks([maps], region.shape, 1), region.shape)
        )
        mesh = in_fitting_precision(mesh.replace(vertices=region.to_dataset(mesh.vertices)))
    return mesh.to(depths.device)


class Votes(NamedTuple):
    """Sums [P] over the views.

    Attributes:
        distances: Weighted, and each from -`BAND` inside to `BAND` outside.
        support: Of the maps' own weights, where they have a surface nearby.
    """

    distances: Tensor
    weights: Tensor
    support: Tensor


@dataclass(frozen=True)
class DepthMaps:
    """V pinholes of one size, and `planes` [V, H, W, 4] as in native/include/depth_fusion.h."""

    cameras: Cameras
    planes: Tensor

    @classmethod
    def of(
        cls, cameras: Cameras, inverse: Tensor, weights: Tensor, tilts: Tensor | None = None
    ) -> "DepthMaps":
        """From maps [V, H, W] of inverse depth, and their slopes [V, H, W, 2] if known."""
        planes = weights.new_empty(*weights.shape, 4)
        for k, (plane, intrinsics) in enumerate(zip(planes, cameras.intrinsics, strict=True)):
            across, down = slopes(inverse[k]) if tilts is None else tilts[k].unbind(2)
            across, down = across * float(intrinsics[0]), down * float(intrinsics[1])
            x, y = (part.to(plane) for part in image_plane(cameras[k]))
            torch.stack(
                [across, down, inverse[k] - across * x - down * y, weights[k]], 2, out=plane
            )
        return cls(cameras, planes)

    def votes(self, points: Tensor) -> Votes:
        """On `points` [P, 3], which like the result are on the CPU."""
        found = depth_fusion(points.to(self.planes), self._views, self.planes, BAND, _BAND_PIXELS)
        return Votes(*found.cpu().unbind(1))

    def surface_points(self, n_across: int = 1) -> Iterator[Tensor]:
        """For each view [P, 3] on the CPU: `n_across` squared in each pixel that has a surface."""
        width, height = (self.cameras.sizes[0] * n_across).tolist()
        for camera, planes in zip(self.cameras.resized(width, height), self.planes, strict=True):
            planes = planes.cpu().repeat_interleave(n_across, 0).repeat_interleave(n_across, 1)
            x, y = torch.broadcast_tensors(*image_plane(camera))
            inverse = planes[..., 0] * x + planes[..., 1] * y + planes[..., 2]
            hit = (inverse > 0) & (planes[..., 3] > 0)
            right, down, forward, eye = camera.world_from_camera[0, :3].float().T
            yield eye + (x[hit, None] * right + y[hit, None] * down + forward) / inverse[hit, None]

    def resampled(self, index: int, camera: Cameras) -> tuple[Tensor, Tensor]:
        """One map's inverse depths and weights [H, W] on the CPU, for a pinhole in its place."""
        (fx, fy, cx, cy), (x, y) = self.cameras.intrinsics[index].tolist(), image_plane(camera)
        planes = self.planes[index].cpu()
        rows = (fy * y[:, 0] + cy).long().clamp(0, planes.shape[0] - 1)
        columns = (fx * x[0] + cx).long().clamp(0, planes.shape[1] - 1)
        across, down, ahead, weights = planes[rows][:, columns].unbind(2)
        return across * x + down * y + ahead, weights

    def between(self, old: Region, new: Region) -> "DepthMaps":
        """The same in another voxel grid's frame. The two share their box."""
        poses = self.cameras.world_from_camera.clone()
        poses[:, :3, 3] = new.to_voxels(old.to_dataset(self.cameras.centers))
        factors = self.planes.new_tensor([*[new.cell / old.cell] * 3, 1])
        return DepthMaps(replace(self.cameras, world_from_camera=poses), self.planes * factors)

    @cached_property
    def _views(self) -> Tensor:
        return pinhole_rows(self.cameras.world_from_camera, self.cameras.intrinsics).to(self.planes)


def surface_blocks(all_maps: Sequence[DepthMaps], shape: Sequence[int], n_views: int) -> Tensor:
    """[B, 3], the blocks of a voxel grid in which `n_views` of the same views see a surface."""
    size, found = torch.tensor(shape), []
    counts = (size + BLOCK - 1) // BLOCK
    for parts in zip(*(x.surface_points(_n_across(x, size)) for x in all_maps), strict=True):
        points = torch.cat(parts)
        points = points[((points >= 0) & (points < size)).all(1)]
        found.append(row_major((points / BLOCK).long(), counts).unique_consecutive().unique())
    keys, n_seeing = torch.cat(found).unique(return_counts=True)
    return cells_of(keys[n_seeing >= n_views], counts)


def _n_across(maps: DepthMaps, size: Tensor) -> int:
    """How many points across a pixel leave no block between them."""
    pixels = (maps.cameras.centers - size / 2).norm(dim=1) / maps.cameras.intrinsics[:, 0]
    return int((pixels.median() / BLOCK).round().clamp(1, 8))


def _undistorted(camera: Cameras, depth: Tensor) -> Tensor:
    pixels = through_lens(camera, camera).floor()
    inside = ((pixels >= 0) & (pixels < camera.sizes)).all(dim=2, keepdim=True)
    columns, rows = pixels.where(inside, 0).long().to(depth.device).unbind(2)
    return depth[rows, columns].where(inside[..., 0].to(depth.device), 0)
