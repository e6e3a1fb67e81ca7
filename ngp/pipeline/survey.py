"""What the training cameras see of a region: the field's depths, and the pictures to match.

All views are pinholes, cut to the region. A photo through another lens is resampled to fit.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, normalize, pad

from ngp.errors import InputError
from ngp.geometry import Box, Cameras
from ngp.io.photos import Photos
from ngp.mesh.target import Target
from ngp.pipeline.region import Region
from ngp.pipeline.rendering import MAX_SIDE
from ngp.pipeline.scene import Scene

PIXELS_PER_CELL = 1.3  # A finer lattice finds no more in the photos.

_MOST_VIEWS = 100
_COARSEST_DEPTH = 1.5  # cells a pixel
# All depth maps together have at most so many pixels up to 1024 cells, and so have all targets.
_MOST_PIXELS = 100_000_000
_FEWEST_PIXELS_ACROSS = 2


class Survey:
    """The views of a `region` that a mesh is made from.

    Attributes:
        indices: Their rows in `scene.cameras`.
        cameras: Those of their depth maps, in the lattice's frame.
        pixel: How long a photo's pixel typically is in the region, in the dataset's units.
        grain: The smallest length that both the lattice and the photos resolve, in the same.
    """

    def __init__(self, scene: Scene, region: Region) -> None:
        self.scene, self.region = scene, region
        self.indices = _choose_views(scene.cameras, region.box)
        if not self.indices:
            raise InputError(f"No camera looks at {region.box}. Choose another crop box.")
        self.pixel = float(pixel_size(scene.cameras[self.indices], region.box).median())
        self.grain = max(region.cell, PIXELS_PER_CELL * self.pixel)
        if region.box.size.max() < _FEWEST_PIXELS_ACROSS * self.pixel:
            raise InputError(
                f"A pixel of the photos is {self.pixel:.3g} long, so they show nothing of "
                f"{region.box}. Choose a larger crop box."
            )
        views = Cameras.concatenate(map(self._depth_view, self.indices))
        self.cameras = region.cameras_on_lattice(views)

    def depth(self, index: int, masked: Photos | None = None) -> Tensor:
        """[H, W] in cells: infinite where nothing is hit, and minus that where a mask hides it."""
        view = self._depth_view(index)
        depth = self.scene.render(view, output="depth")[0, ..., 0].float()
        depth = (depth / self.region.cell).masked_fill_(depth <= 0, math.inf)
        if masked is not None:
            depth.masked_fill_(~_resampled(masked, view)[1].to(depth.device), -math.inf)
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
        view = _framed(scene.cameras[index], self.region.box, (finest, math.inf), n_pixels)
        if photo is None:
            layers = replace(scene, gains=None).render(view, background="transparent")[0].cpu()
            layers[..., :3] *= layers[..., 3:]
            usable = torch.ones(layers.shape[:2], dtype=torch.bool)
        else:
            layers, usable = _resampled(photo, view)
            if scene.gains is not None:
                layers[..., :3] /= scene.gains[index].cpu()
        camera = self.region.cameras_on_lattice(view)
        if depth is not None:
            depth = interpolate(depth.cpu()[None, None], usable.shape, mode="nearest-exact")[0, 0]
            entering, leaving = _span(camera, self.region.shape)
            layers *= (depth <= leaving)[..., None]
            usable &= (depth >= entering) & (entering < leaving)
        return Target.of(camera, layers, usable)

    def _depth_view(self, index: int) -> Cameras:
        cell, side = self.region.cell, self.region.resolution
        n_pixels = min(3 * side**2, _MOST_PIXELS * max(1, side / 1024) ** 2 / len(self.indices))
        lengths = cell, _COARSEST_DEPTH * cell
        return _framed(self.scene.cameras[index], self.region.box, lengths, n_pixels)


def pixel_size(cameras: Cameras, box: Box) -> Tensor:
    """[N], how long a pixel is at the box, in the dataset's units."""
    distances = (cameras.centers - box.center).norm(dim=1).clamp_min(float(box.size.max()) / 2)
    return distances / cameras.intrinsics[:, :2].mean(dim=1)


def _choose_views(cameras: Cameras, box: Box) -> list[int]:
    """The cameras that may see the box. Of too many, those that differ most in direction."""
    seeing = [i for i, camera in enumerate(cameras) if _window(camera, box) is not None]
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


def _framed(camera: Cameras, box: Box, lengths: tuple[float, float], n_pixels: float) -> Cameras:
    """A pinhole in the place of `camera`, cut to the box.

    Its pixels are between two `lengths`, or longer if there would be more than `n_pixels`.
    """
    window = _window(camera, box)
    assert window is not None
    corner, size = window[0], window[1] - window[0]
    cut = Cameras(camera.world_from_camera, camera.intrinsics - pad(corner, (2, 0)), size)
    given = float(pixel_size(camera, box))
    scale = min(given / min(max(given, lengths[0]), lengths[1]), math.sqrt(n_pixels / size.prod()))
    return cut.resized(*(size * scale).ceil().clamp_max(MAX_SIDE).tolist())


def _window(camera: Cameras, box: Box) -> Tensor | None:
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


def _image_plane(view: Cameras) -> tuple[Tensor, Tensor]:
    """The x [1, W] and y [H, 1] of a pinhole's pixel centres, at a depth of 1."""
    (width, height), (fx, fy, cx, cy) = view.sizes[0].tolist(), view.intrinsics[0].tolist()
    return (torch.arange(width)[None] + 0.5 - cx) / fx, (
        torch.arange(height)[:, None] + 0.5 - cy
    ) / fy


def _span(view: Cameras, shape: list[int]) -> tuple[Tensor, Tensor]:
    """The depths [H, W] at which the view's rays enter and leave the lattice."""
    (x, y), (right, down, forward, eye) = (
        _image_plane(view),
        view.world_from_camera[0, :3].float().T,
    )
    steps = x * right[:, None, None] + y * down[:, None, None] + forward[:, None, None]
    first, last = ((side - eye)[:, None, None] / steps for side in (0, torch.tensor(shape) - 1))
    return first.minimum(last).amax(0), first.maximum(last).amin(0)


def _resampled(photo: Photos, view: Cameras) -> tuple[Tensor, Tensor]:
    """A photo as `view` would show it: premultiplied RGBA [H, W, 4], and which pixels are known."""
    camera, layers = photo.cameras, photo.image(0).permute(2, 0, 1).float() / 255
    layers[:3] *= layers[3]
    if photo.usable is not None:
        layers = torch.cat([layers, photo.part(photo.usable, 0)[None]])
    shrinking = float((view.intrinsics / camera.intrinsics)[0, :2].max())
    if shrinking < 0.75:
        width, height = (camera.sizes[0] * shrinking).ceil().long().tolist()
        layers = interpolate(layers[None], (height, width), mode="area")[0]

    x, y = torch.broadcast_tensors(*_image_plane(view))
    at_origin = replace(camera, world_from_camera=torch.eye(4))
    pixels, _ = at_origin.project(torch.stack([x, y, torch.ones_like(x)], dim=-1)[None])
    places = (2 * pixels / camera.sizes[0] - 1).float()
    layers = grid_sample(layers[None], places, padding_mode="border", align_corners=False)[0]
    usable = (places[0].abs() < 1).all(-1) & (layers[4:] > 0.99).all(0)
    return layers[:4].permute(1, 2, 0).contiguous(), usable
