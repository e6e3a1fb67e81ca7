"""Pinhole views that are cut to a box, and photos through any lens resampled to such views."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

from ngp.geometry import Box, Cameras
from ngp.geometry.pinhole import image_plane, through_lens
from ngp.io.datasets.photos import Photos
from ngp.pipeline.scene.rendering import MAX_SIDE


def pixel_size(cameras: Cameras, box: Box) -> Tensor:
    """[N], how long a pixel is at the box, in the dataset's units."""
    distances = (cameras.centers - box.center).norm(dim=1).clamp_min(float(box.size.max()) / 2)
    return distances / cameras.intrinsics[:, :2].mean(dim=1)


def framed(camera: Cameras, box: Box, finest: float, n_pixels: float) -> Cameras:
    """A pinhole in the place of `camera`, cut to the box.

    Its pixels are no shorter than `finest`, and there are at most `n_pixels`.
    """
    window = window_on(camera, box)
    assert window is not None
    corner, size = window[0], window[1] - window[0]
    cut = Cameras(camera.world_from_camera, camera.intrinsics - pad(corner, (2, 0)), size)
    given = float(pixel_size(camera, box))
    scale = min(given / max(given, finest), math.sqrt(n_pixels / size.prod()))
    return cut.resized(*(size * scale).ceil().clamp_max(MAX_SIDE).tolist())


def window_on(camera: Cameras, box: Box) -> Tensor | None:
    """[2, 2], the corners of the pixels in which a pinhole like `camera` may see the box."""
    corners = (box.corners - camera.centers) @ camera.world_from_camera[0, :3, :3]
    near = 1e-6 * float(box.size.max())
    ahead, behind = corners[corners[:, 2] > near], corners[corners[:, 2] <= near, None]
    if not len(ahead):
        return None
    cuts = behind.lerp(ahead, (near - behind[..., 2:]) / (ahead - behind)[..., 2:])
    points = torch.cat([ahead, cuts.flatten(0, 1)])
    pixels = points[:, :2] / points[:, 2:] * camera.intrinsics[:, :2] + camera.intrinsics[:, 2:]
    window = torch.stack([pixels.amin(0).floor() - 1, pixels.amax(0).ceil() + 1])
    window = window.clamp_min(0).minimum(camera.sizes)
    return window if (window[1] > window[0]).all() else None


def grid_span(view: Cameras, shape: list[int]) -> tuple[Tensor, Tensor]:
    """The depths [H, W] at which the view's rays enter and leave the voxel grid."""
    (x, y), pose = image_plane(view), view.world_from_camera[0].float()
    right, down, forward, eye = pose[:3, :, None, None].unbind(1)
    steps = x * right + y * down + forward
    first, last = -eye / steps, (torch.tensor(shape)[:, None, None] - 1 - eye) / steps
    return first.minimum(last).amax(0), first.maximum(last).amin(0)


def resampled(photo: Photos, view: Cameras) -> tuple[Tensor, Tensor]:
    """A photo as `view` would show it: premultiplied RGBA [H, W, 4], and which pixels are known."""
    camera, layers = photo.cameras, photo.image(0).permute(2, 0, 1).float() / 255
    layers[:3] *= layers[3]
    if photo.usable is not None:
        layers = torch.cat([layers, photo.part(photo.usable, 0)[None]])
    shrinking = float((view.intrinsics / camera.intrinsics)[0, :2].max())
    if shrinking < 0.75:
        width, height = (camera.sizes[0] * shrinking).ceil().long().tolist()
        layers = interpolate(layers[None], (height, width), mode="area")[0]

    places = (2 * through_lens(view, camera)[None] / camera.sizes[0] - 1).float()
    layers = grid_sample(layers[None], places, padding_mode="border", align_corners=False)[0]
    usable = (places[0].abs() < 1).all(-1) & (layers[4:] > 0.99).all(0)
    return layers[:4].permute(1, 2, 0).contiguous(), usable
