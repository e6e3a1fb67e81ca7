"""Gathers what is known of the photos besides their colours, for the training loss."""

import warnings

import torch
from torch import Tensor

from ngp.errors import NgpWarning
from ngp.geometry import Bounds
from ngp.io.datasets.photos import Photos
from ngp.native.training import PixelPool, Priors
from ngp.pipeline.training.error_map import uploaded

_MOST_DEPTH_RATIO = 30  # Beyond this, depths and poses are in different units.


def gather_priors(
    pool: PixelPool, photos: Photos, bounds: Bounds, stereo: dict[str, Tensor] | None = None
) -> Priors:
    """From the dataset's depth maps, and from the `priors` of a `Capture`."""
    priors, device = Priors(pool.cameras, pool.starts), pool.pixels.device
    if (depths := _plausible_depths(photos, bounds)) is not None:
        depths = uploaded(depths.float().contiguous(), device)
        priors = priors._replace(depths=depths, depth_scale=1 / bounds.radius)
    if stereo:
        windows = stereo["maps"].to(device, torch.float32).contiguous()
        priors = priors._replace(windows=windows, maps=stereo["views"].to(device))
    return priors


def _plausible_depths(photos: Photos, bounds: Bounds) -> Tensor | None:
    """The photos' depths, unless they have none or are clearly not in the poses' units."""
    if photos.depths is None:
        return None
    some = photos.depths[:: len(photos.depths) // 10_007 + 1]
    some = some if some.any() else photos.depths  # Sparse maps may slip through the sample.
    if not some.any():
        return None
    usual = float(some[some > 0].median())
    distance = max(
        bounds.radius, float((photos.cameras.centers - bounds.center).norm(dim=1).median())
    )
    if 1 / _MOST_DEPTH_RATIO < usual / distance < _MOST_DEPTH_RATIO:
        return photos.depths
    warnings.warn(
        f"Did without the depth maps: they put the scene {usual:.3g} away, and the poses "
        f'{distance:.3g}. Give the size of a stored 1 as "depth_unit_scale_factor".',
        NgpWarning,
        stacklevel=3,
    )
    return None
