"""Pictures of splats, by the rules of the reference renderer of 3DGS."""

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.maths.lens import undistort
from ngp.mesh.per_image import PerImage
from ngp.mesh.renderer.blending import over_background
from ngp.mesh.renderer.projection import MAX_SIDE, Viewpoints
from ngp.native.splats import Gaussians, SplatLayers, SplatView
from ngp.ops.checks import compute_dtype
from ngp.ops.raster.project_splats import project_splats
from ngp.ops.raster.rasterize_splats import rasterize_splats
from ngp.splats.splats import Splats, tensors_of


def render(
    splats: Splats, cameras: Cameras, *, background: str | PerImage = "white", near: float = 0.0
) -> Tensor:
    """Pictures [N, H, W, 4] on the splats' device: colour over the background, and alpha.

    Colours are not clamped, and may pass 1. Gradients reach the splats, the cameras and the
    background. The pictures are float32 unless the harmonics are float64.

    Args:
        cameras: Perspective or fisheye, with any distortion, and of one size.
        background: "white", "black", a colour [3] or [N, 3], a picture [H, W, 3] or [N, H, W, 3],
            or "transparent" for straight RGBA.
        near: Splats whose centre is no further ahead of the camera are not drawn.
    """
    if not isinstance(splats, Splats):
        raise TypeError(f"splats must be ngp.splats.Splats, got {type(splats).__name__}")
    *_, width, height, perspective, _ = Viewpoints.of(cameras)
    if not perspective:
        raise InputError("Splats need perspective or fisheye cameras, not orthographic ones.")
    if max(width, height) > MAX_SIDE:
        raise InputError(f"A picture may have up to {MAX_SIDE} pixels a side, got {cameras}")
    if not near >= 0:
        raise InputError(f"near must be 0 or more, got {near}")

    dtype, origin = compute_dtype(splats.harmonics), torch.zeros(3, dtype=torch.float64)
    if splats.positions.dtype == torch.float64:  # They may be too far off for float32.
        origin = cameras.centers[0].detach().cpu()
        splats = splats.replace(positions=splats.positions - origin.to(splats.positions))
    gaussians = Gaussians(*(tensor.to(dtype).contiguous() for tensor in tensors_of(splats)))
    layers = [
        rasterize_splats(
            SplatLayers(*project_splats(gaussians, view._replace(near=near)), height, width)
        )
        for view in splat_views(cameras, origin, gaussians.positions)
    ]
    return over_background(
        layers[0][None] if len(layers) == 1 else torch.stack(layers), None, background
    )


def splat_views(cameras: Cameras, origin: Tensor, like: Tensor) -> list[SplatView]:
    """The cameras as the kernels take them, for positions that count from `origin` [3]."""
    poses = cameras.world_from_camera[:, :3]
    poses = torch.cat([poses[..., :3], poses[..., 3:] - origin.to(poses)[:, None]], dim=2)
    lenses = cameras.intrinsics, cameras.distortion, cameras.fisheye[:, None], cameras.sizes
    rows = torch.cat([poses.flatten(1), *lenses], dim=1).to(like)
    radii = _lens_radii(cameras).tolist() if cameras.bend_lines else [0.0] * len(cameras)
    return [SplatView(row, radius) for row, radius in zip(rows, radii, strict=True)]


@torch.no_grad()
def _lens_radii(cameras: Cameras) -> Tensor:
    """[N], how far from its axis each picture's furthest corner is, before distortion."""
    corners = cameras.sizes[:, None] * cameras.sizes.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    corners = (corners - cameras.intrinsics[:, None, 2:]) / cameras.intrinsics[:, None, :2]
    return undistort(corners, cameras.distortion[:, None]).norm(dim=2).amax(dim=1)
