"""The pixels of one undistorted view, as rays in its own frame and as places in a photo."""

from dataclasses import replace

import torch
from torch import Tensor

from ngp.geometry.cameras import Cameras


def image_plane(view: Cameras) -> tuple[Tensor, Tensor]:
    """The x [1, W] and y [H, 1] of a pinhole's pixel centres, at a depth of 1."""
    (width, height), (fx, fy, cx, cy) = view.sizes[0].tolist(), view.intrinsics[0].tolist()
    columns, rows = (torch.arange(n, dtype=torch.float32) + 0.5 for n in (width, height))
    return (columns[None] - cx) / fx, (rows[:, None] - cy) / fy


def pixel_rays(view: Cameras) -> Tensor:
    """The same as points [H, W, 3]."""
    x, y = torch.broadcast_tensors(*image_plane(view))
    return torch.stack([x, y, torch.ones_like(x)], dim=2)


def through_lens(view: Cameras, camera: Cameras) -> Tensor:
    """[H, W, 2], where a `camera` with the pose of `view` shows each of that one's pixels."""
    rays = pixel_rays(view)
    if not camera.bend_lines:  # Projecting would take longer.
        focals, middle = camera.intrinsics[0].float().split(2)
        return rays[..., :2] * focals + middle
    at_origin = replace(camera, world_from_camera=torch.eye(4, device=camera.sizes.device))
    return at_origin.project(rays[None])[0][0]
