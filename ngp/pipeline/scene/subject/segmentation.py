"""Which of a trained scene's matter is its subject.

The planes that carry it are cut away one by one. Of what then hangs together, the subject is the
part that most of the photos' middles show.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.errors import InputError, NgpWarning
from ngp.geometry import Cameras, from_unit_cube, to_unit_cube
from ngp.geometry.coverage import find_coverage
from ngp.geometry.floor import Plane
from ngp.geometry.points import nearest_neighbors
from ngp.maths.filters import dilated
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.subject.depth_views import DepthViews
from ngp.pipeline.scene.subject.outlines import grown, like_surroundings
from ngp.pipeline.scene.subject.supports import Support, find_support
from ngp.pipeline.stereo.morphology import eroded

_NARROWEST_ARC = math.radians(20)  # between the cameras and their middle, as the subject sees them
_REACH = 0.7  # from the focus, as a part of the cameras' distance
_MOST_PLANES = 5
# Lengths are in pixels of the depth views.
_TOLERANCE, _VOXEL, _SLACK = 1.5, 1.5, 2.0
_MOST_VOXELS = 192
_SOLID_THICKNESS = 0.5  # the optical depth of a pixel's length of matter
_THINNEST = 0.2  # of the usual density where rays end
_POINTS_AT_ONCE = 1 << 15
_FEWEST_VIEWS = 3
# Labels, crumbs and the lumps of a poorly learned floor are no higher than this. In roughnesses:
_CLEARANCE, _CUT = 5.0, 2.0
_LEAST_CLEARANCE = 3.0
_LEAST_BESIDE = 0.35  # of a support's points
_IN_MARGIN = 0.05  # With so many of its points in the pictures' margins, a plane goes on beyond.
# How much of what the photos' middles show must be left above a plane: the first and any further
# one that goes on, and one that does not.
_LEAST_LEFT, _LEAST_LEFT_ON_A_STAND = (0.02, 0.25), 0.5
_FIN_SHARE = 0.6  # of the views
_MOST_FINS, _MOST_OVERHANG = 0.4, 0.05  # of what the photos' middles show
_WIDEST_NECK = 0.4  # beside the widths on both of its sides
_TOUCHING = 0.1  # a plane, as a part of the subject's size
_WIDEST_RIM = 0.08  # that a backdrop has learned, as a part of the subject's size


class Segmentation(NamedTuple):
    """In the normalised frame: the points [P, 3] of the subject's surface and of other matter near
    it, the planes that it is above, the one that it rests on, and the views that found them.
    """

    subject: Tensor
    others: Tensor
    planes: list[Plane]
    base: Plane | None
    views: DepthViews


def check_circles(cameras: Cameras, is_walk: bool = False) -> None:
    """Raise `InputError` unless `cameras` look at one thing from several sides."""
    coverage = find_coverage(cameras)
    sides = normalize(cameras.centers - coverage.center, dim=1)
    arc = math.acos(min(1, float((sides @ normalize(sides.mean(dim=0), dim=0)).min())))
    if is_walk or coverage.kind == "walk":
        cause = "they are of a walk or a room, and look at no one thing"
    elif arc < _NARROWEST_ARC:
        cause = f"they are all from one side, within {math.degrees(arc):.0f} degrees of its middle"
    else:
        return
    raise InputError(f"The photos circle no subject: {cause}. Leave out --subject.")


@torch.no_grad()
def segment(scene: SceneBase) -> Segmentation:
    with warnings.catch_warnings(action="ignore", category=NgpWarning):  # Training has said it.
        views = DepthViews(scene)
    is_near = (views.points - views.focus).norm(dim=-1) < _REACH * views.distance
    is_near &= views.normals.isfinite().all(dim=-1)
    hits = views.points[is_near]
    if len(hits):  # A ray that grazes an edge ends between two surfaces, where nothing is.
        densities = _densities(scene, to_unit_cube(hits, scene.bounds.contracted))
        is_near = is_near.masked_scatter(is_near, densities > _THINNEST * densities.median())
    hits, normals = views.points[is_near], views.normals[is_near]
    weights, in_margin = (
        x.expand_as(is_near)[is_near] for x in (views.centrality, views.in_margin)
    )
    # Rays find surfaces that are too soft to be dense, and density finds parts too thin for rays.
    points = torch.cat([hits, _dense_points(scene, views)])
    n_at, n_before = views.count(points, _SLACK * views.pixel)
    is_matter = (n_at >= min(_FEWEST_VIEWS, len(views.eyes))) & (n_at > 2 * n_before)
    is_matter &= views.count_in(points, views.plain) < _FEWEST_VIEWS
    weights = torch.cat([weights, weights.new_zeros(len(points) - len(hits))])
    if not weights[is_matter].any():
        raise InputError(
            "Found no subject: the scene has no surface where the cameras look. Train for longer."
        )

    voxel = max(_VOXEL * views.pixel, 2 * _REACH * views.distance / _MOST_VOXELS)
    part = _main_part(points, weights, is_matter, voxel)
    supports: list[Support] = []
    untried = torch.ones(len(hits), dtype=torch.bool)
    for _ in range(_MOST_PLANES):
        rows = part[: len(hits)] & untried
        support = find_support(hits[rows], normals[rows], views.eyes, _TOLERANCE * views.pixel)
        if support is None:
            break
        heights, clearance = support.plane.heights(points), _clearance(support, views)
        is_on = rows & (heights[: len(hits)].abs() < clearance)
        untried &= ~is_on
        above = _main_part(points, weights, part & (heights > clearance), voxel)
        left, below = weights[above].sum(), weights[part & (heights < -clearance)].sum()
        goes_on = in_margin[is_on].float().mean() > _IN_MARGIN and below < left
        least = _LEAST_LEFT_ON_A_STAND if not goes_on else _LEAST_LEFT[bool(supports)]
        # The face of a box is a plane too, but next to nothing is before it. And a slab through a
        # round body does not reach out beyond what is.
        if left > least * weights[part].sum():
            beside = _gaps(hits[is_on][::8], points[above], support.plane) > clearance
            if beside.float().mean() > _LEAST_BESIDE:
                part, supports = above, [*supports, support]

    fins = _fins(points, weights, part, views)
    part = _main_part(points, weights, part & ~fins, voxel)
    part = _without_overhang(points, weights, part, voxel, views)
    planes = [Plane(plane.normal, plane.offset + _CUT * rough) for plane, rough in supports]
    for support in reversed(supports):
        part = part | (is_matter & _foot(points, part, support, views))
    views.plain |= ~dilated(views.outlines(points[part]), 1) & views.outlines(points[fins])
    base = _base(supports, points[part], scene.up)
    return Segmentation(points[part], points[is_matter & ~part], planes, base, views)


def solid_points(found: Segmentation) -> Tensor:
    """[P, 3]: a grid through the visual hull of the subject's outlines by colour."""
    views, (low, high) = found.views, found.subject.aminmax(dim=0)
    rim = _WIDEST_RIM * float((high - low).max())
    outlines = grown(views.outlines(found.subject), views.colors, math.ceil(rim / views.pixel))
    ends = zip((low - rim).tolist(), (high + rim).tolist(), strict=True)
    points = torch.cartesian_prod(*(torch.arange(a, b, _VOXEL * views.pixel) for a, b in ends))
    for plane in found.planes:
        points = points[plane.heights(points) > 0]
    return points[views.count_in(points, ~outlines) <= 1]


