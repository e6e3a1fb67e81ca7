"""Depth maps by PatchMatch (Bleyer et al. 2011), from coarse to fine.

Each window of a picture has a plane, as native/include/patch_cost.h describes. In a sweep it
tries its neighbours' planes and small changes to its own, and keeps the one that matches best.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize, pad

from ngp.geometry import Cameras
from ngp.geometry.inverse_depth import slopes
from ngp.ops.stereo.patch_cost import grey_quads, patch_cost
from ngp.pipeline.stereo.morphology import eroded
from ngp.pipeline.stereo.view_selection import (
    choose_sources,
    disparities_per_inverse_depth,
    likely_depths,
    pixel_from_world,
    warps_into,
)

STRIDE = 4  # pixels from one window to the next
MATCH = 0.45  # A plane that costs more is no match.

_N_SOURCES, _N_WITNESSES, _N_CONFIRMATIONS = 4, 8, 2
_COARSEST_SIDE = 32
# For each level from the finest: how many depths are tried blindly, and each sweep's largest change
# in disparity and its distance to the neighbours.
_LEVELS = (
    (0, ((1.0, 1), (0.5, 1))),
    (12, ((2.0, 1), (1.0, 2), (0.7, 1))),
    (48, ((2.0, 1), (1.0, 1), (1.0, 1))),
)
_CHANGES = torch.tensor([[1.0, 0.05, 0.05], [0.2, 0.25, 0.25]])  # one mostly moves, one tilts
_SMALLEST_DISPARITY = 0.2  # where infinity is put


@dataclass(frozen=True)
class Level:
    """The pictures at one size, each with its `sources` [V, S]."""

    cameras: Cameras
    quads: Tensor
    sources: Tensor

    @cached_property
    def pixels(self) -> Tensor:
        """[h, w, 3], the windows' homogeneous centres."""
        shape = [side // STRIDE for side in self.quads.shape[1:]]
        cells = torch.ones(shape).nonzero().flip(1).view(*shape, 2)
        return pad((cells.float() + 0.5) * STRIDE - 0.5, (0, 1), value=1.0)

    @cached_property
    def unit(self) -> Tensor:
        """[V, 1, 1], the inverse depth at which the usual disparity is one pixel."""
        disparities = disparities_per_inverse_depth(self.cameras, self.sources)
        return 1 / disparities.median(dim=1).values[:, None, None]

    def costs(self, planes: Tensor, warps: Tensor | None = None) -> Tensor:
        warps = warps_into(self.cameras, self.sources) if warps is None else warps
        arguments = (x.to(self.quads.device) for x in (self.sources, warps, planes))
        return patch_cost(self.quads, *arguments).cpu()

    def best_of(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """The cheapest of `planes` [C, V, h, w, 3], and its cost."""
        costs, choice = self.costs(planes).min(dim=0)
        return planes.take_along_dim(choice[None, ..., None], dim=0)[0], costs


@dataclass(frozen=True)
class DepthMaps:
    """What stereo found, in maps [V, h, w] and in its cameras' frame.

    Attributes:
        planes: [V, h, w, 3].
        directions: [V, h, w, 3] of the windows' rays.
        distances: Along those.
        spreads: The error of the inverse distances, for one pixel of disparity.
        costs: Of the matches.
        confirmed: Where other views found the same surface.
    """

    level: Level
    planes: Tensor
    directions: Tensor
    distances: Tensor
    spreads: Tensor
    costs: Tensor
    confirmed: Tensor

    @cached_property
    def eyes(self) -> Tensor:
        """[V, 1, 1, 3]"""
        return self.level.cameras.centers.float()[:, None, None]

    @cached_property
    def points(self) -> Tensor:
        return self.eyes + self.directions * self.distances[..., None]


def match_views(
    cameras: Cameras,
    greys: Tensor,
    usable: Tensor,
    device: torch.device,
    guesses: Tensor | None = None,
) -> DepthMaps:
    """Only the matching costs are computed on `device`.

    Args:
        cameras: Pinholes of one size, whose sides are multiples of 16.
        greys, usable: [V, H, W] uint8 and bool.
        guesses: [V, h, w], inverse depths that the windows also try.
    """
    generator, (height, width) = torch.Generator().manual_seed(0), greys.shape[1:]
    depths, planes = likely_depths(cameras), None
    coarsest = max(k for k in range(len(_LEVELS)) if max(width, height) >> k >= _COARSEST_SIDE)
    if guesses is not None:
        depths = _usual_depths(guesses, guesses > 0, depths)
    sources = choose_sources(cameras, depths, _N_SOURCES)
    for k in range(coarsest, -1, -1):
        quads = torch.cat([grey_quads(avg_pool2d(x.float(), 2**k)) for x in greys.split(8)]).to(
            device
        )
        level = Level(cameras.resized(width >> k, height >> k), quads, sources)
        n_blind, sweeps = _LEVELS[-1 if k == coarsest else k]
        candidates = _facing_planes(level, n_blind, generator)
        if planes is not None:
            candidates = torch.cat([_enlarged(planes)[None], candidates])
        if guesses is not None:
            candidates = torch.cat([candidates, _planes_through(avg_pool2d(guesses, 2**k))[None]])
        planes, costs = level.best_of(candidates) if len(candidates) > 1 else (candidates[0], None)
        for change, reach in sweeps:
            planes, costs = level.best_of(_nearby_planes(level, planes, change, reach, generator))
        assert costs is not None
        if k == coarsest:
            inverses = planes[..., 0].maximum(_SMALLEST_DISPARITY * level.unit)
            depths = _usual_depths(inverses, _confirmed(level, sources, planes, costs), depths)
            sources = choose_sources(cameras, depths, _N_SOURCES)

    assert planes is not None and costs is not None
    usable = eroded(avg_pool2d(usable.float(), STRIDE) == 1, 1)
    costs = costs.masked_fill(~usable, 1)
    confirmed = _confirmed(level, choose_sources(cameras, depths, _N_WITNESSES), planes, costs)
    rays = level.pixels @ pixel_from_world(cameras).inverse().mT.float()[:, None]
    lengths = rays.norm(dim=-1)
    distances = lengths / planes[..., 0].maximum(_SMALLEST_DISPARITY * level.unit)
    return DepthMaps(
        level, planes, normalize(rays, dim=-1), distances, level.unit / lengths, costs, confirmed
    )


def _random(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float32)


def _facing_planes(level: Level, n: int, generator: torch.Generator) -> Tensor:
    """`n` for each window, from infinity to a disparity of about half the picture."""
    largest = max(
        0.7 * float(level.cameras.intrinsics[:, 0].median()), max(level.quads.shape[1:]) / 2
    )
    jitter = _random(generator, len(level.quads), *level.pixels.shape[:2])
    shares = (torch.arange(n)[:, None, None, None] + jitter) / max(1, n)
    return pad((shares * largest * level.unit)[..., None], (0, 2))


def _planes_through(inverses: Tensor) -> Tensor:
    return torch.stack([inverses, *(slope / STRIDE for slope in slopes(inverses))], dim=-1)


def _nearby_planes(
    level: Level, planes: Tensor, change: float, reach: int, generator: torch.Generator
) -> Tensor:
    candidates = [planes]
    for axis, step in ((1, reach), (1, -reach), (2, reach), (2, -reach)):
        candidates.append(neighbours := planes.roll(step, axis))
        neighbours[..., 0] += STRIDE * step * neighbours[..., 3 - axis]
    for sizes in change * _CHANGES.float():
        noise = 2 * _random(generator, *planes.shape) - 1
        candidates.append(planes + noise * sizes * level.unit[..., None])
    stacked = torch.stack(candidates)
    stacked[..., 0].clamp_min_(0)
    return stacked


def _enlarged(planes: Tensor) -> Tensor:
    """The same planes, for pictures of twice the size."""
    planes = planes.repeat_interleave(2, dim=1).repeat_interleave(2, dim=2)
    planes[..., 1:] /= 2
    down, across = ((torch.arange(n) % 2 - 0.5) * STRIDE for n in planes.shape[1:3])
    planes[..., 0] += planes[..., 1] * across + planes[..., 2] * down[:, None]
    return planes


def _confirmed(level: Level, witnesses: Tensor, planes: Tensor, costs: Tensor) -> Tensor:
    """Where a match lies on the matches of enough `witnesses` [V, S]."""
    n_views, height, width = costs.shape
    matched = planes.masked_fill((costs >= MATCH)[..., None], torch.nan).flatten(0, 2)
    points = torch.cat([level.pixels.expand(n_views, -1, -1, -1), planes[..., :1]], -1).flatten(
        1, 2
    )
    disparities = disparities_per_inverse_depth(level.cameras, witnesses)
    votes = torch.zeros(points.shape[:2])
    for k, warp in enumerate(warps_into(level.cameras, witnesses).unbind(1)):
        x, y, z = (warp @ points.mT).unbind(1)
        x, y, inverse = (x / z + 0.5) / STRIDE, (y / z + 0.5) / STRIDE, points[..., 3] / z
        inside = (z > 0) & (x >= 0) & (y >= 0) & (x < width) & (y < height)
        cells = ((witnesses[:, k, None] * height + y.long()) * width + x.long()) * inside
        there, across, down = matched[cells].unbind(-1)
        there = there + STRIDE * (across * (x.frac() - 0.5) + down * (y.frac() - 0.5))
        # Within a pixel, and also within a tenth, since a short baseline agrees with anything.
        pixel = 1 / disparities[:, k, None]
        tolerance = torch.minimum(pixel + 0.005 * inverse, 0.3 * pixel + 0.1 * inverse)
        votes += inside & ((there - inverse).abs() < tolerance)
    return (costs < MATCH) & (votes.view_as(costs) >= _N_CONFIRMATIONS)


def _usual_depths(inverses: Tensor, confirmed: Tensor, guesses: Tensor) -> Tensor:
    """[V, D] that span what each view shows. One with few matches takes after the others."""
    is_known = confirmed.sum(dim=(1, 2)) >= 8
    if not is_known.any():
        return guesses
    depths = (1 / inverses).masked_fill(~confirmed, torch.nan).flatten(1)
    usual = depths.nanquantile(depths.new_tensor([0.15, 0.4, 0.7]), dim=1).T.double()
    return usual.where(is_known[:, None], usual[is_known].median(dim=0).values)
