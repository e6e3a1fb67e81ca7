"""Packed lists: the fragments of pixels and the intervals of rays, laid end to end."""

import torch
from torch import Tensor

from ngp.native.inputs import Hits


def runs(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For runs of these lengths, laid end to end: each item's run, and its place within it."""
    owners = torch.repeat_interleave(counts)
    starts = counts.cumsum(0) - counts
    return owners, torch.arange(len(owners), device=counts.device) - starts[owners]


def nearest_layers(pixels: Tensor, n_layers: int) -> Tensor:
    """Which of some sorted fragments are among the first `n_layers` of their pixel."""
    kept = torch.ones_like(pixels, dtype=torch.bool)
    kept[n_layers:] = pixels[n_layers:] != pixels[:-n_layers]
    return kept


def pack(pixels: Tensor, faces: Tensor, n_pixels: int) -> Hits:
    offsets = torch.bincount(pixels + 1, minlength=n_pixels + 1).cumsum(0)
    return Hits(offsets.int(), pixels.int(), faces.int())


def first_of_each_ray(
    n_rays: int, rays: Tensor, starts: Tensor, ends: Tensor, limit: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The offsets, starts and ends that are left once each ray has at most `limit` intervals."""
    kept = torch.arange(len(rays), device=rays.device) - torch.searchsorted(rays, rays) < limit
    offsets = torch.searchsorted(rays[kept], torch.arange(n_rays + 1, device=rays.device))
    return offsets, starts[kept], ends[kept]
