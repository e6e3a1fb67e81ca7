"""From scattered matches to a range of distances for every window.

A blank floor or wall fits the photos at any depth, and would become floaters and holes. But it is
seldom nearer or farther than all the texture around it, and never below the floor.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ngp.geometry import Cameras
from ngp.geometry.floor import Plane, find_floor
from ngp.maths.filters import dilated
from ngp.pipeline.stereo.patch_match import DepthMaps

_SLACK, _SLACK_PIXELS = 0.02, 0.7  # a match's error: as a part of its distance, and in disparity
_BLANK_RADII = (3, 8, 16, 64)  # in windows. A blank one goes by the first that holds a match.
_BLANK_WEIGHT, _UNMATCHED_WEIGHT = 0.3, 0.3
_N_POINTS, _STRAY_POINTS = 6000, 0.003
_ASIDE = 3  # A point out of view counts as this many times as far.
_CLEAR_SHARE = 0.7  # of the way to the nearest matches


class DepthRange(NamedTuple):
    """Maps [V, h, w] of the largest and the least inverse distance, and of how sure they are."""

    highest: Tensor
    lowest: Tensor
    weights: Tensor


def clearances(maps: DepthMaps, cameras: Cameras) -> Tensor:
    """[N], how far ahead of `cameras` nothing is expected.

    The matches of all views count, since a close-up may have none of its own.
    """
    points = maps.points[maps.confirmed]
    points = points[:: len(points) // _N_POINTS + 1]
    corners = (cameras.sizes / cameras.intrinsics[:, :2]).norm(dim=1, keepdim=True) / 2
    poses, nearest = cameras.world_from_camera[:, :3].float(), []
    for pose, cosine in zip(poses.split(256), corners.atan().cos().split(256), strict=True):
        offsets = points - pose[:, None, :, 3]
        distances = offsets.norm(dim=-1)
        is_aside = (offsets * pose[:, None, :, 2]).sum(dim=-1) < cosine * distances
        distances = distances.where(~is_aside, _ASIDE * distances)
        nearest.append(distances.kthvalue(1 + int(_STRAY_POINTS * len(points))).values)
    return (_CLEAR_SHARE * torch.cat(nearest)).clamp_min(1e-4)


def floor_of(maps: DepthMaps, up: Tensor) -> Plane | None:
    errors = (_slack(maps) * maps.distances).clamp_max(0.1) * maps.distances
    return find_floor(maps.points[maps.confirmed], errors[maps.confirmed] / 2, up)


def depth_range(maps: DepthMaps, is_blank: Tensor, floor: Plane | None) -> DepthRange:
    inverses, known, slack = 1 / maps.distances, maps.confirmed, _slack(maps)
    heights = floor.heights(maps.points) if floor else torch.zeros_like(inverses)

    # A window on an edge takes the depth of either side, so even a match goes by its neighbours.
    # One that is blank in its middle has matched only by its rim, and goes by more of them.
    layers = torch.stack([inverses + slack, slack - inverses, heights])
    layers = layers.masked_fill(~known, -torch.inf).flatten(0, 1)
    around, reached = dilated(layers, 1).unflatten(0, (3, -1)), 0
    found = around.masked_fill(~known | is_blank, -torch.inf)
    for radius in _BLANK_RADII:
        layers, reached = dilated(layers, radius - reached), radius
        found = found.where(found.isfinite() | ~is_blank, layers.unflatten(0, (3, -1)))
    is_open = found[0].isinf()
    highest = found[0].where(~is_open, 1 / clearances(maps, maps.level.cameras)[:, None, None])
    lowest = (-found[1]).masked_fill(is_open, 0).clamp_min(0)

    if floor:
        above, falling = floor.heights(maps.eyes), -(maps.directions @ floor.normal.float())
        on_floor = (falling / above).clamp_min(0) * (above > 0)
        meets = (is_blank | ~known) & (on_floor > 0)
        on_top = falling / (above - found[2].clamp_min(0)).clamp_min(1e-6)
        top = highest.maximum(on_floor * (1 + _SLACK))
        top = top.where(is_open, top.minimum(on_top * (1 + _SLACK)))
        highest = top.where(meets, highest)
        lowest = (
            lowest.maximum(on_floor * (1 - _SLACK)).minimum(top / (1 + _SLACK)).where(meets, lowest)
        )
    weights = torch.where(known, 1.0, torch.where(is_open, _UNMATCHED_WEIGHT, _BLANK_WEIGHT))
    return DepthRange(highest, lowest, weights.float())


def _slack(maps: DepthMaps) -> Tensor:
    """[V, h, w], how far off the inverse distances may be."""
    return _SLACK / maps.distances + _SLACK_PIXELS * maps.spreads
