"""Small copies of some photos, all of one size and seen through pinholes."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from ngp.geometry import Bounds, Cameras
from ngp.geometry.bounds import normalized_cameras
from ngp.io.datasets.views import map_on_threads
from ngp.pipeline.distributed.photo_share import PhotoShare

_FEWEST_VIEWS, _MOST_VIEWS = 4, 160
_FEWEST_PIXELS, _MOST_PIXELS = 16_000, 200_000  # in a view. Below the first, views are left out.
_SIDE_MULTIPLE, _SHORTEST_SIDE = 16, 32
_N_LENS_KNOTS = 17


@dataclass(frozen=True)
class Thumbnails:
    """V of the photos.

    Attributes:
        indices: Which they are.
        cameras: Pinholes in the normalised frame.
        lenses: The photos' own cameras, at that size and in that frame.
        colors: [V, 3, H, W] uint8.
        usable: [V, H, W] bool: opaque, and not masked.
    """

    indices: list[int]
    cameras: Cameras
    lenses: Cameras
    colors: Tensor
    usable: Tensor

    def through_lenses(self, maps: Tensor) -> Tensor:
        """`maps` [V, C, h, w] over the pinholes' pictures, as maps over the photos."""
        return _resampled(maps, self.cameras, self.lenses, "nearest")


def make_thumbnails(photos: PhotoShare, bounds: Bounds, n_pixels: float) -> Thumbnails | None:
    """With about `n_pixels` in all, or None if the photos are too few or too small for stereo."""
    cameras = photos.all_cameras
    n_views = min(_MOST_VIEWS, round(n_pixels / _FEWEST_PIXELS))
    indices = np.unique(np.linspace(0, len(cameras) - 1, n_views).round().astype(int)).tolist()
    size = cameras.sizes.median(dim=0).values
    if len(indices) < _FEWEST_VIEWS or size.min() < _SHORTEST_SIDE:
        return None
    scale = min(1, math.sqrt(min(n_pixels / len(indices), _MOST_PIXELS) / int(size.prod())))
    sides = (size * scale / _SIDE_MULTIPLE).round().long() * _SIDE_MULTIPLE
    width, height = sides.clamp_min(_SHORTEST_SIDE).tolist()

    numbers = photos.is_own.nonzero()[:, 0].tolist()
    own = map_on_threads(
        lambda k: _shrunk(photos, k, (width, height)) if numbers[k] in indices else None,
        range(len(numbers)),
    )
    layers = torch.stack([x for x in photos.all_gather(own) if x is not None])
    # Positions are rounded as for training, so that the dataset's units change no match.
    lenses = normalized_cameras(cameras[indices], bounds).resized(width, height)
    pinholes = Cameras(lenses.world_from_camera, lenses.intrinsics, lenses.sizes)
    layers = _resampled(layers, lenses, pinholes, "bilinear")
    return Thumbnails(indices, pinholes, lenses, layers[:, :3], layers[:, 3] > 250)


def _shrunk(photos: PhotoShare, index: int, size: tuple[int, int]) -> Tensor:
    """[4, H, W] uint8: colour, and alpha with the mask in it."""
    pixels = photos.image(index).numpy()
    if photos.usable is not None:
        pixels = pixels * photos.part(photos.usable, index).numpy()[..., None]
    # Pillow would multiply an RGBA picture's colours by alpha first.
    picture = Image.frombuffer("CMYK", pixels.shape[1::-1], pixels, "raw", "CMYK", 0, 1)
    small = picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.0)
    return torch.from_numpy(np.array(small)).permute(2, 0, 1)


def _resampled(maps: Tensor, source: Cameras, target: Cameras, mode: str) -> Tensor:
    """`maps` [V, C, h, w] over the pictures of `source`, as `target` sees them from there."""
    if not (source.bend_lines or target.bend_lines):
        return maps
    height, width = maps.shape[2:]
    ends = (torch.linspace(0.5 / n, 1 - 0.5 / n, _N_LENS_KNOTS) for n in (width, height))
    knots = torch.stack(torch.meshgrid(*ends, indexing="xy"), dim=-1)[None] * target.sizes[0]
    places = source.project(torch.add(*target.rays(knots)))[0] / source.sizes[0] * 2 - 1
    places = places.detach().float().permute(0, 3, 1, 2)
    grid = interpolate(places, (height, width), mode="bilinear", align_corners=True)
    sampled = grid_sample(maps.float(), grid.permute(0, 2, 3, 1), mode, "border", False)
    return sampled if maps.is_floating_point() else sampled.round_().to(maps.dtype)
