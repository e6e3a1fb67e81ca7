"""What the training cameras see of a box: their photos, cut to it and undistorted."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize, pad

from ngp.errors import InputError
from ngp.geometry import Box, Cameras
from ngp.io.datasets.photos import Photos
from ngp.mesh.extraction.baking import Target
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.meshing.undistorted_views import (
    framed,
    grid_span,
    pixel_size,
    resampled,
    window_on,
)
from ngp.pipeline.stereo.patch_match import STRIDE

# However many photos there are, these bound the time and the memory. The pixels are of all views.
_MOST_VIEWS = 100
_MOST_TARGET_PIXELS, _MOST_STEREO_PIXELS = 100_000_000, 32_000_000
_MOST_VIEW_PIXELS = 1_500_000  # for stereo
_FEWEST_PIXELS_ACROSS = 2
_SIDE_MULTIPLE, _SHORTEST_SIDE = 16, 32
_LUMA = (0.3, 0.59, 0.11)


class BoxViews:
    """The views of a `box` that a mesh is made from. All is in the dataset's frame and units.

    Attributes:
        indices: Their rows in `scene.cameras`.
        pixel: How long a photo's pixel typically is in the box.
    """

    def __init__(self, scene: SceneBase, box: Box) -> None:
        self.scene, self.box = scene, box
        self.indices = _choose_views(scene.cameras, box)
        if not self.indices:
            raise InputError(f"No camera looks at {box}. Choose another crop box.")
        self.pixel = float(pixel_size(scene.cameras[self.indices], box).median())
        if box.size.max() < _FEWEST_PIXELS_ACROSS * self.pixel:
            raise InputError(
                f"A pixel of the photos is {self.pixel:.3g} long, so they show nothing of "
                f"{box}. Choose a larger crop box."
            )

    def target(self, index: int, finest: float, photo: Photos | None) -> Target:
        """One view of the box, at the scene's mean exposure.

        Args:
            finest: The shortest pixel that is of use.
            photo: The view's photo. Without it the field's own picture serves.
        """
        scene, n_pixels = self.scene, _MOST_TARGET_PIXELS / len(self.indices)
        view = framed(scene.cameras[index], self.box, finest, n_pixels)
        if photo is None:
            layers = replace(scene, gains=None).render(view, background="transparent")[0].cpu()
            layers[..., :3] *= layers[..., 3:]
            return Target.of(view, layers, torch.ones(layers.shape[:2], dtype=torch.bool))
        layers, usable = resampled(photo, view)
        if scene.gains is not None:
            layers[..., :3] /= scene.gains[index].cpu()
        return Target.of(view, layers, usable)


def within_grid(target: Target, depths: Tensor, shape: list[int]) -> Target:
    """Without what its `depths` [H, W] put outside the voxel grid, in whose frame it is."""
    entering, leaving = grid_span(target.camera, shape)
    usable = target.usable & (depths >= entering) & (entering < leaving)
    return Target(target.camera, target.layers * (depths <= leaving)[..., None], usable)


class ViewStack(NamedTuple):
    """Targets for stereo, shrunk and padded to one size.

    Attributes:
        greys: [V, H, W] uint8.
        usable: [V, H, W] bool.
        colors: [V, 3, h, w], the means of stereo's windows.
    """

    cameras: Cameras
    greys: Tensor
    usable: Tensor
    colors: Tensor

    @classmethod
    def of(cls, targets: Sequence[Target], box: Box, finest: float) -> "ViewStack":
        """No pixel is shorter than `finest` at the `box`."""
        cameras = Cameras.concatenate(target.camera for target in targets)
        n_pixels = min(_MOST_VIEW_PIXELS, _MOST_STEREO_PIXELS / len(targets))
        scales = (n_pixels / cameras.sizes.prod(1).double()).sqrt()
        scales = scales.minimum(pixel_size(cameras, box) / finest).clamp_max(1)
        sizes = (cameras.sizes * scales[:, None]).ceil().long()
        frame = ((sizes.amax(0) - 1) // _SIDE_MULTIPLE + 1) * _SIDE_MULTIPLE
        frame = frame.clamp_min(_SHORTEST_SIDE)
        parts = [_padded(*pair, frame) for pair in zip(targets, sizes, strict=True)]
        views, *pictures = zip(*parts, strict=True)
        return cls(Cameras.concatenate(views), *map(torch.stack, pictures))

    def cameras_at(self, stride: int) -> Cameras:
        """Those of maps with a cell for every `stride` pixels."""
        return self.cameras.resized(*(self.cameras.sizes[0] // stride).tolist())


def _padded(target: Target, size: Tensor, frame: Tensor) -> tuple[Cameras, Tensor, Tensor, Tensor]:
    """One view of a `ViewStack`: `target` at `size` [2], in the middle of a `frame` [2]."""
    (width, height), before = size.tolist(), (frame - size) // 2
    layers = torch.cat([target.layers[..., :3], target.usable[..., None]], dim=2)
    layers = layers.permute(2, 0, 1)[None].float()
    if layers.shape[2:] != (height, width):
        layers = interpolate(layers, (height, width), mode="bilinear", antialias=True)
    margins = torch.stack([before, frame - size - before], dim=1).flatten().tolist()
    colors = pad(layers[0, :3], margins, mode="replicate")
    grey = sum(share * channel for share, channel in zip(_LUMA, colors, strict=True))
    assert isinstance(grey, Tensor)
    view = target.camera.resized(width, height)
    view = replace(view, intrinsics=view.intrinsics + pad(before, (2, 0)), sizes=frame)
    usable = pad(layers[0, 3] > 0.99, margins)
    return view, grey.round_().byte(), usable, avg_pool2d(colors, STRIDE) / 255


def _choose_views(cameras: Cameras, box: Box) -> list[int]:
    """The cameras that may see the box. Of too many, those that differ most in direction."""
    seeing = [i for i, camera in enumerate(cameras) if window_on(camera, box) is not None]
    if len(seeing) <= _MOST_VIEWS:
        return seeing
    sides = normalize(cameras.centers[seeing] - box.center, dim=1)
    features = torch.cat([sides, cameras.world_from_camera[seeing, :3, 2]], dim=1)
    chosen, gaps = [], torch.full((len(seeing),), math.inf)
    for _ in range(_MOST_VIEWS):
        chosen.append(int(gaps.argmax()))
        gaps = gaps.minimum((features - features[chosen[-1]]).norm(dim=1))
        gaps[chosen[-1]] = -1
    return sorted(seeing[i] for i in chosen)
