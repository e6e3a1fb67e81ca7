"""What masks and depth maps say about a batch of training rays."""

import math
import warnings

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from ngp.errors import NgpWarning
from ngp.geometry import Bounds
from ngp.io.datasets.photos import Photos
from ngp.native.inputs import PixelPool, RayBatch
from ngp.volume import Composited

__all__ = ["depth_loss", "leave_out_masked", "plausible_depths"]

_DEPTH_KNEE = 0.02  # of the relative error
_MOST_DEPTH_RATIO = 30  # Beyond this, depths and poses are in different units.


def leave_out_masked(batch: RayBatch, pool: PixelPool, usable: Tensor, footprint: int) -> RayBatch:
    """Give no weight, by an infinite pdf, to rays that stand for any pixel not `usable` [P]."""
    offsets = torch.arange(footprint, device=usable.device) - (footprint - 1) / 2
    square = torch.stack(torch.meshgrid(offsets, offsets, indexing="xy"), dim=-1).view(-1, 2)
    counts = usable[_pixel_indices(batch, pool, batch.places[:, None] + square)].all(dim=1)
    return batch._replace(pdf=batch.pdf.masked_fill(~counts, math.inf))


def depth_loss(
    batch: RayBatch, pool: PixelPool, depths: Tensor, radius: float, rendered: Composited
) -> Tensor:
    """How far, relatively, rays end from the known `depths` [P], given in the dataset's units."""
    known = depths[_pixel_indices(batch, pool, batch.places[:, None])[:, 0]] / radius
    axes = pool.cameras[batch.images][:, 2:12:4]
    counts = (known > 0) & batch.pdf.isfinite()
    found = rendered.depth * (batch.directions * axes).sum(dim=1)
    ratios = torch.where(counts, found / torch.where(counts, known, 1), 1).clamp_min(1e-3).log()
    return smooth_l1_loss(
        ratios, torch.zeros_like(ratios), reduction="none", beta=_DEPTH_KNEE
    ).mean()


def plausible_depths(photos: Photos, bounds: Bounds) -> Tensor | None:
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


def _pixel_indices(batch: RayBatch, pool: PixelPool, places: Tensor) -> Tensor:
    """The rows [R, K] of the pool's pixels at `places` [R, K, 2] in each ray's photo."""
    sizes = pool.cameras[batch.images][:, None, -2:].long()
    columns, rows = places.long().clamp_min(0).minimum(sizes - 1).unbind(-1)
    return pool.starts[batch.images][:, :1] + rows * sizes[..., 0] + columns
