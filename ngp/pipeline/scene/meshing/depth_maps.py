"""What the training cameras see of a region: the field's depths, and the pictures to match."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from ngp.errors import InputError
from ngp.geometry import Box, Cameras
from ngp.io.datasets.photos import Photos
from ngp.mesh.extraction.baking import Target
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.meshing.region import Region
from ngp.pipeline.scene.meshing.undistorted_views import (
    framed,
    grid_span,
    pixel_size,
    resampled,
    window_on,
)

PIXELS_PER_CELL = 1.3  # A finer voxel grid finds no more in the photos.

_MOST_VIEWS = 100
_COARSEST_DEPTH = 1.5  # cells a pixel
# All depth maps together have at most so many pixels up to 1024 cells, and so have all targets.
_MOST_PIXELS = 100_000_000
_FEWEST_PIXELS_ACROSS = 2


class RegionViews:
    """The views of a `region` that a mesh is made from.

    Attributes:
        indices: Their rows in `scene.cameras`.
        cameras: Those of their depth maps, in the voxel grid's frame.
        pixel: How long a photo's pixel typically is in the region, in the dataset's units.
        resolved_length: The smallest that both the voxel grid and the photos resolve, in the same.
    """

    def __init__(self, scene: SceneBase, region: Region) -> None:
        self.scene, self.region = scene, region
        self.indices = _choose_views(scene.cameras, region.box)
        if not self.indices:
            raise InputError(f"No camera looks at {region.box}. Choose another crop box.")
        self.pixel = float(pixel_size(scene.cameras[self.indices], region.box).median())
        self.resolved_length = max(region.cell, PIXELS_PER_CELL * self.pixel)
        if region.box.size.max() < _FEWEST_PIXELS_ACROSS * self.pixel:
            raise InputError(
                f"A pixel of the photos is {self.pixel:.3g} long, so they show nothing of "
                f"{region.box}. Choose a larger crop box."
            )
        views = Cameras.concatenate(map(self._depth_view, self.indices))
        self.cameras = region.cameras_in_voxels(views)

    def depth(self, index: int, masked: Photos | None = None) -> Tensor:
        """[H, W] in cells: infinite where nothing is hit, and minus that where a mask hides it."""
        view = self._depth_view(index)
        depth = self.scene.render(view, output="depth")[0, ..., 0]
        depth = (depth / self.region.cell).masked_fill_(depth <= 0, math.inf)
        if masked is not None:
            depth.masked_fill_(~resampled(masked, view)[1].to(depth.device), -math.inf)
        return depth

    def target(
        self, index: int, finest: float, photo: Photos | None, depth: Tensor | None
    ) -> Target:
        """What a mesh of the region should look like in one view, at the scene's mean exposure.

        Args:
            finest: The shortest pixel that is of use, in the dataset's units.
            photo: The view's photo. Without it the field's own picture serves.
            depth: The view's `depth`, by which to leave out what is not in the region.
        """
        scene, n_pixels = self.scene, _MOST_PIXELS / len(self.indices)
        view = framed(scene.cameras[index], self.region.box, (finest, math.inf), n_pixels)
        if photo is None:
            layers = replace(scene, gains=None).render(view, background="transparent")[0].cpu()
            layers[..., :3] *= layers[..., 3:]
            usable = torch.ones(layers.shape[:2], dtype=torch.bool)
        else:
            layers, usable = resampled(photo, view)
            if scene.gains is not None:
                layers[..., :3] /= scene.gains[index].cpu()
        camera = self.region.cameras_in_voxels(view)
        if depth is not None:
            depth = interpolate(depth.cpu()[None, None], usable.shape, mode="nearest-exact")[0, 0]
            entering, leaving = grid_span(camera, self.region.shape)
            layers *= (depth <= leaving)[..., None]
            usable &= (depth >= entering) & (entering < leaving)
        return Target.of(camera, layers, usable)

    def _depth_view(self, index: int) -> Cameras:
        cell, side = self.region.cell, self.region.resolution
        n_pixels = min(3 * side**2, _MOST_PIXELS * max(1, side / 1024) ** 2 / len(self.indices))
        lengths = cell, _COARSEST_DEPTH * cell
        return framed(self.scene.cameras[index], self.region.box, lengths, n_pixels)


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