def _dense_points(scene: SceneBase, views: DepthViews) -> Tensor:
    """[P, 3]: where probes of the occupied cells near the focus find the field dense."""
    grid = scene.field.occupancy
    cells = (grid.occupied.nonzero().cpu() + 0.5) / grid.resolution
    offsets = from_unit_cube(cells, grid.contracted) - views.focus
    cells = cells[offsets.norm(dim=1) < _REACH * views.distance]
    n_across = math.ceil((4 if grid.contracted else 2) / grid.resolution / (_VOXEL * views.pixel))
    steps = ((torch.arange(n_across) + 0.5) / n_across - 0.5) / grid.resolution
    probes = (cells[:, None] + torch.cartesian_prod(steps, steps, steps)).flatten(0, 1)
    is_dense = _densities(scene, probes) * views.pixel > _SOLID_THICKNESS
    return from_unit_cube(probes[is_dense], grid.contracted)


def _densities(scene: SceneBase, points: Tensor) -> Tensor:
    """[P], at `points` [P, 3] of the unit cube."""
    parts = points.to(scene.device).split(_POINTS_AT_ONCE)
    return torch.cat([scene.field.density(part).cpu() for part in parts])


def _main_part(points: Tensor, weights: Tensor, among: Tensor, voxel: float) -> Tensor:
    """[P] bool: the connected component with the most weight `among` [P] `points` [P, 3]."""
    from scipy import ndimage

    if not among.any():
        return among
    filled, cells = _voxelized(points[among], voxel)
    labels = torch.from_numpy(ndimage.label(filled.numpy(), np.ones((3, 3, 3)))[0])[cells]
    return among.masked_scatter(among, labels == labels.bincount(weights[among]).argmax())


