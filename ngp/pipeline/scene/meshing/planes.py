"""Carries floors and walls across their blank parts, from the matches around those.

A blank area fits the photos at any depth, so a field makes rubble of it.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ngp.geometry.cameras import facing
from ngp.geometry.floor import Plane
from ngp.geometry.pinhole import pixel_rays
from ngp.maths.filters import dilated
from ngp.mesh.extraction.fusion import DepthMaps
from ngp.pipeline.scene.subject.supports import find_support

_MOST_PLANES, _N_POINTS = 6, 60_000
_SMALLEST_PLANE = 0.03  # of the matches. Fewer may just touch something round.
_TOLERANCE = 0.4  # windows' lengths, for a match to be on a plane
_REACH = 0.75  # from the voxel grid's middle, as a part of its side
_N_SIDES, _STRAY_POINTS = 16, 0.003  # of the polygon around a plane's matches, beyond which it ends
_FEWEST_ON, _LEAST_SHARE = 6, 0.3  # of the matches on an area's rim
# Where the field is so far before the plane, as a part of its distance, something may stand on it.
_STANDING, _MOST_STANDING = 0.04, 0.4
_WEIGHT = 0.5  # beside a match's


def fill_with_planes(
    maps: DepthMaps, confirmed: Tensor, areas: Tensor, field: Tensor, shape: Sequence[int]
) -> Tensor:
    """Writes into `maps`, and returns where.

    Args:
        confirmed: [V, h, w] bool, the planes of `maps` that are matches.
        areas: [V, h, w], a label from 1 up for each blank area.
        field: [V, h, w], its inverse depths.
    """
    cameras, rays = maps.cameras, torch.stack([*map(pixel_rays, maps.cameras)])
    turns, eyes = cameras.world_from_camera[:, :3, :3].float(), cameras.centers.float()
    views = torch.arange(len(rays))[:, None, None].expand_as(areas)
    inverse = (maps.planes[..., :3] * rays).sum(3)[confirmed]
    points = eyes[views[confirmed]] + (rays @ turns.mT[:, None])[confirmed] / inverse[:, None]
    normals = -normalize((maps.planes[..., :3] @ turns.mT[:, None])[confirmed], dim=1)
    tolerances = _TOLERANCE / (inverse * cameras.intrinsics[views[confirmed], 0].float())
    size = torch.tensor(shape)
    is_near = ((points - size / 2).abs() < _REACH * size.max()).all(1)
    rims, n_areas = dilated(areas, 1)[confirmed], int(areas.max()) + 1
    sizes, rim_sizes = areas.flatten().bincount(), rims.bincount(minlength=n_areas)

    is_blank = areas > 0
    views, rays, areas, field = (x[is_blank] for x in (views, rays, areas, field))
    nearest, chosen = torch.zeros_like(field), torch.zeros_like(rays)
    for plane, inliers in _large_planes(
        points[is_near], normals[is_near], eyes, tolerances[is_near]
    ):
        n_on = rims[plane.heights(points).abs() < tolerances].bincount(minlength=n_areas)
        above = plane.heights(eyes)
        local = (-(plane.normal @ turns) / above[:, None])[views]
        inverse = (local * rays).sum(1)
        heights = above[views] * (field - inverse)  # over the plane, as parts of the field's depth
        n_standing = areas[heights > _STANDING].bincount(minlength=n_areas)
        is_carried = (n_on >= _FEWEST_ON) & (n_on > _LEAST_SHARE * rim_sizes)
        is_carried &= n_standing < _MOST_STANDING * sizes
        rows = (is_carried[areas] & (above[views] > 0) & (inverse > nearest)).nonzero()[:, 0]
        hits = (
            eyes[views[rows]] + (turns[views[rows]] * rays[rows, None]).sum(2) / inverse[rows, None]
        )
        rows = rows[_is_among(hits, inliers, plane)]
        nearest[rows], chosen[rows] = inverse[rows], local[rows]
    is_filled = is_blank.masked_scatter(is_blank, nearest > 0)
    maps.planes[is_filled] = pad(chosen[nearest > 0], (0, 1), value=_WEIGHT)
    return is_filled


def _large_planes(
    points: Tensor, normals: Tensor, eyes: Tensor, tolerances: Tensor
) -> Iterator[tuple[Plane, Tensor]]:
    """Each with those of `points` [P, 3] that are on it."""
    stride = len(points) // _N_POINTS + 1
    points, normals, tolerances = points[::stride], normals[::stride], tolerances[::stride]
    fewest = max(_FEWEST_ON, _SMALLEST_PLANE * len(points))
    for _ in range(_MOST_PLANES if len(points) else 0):
        found = find_support(points, normals, eyes, float(tolerances.median()))
        if found is None:
            return
        gaps = found.plane.heights(points).abs()
        is_on, is_off = gaps < tolerances, gaps > 2 * tolerances
        if is_on.sum() < fewest:
            return
        yield found.plane, points[is_on]
        points, normals, tolerances = points[is_off], normals[is_off], tolerances[is_off]
        if not len(points):
            return


def _is_among(points: Tensor, inliers: Tensor, plane: Plane) -> Tensor:
    """[P] bool: which of `points` on a `plane` lie in the convex polygon around its `inliers`."""
    angles = torch.arange(_N_SIDES) * (2 * math.pi / _N_SIDES)
    axes = facing(plane.normal[None], plane.normal[None])[0, :, :2]
    sides = axes @ torch.stack([angles.cos(), angles.sin()]).to(axes)
    return (points @ sides <= (inliers @ sides).quantile(1 - _STRAY_POINTS, dim=0)).all(1)
