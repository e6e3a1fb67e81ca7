"""Pictures for people: photos, depths and normals on a background, and thumbnails."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ngp.geometry.cameras import Cameras

Background = Literal["scene", "white", "black", "transparent"]

# From far to near. It brightens steadily, and stays clear of both black and white.
_DEPTH_RAMP = torch.tensor(
    [[0.10, 0.09, 0.33], [0.42, 0.15, 0.52], [0.78, 0.27, 0.42], [0.97, 0.55, 0.24], [1, 0.9, 0.45]]
)


def photo_picture(rgba: Tensor, background: Background) -> Tensor:
    """A uint8 straight RGBA photo [H, W, 4] as floats in 0..1, blended on the sRGB values."""
    values = rgba.float() / 255
    return _over(values[..., :3], values[..., 3:], background)


def depth_picture(depth: Tensor, near: float, far: float, background: Background) -> Tensor:
    """Depth [H, W, 1], 0 where nothing is hit, from yellow at `near` to dark blue at `far`.

    The ramp is linear in inverse depth, so that a distant backdrop leaves contrast to the subject.
    """
    nearness = (1 / depth[..., 0].clamp(near, far) - 1 / far) / (1 / near - 1 / far)
    position = nearness.nan_to_num() * (len(_DEPTH_RAMP) - 1)
    stop = position.long().clamp(0, len(_DEPTH_RAMP) - 2)
    color = _DEPTH_RAMP[stop].lerp(_DEPTH_RAMP[stop + 1], (position - stop)[..., None])
    return _over(color, (depth > 0).float(), background)


def normal_picture(normal: Tensor, background: Background) -> Tensor:
    """Unit normals [H, W, 3], 0 where nothing is hit, as the colour (normal + 1) / 2."""
    return _over((normal + 1) / 2, (normal != 0).any(-1, keepdim=True).float(), background)


def thumbnail_camera(camera: Cameras, longest_side: int) -> Cameras:
    """One camera, shrunk if need be so that no side has more than `longest_side` pixels."""
    width, height = camera.sizes[0].tolist()
    scale = min(1.0, longest_side / max(width, height))
    return camera.resized(max(1, round(width * scale)), max(1, round(height * scale)))


def shrunk(picture: Tensor, camera: Cameras) -> Tensor:
    """`picture` [H, W, C] through a box filter, at the size of one `camera`."""
    width, height = camera.sizes[0].tolist()
    return adaptive_avg_pool2d(picture.permute(2, 0, 1), (height, width)).permute(1, 2, 0)


def _over(color: Tensor, alpha: Tensor, background: Background) -> Tensor:
    if background == "transparent":
        return torch.cat([color, alpha], dim=-1)
    return color * alpha + (1 - alpha) * (background != "black")