def _voxelized(points: Tensor, voxel: float) -> tuple[Tensor, tuple[Tensor, ...]]:
    """[X, Y, Z] bool, the voxels that have one of `points` [P, 3], and the indices [P] of those."""
    cells = ((points - points.amin(dim=0)) / voxel).long()
    filled = torch.zeros((cells.amax(dim=0) + 1).tolist(), dtype=torch.bool)
    return filled.index_put_(cells.unbind(1), torch.tensor(True)), cells.unbind(1)


def _fins(points: Tensor, weights: Tensor, part: Tensor, views: DepthViews) -> Tensor:
    """[P] bool: what in most views only carries on the colour of the subject's surroundings."""
    outside = like_surroundings(views.colors, eroded(dilated(views.outlines(points[part]), 1), 1))
    shares = views.share_shown_in(points[part], outside, _SLACK * views.pixel)
    fins = part.masked_scatter(part, shares > _FIN_SHARE)
    # If that is much of it, the subject itself has that colour.
    return fins & (weights[fins].sum() < _MOST_FINS * weights[part].sum())


def _without_overhang(
    points: Tensor, weights: Tensor, part: Tensor, voxel: float, views: DepthViews
) -> Tensor:
    """[P] bool: `part`, cut at its narrowest from anything that most pictures' edges cut off."""
    from skimage.graph import MCP

    n_framing = views.count_in(points[part], ~views.in_margin.expand_as(views.plain))
    is_cut_off = n_framing < len(views.eyes) / 2
    if not is_cut_off.any():
        return part
    filled, cells = _voxelized(points[part], voxel)
    starts = torch.stack(cells, dim=1)[is_cut_off].unique(dim=0).tolist()
    costs = MCP(np.where(filled.numpy(), 1.0, -1.0)).find_costs(starts)[0]
    steps = torch.from_numpy(costs).long() - 1
    widths, steps = steps[filled].bincount(), steps[cells]
    lost = steps.bincount(weights[part]).cumsum(0) / weights[part].sum()
    before, after = widths.cummax(0).values, widths.flip(0).cummax(0).values.flip(0)
    narrowing = (widths / before.minimum(after)).masked_fill(lost > _MOST_OVERHANG, 1)
    if narrowing.min() > _WIDEST_NECK:
        return part
    return _main_part(points, weights, part.masked_scatter(part, steps > narrowing.argmin()), voxel)


def _base(supports: list[Support], subject: Tensor, up: Tensor) -> Plane | None:
    """Of the planes that `subject` [P, 3] touches, the most level."""
    size = float((subject.amax(dim=0) - subject.amin(dim=0)).max())
    touched = [x for x, _ in supports if x.heights(subject).min() < _TOUCHING * size]
    return max(touched, key=lambda plane: float(plane.normal @ up.float()), default=None)


def _clearance(support: Support, views: DepthViews) -> float:
    return max(_CLEARANCE * support.roughness, _LEAST_CLEARANCE * views.pixel)


def _foot(points: Tensor, part: Tensor, support: Support, views: DepthViews) -> Tensor:
    """[P] bool: those within the clearance of `support` that are straight below `part` [P]."""
    heights, clearance = support.plane.heights(points), _clearance(support, views)
    is_low = (heights > _CUT * support.roughness) & (heights <= clearance)
    ankle = points[part & (heights < clearance + 2 * _VOXEL * views.pixel)]
    return is_low.masked_scatter(is_low, _gaps(points[is_low], ankle, support.plane) < views.pixel)


def _gaps(points: Tensor, others: Tensor, plane: Plane) -> Tensor:
    """[P]: how far each of `points` [P, 3] is from the nearest of `others`, along `plane`."""
    if not len(others):
        return torch.full((len(points),), math.inf)
    points, others = (x - plane.heights(x)[:, None] * plane.normal for x in (points, others))
    return (others[nearest_neighbors(points, others)[:, 0]] - points).norm(dim=1)
