"""From the world to the pictures."""

from typing import NamedTuple

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.mesh.renderer.batch import Batch

MAX_SIDE = 16_384
# Nothing that matters is nearer, and pixel coordinates on that plane are within float32's reach.
_NEAR_OVER_MEDIAN = 1e-6


class Viewpoints(NamedTuple):
    """Cameras as the rasterizer needs them.

    Attributes:
        eyes: [1 or N, 3], float64 like the other tensors.
        axes: [1 or N, 3, 3]. A point is at (point - eye) @ axes in OpenCV's camera axes.
        intrinsics: [1 or N, 4] (fx, fy, cx, cy).
        lenses: The cameras, if they bend straight lines.
    """

    eyes: Tensor
    axes: Tensor
    intrinsics: Tensor
    width: int
    height: int
    perspective: bool
    lenses: Cameras | None = None

    @classmethod
    def of(cls, cameras: Cameras) -> "Viewpoints":
        if not isinstance(cameras, Cameras):
            raise TypeError(f"cameras must be ngp.Cameras, got {type(cameras).__name__}")
        kinds = torch.cat([cameras.sizes, cameras.orthographic[:, None]], dim=1)
        if not len(cameras) or (kinds != kinds[0]).any():
            raise InputError(
                f"cameras must be one or more that share one size and projection, got {cameras}"
            )
        width, height, orthographic = kinds[0].tolist()
        axes, lenses = cameras.world_from_camera[:, :3, :3], cameras if cameras.bend_lines else None
        return cls(
            cameras.centers, axes, cameras.intrinsics, width, height, not orthographic, lenses
        )


class Projection(NamedTuple):
    """A batch's vertices on its pictures, before clipping.

    Attributes:
        points: [N * n_slots, 3] (column * w, row * w, depth), where w is the depth for a
            perspective camera and 1 for an orthographic one. Straight lines are straight in these.
        size: The pictures' width and height.
        near: The depth at which faces are cut.
        cuts: Whether any vertex is nearer.
    """

    batch: Batch
    points: Tensor
    size: tuple[int, int]
    perspective: bool
    near: float
    cuts: bool

    @classmethod
    def of(
        cls,
        batch: Batch,
        points: Tensor,
        size: tuple[int, int],
        perspective: bool,
        near: float | None,
    ) -> "Projection":
        """From `points` [N, n_slots, 3]. `near` is as `RasterSettings` takes it."""
        width, height = size
        if not 1 <= min(width, height) <= max(width, height) <= MAX_SIDE:
            raise InputError(
                f"a picture's sides must be 1 to {MAX_SIDE:,} pixels, got {width}x{height}"
            )
        if len(batch) * width * height >= 2**31:
            raise InputError("a batch may have 2^31 - 1 pixels. Render fewer images at once.")
        points = points.to(batch.like).flatten(0, 1)
        plane = _near_plane(points.detach()[:, 2], batch.corners, near)
        return cls(batch, points, size, perspective, *plane)

    def homogeneous(self) -> Tensor:
        """(column * w, row * w, w), without gradients."""
        points = self.points.detach()
        return points if self.perspective else torch.cat([points[:, :2], 1 + 0 * points[:, 2:]], 1)

    def on_screen(self, points: Tensor) -> Tensor:
        """(column, row, depth) of points like `points`. Those behind the camera stay behind it."""
        if not self.perspective:
            return points
        x, y, depth = points.unbind(-1)
        ahead = depth > 1e-15
        w = torch.where(ahead, depth, 1)
        return torch.stack([x / w, y / w, depth * ahead], dim=-1)


def project(batch: Batch, viewpoints: Viewpoints, near: float | None) -> Projection:
    eyes, axes, intrinsics, width, height, perspective, lenses = viewpoints
    focal, center = intrinsics[:, None, :2], intrinsics[:, None, 2:]
    across = axes[..., :2] * focal + axes[..., 2:] * center * perspective
    matrices = torch.cat([across, axes[..., 2:].expand(len(across), -1, -1)], dim=-1)
    shifts = -eyes[:, None] @ matrices
    if not perspective:
        shifts = shifts + torch.nn.functional.pad(center, (0, 1))
    # In float64, which serves far-off scenes, and which no setting lets torch round to 10 bits.
    vertices = batch.per_vertex(lambda mesh: mesh.vertices.double())
    matrices = matrices.to(vertices).expand(len(batch), 3, 3)
    points = torch.baddbmm(shifts.to(vertices), vertices, matrices).to(batch.like)
    projection = Projection.of(batch, points, (width, height), perspective, near)
    if lenses is None:
        return projection
    each, depths = lenses[[0] * len(batch)] if len(lenses) == 1 else lenses, points[..., 2:]
    pixels = each.project(vertices)[0].clamp(-1e12, 1e12).to(points)
    bent = torch.cat([pixels * depths if perspective else pixels, depths], dim=-1)
    points = torch.where(depths > projection.near, bent, points)
    return projection._replace(points=points.flatten(0, 1))


def _near_plane(depths: Tensor, corners: Tensor, given: float | None) -> tuple[float, bool]:
    nearest, farthest = map(float, depths.aminmax()) if len(corners) else (0.0, 0.0)
    near = _NEAR_OVER_MEDIAN * farthest if given is None else given
    if given is None and len(corners) and nearest < near:  # Only now is the median worth its time.
        near = _NEAR_OVER_MEDIAN * float(depths[corners[:, 0]].abs().median())
    return max(near, 0.0), near > max(nearest, 0.0)
