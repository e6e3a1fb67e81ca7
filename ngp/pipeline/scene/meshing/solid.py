"""A subject's surface as one closed piece with a flat base. Lengths are in a region's cells."""

import math
import warnings

import torch
from torch import Tensor

from ngp.errors import NgpWarning
from ngp.geometry import Box
from ngp.geometry.floor import Plane
from ngp.mesh.extraction.cleaning import (
    connected_pieces,
    largest_piece,
    rings_from_rim,
    with_faces,
    without_floaters,
)
from ngp.mesh.extraction.closing import Solid
from ngp.mesh.extraction.fusion import BAND
from ngp.mesh.extraction.region import Region
from ngp.mesh.mesh import Mesh, face_areas
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.meshing.depth_maps import Depths
from ngp.pipeline.scene.subject.stance import base_of

_CUT_OFF = 0.005  # of the area, for a base where the subject is round or ragged below
_SMALLEST_BASE = 0.002  # of the area
_ON_BASE = 0.4
_SKIRT_HEIGHT, _SKIRT_COSINE = 0.03, math.cos(math.radians(50))  # of what is left of a floor
_RIM_WIDTH = 0.012  # of the surface's size
_FEWEST_MATCHES, _FEWEST_VIEWS = 1.5, 0.5  # of a vertex. The second is a part of the usual number.
_EMPTY_VOTES = 1.5  # views that see through a point
_MOST_LOST = 0.1  # of the area, without a warning


def closed(
    scene: SceneBase, region: Region, depths: Depths, mesh: Mesh, crop: Box | None
) -> tuple[Mesh, Plane]:
    """The solid of an open `mesh`, cut off flat by its base and by `crop`. And that base."""

    def is_empty(points: Tensor) -> Tensor:
        distances, weights, _ = torch.stack([torch.stack(x.votes(points)) for x in depths]).sum(0)
        return (weights > _EMPTY_VOTES) & (distances > BAND / 2 * weights)

    if floor := base_of(scene):
        base = _in_voxels(floor, region)
        mesh = _without_skirt(mesh, base)
    else:
        base = _under(mesh, (scene.up @ region.box.axes).float())
    sides = [_in_voxels(side, region) for side in _sides(crop)] if crop else []
    solid = Solid(_without_rims(_without_fringes(mesh, depths)), is_empty, base)
    whole = solid.above([base, *sides])
    areas = face_areas(whole)
    if crop:  # Its bottom may cut above the floor, and at an angle to it.
        bottom = max(sides, key=lambda side: float(side.normal @ base.normal))
        base = max(base, bottom, key=lambda plane: float(areas[_is_flat(whole, plane)].sum()))
    elif areas[_is_flat(whole, base)].sum() < _SMALLEST_BASE * areas.sum():
        base = _under(whole, base.normal)
        whole = solid.above([base])
    piece = largest_piece(whole)
    if (lost := 1 - float(face_areas(piece).sum() / face_areas(whole).sum())) > _MOST_LOST:
        message = (
            f"The mesh is the subject's largest piece, and lacks {lost:.0%} of its surface. "
            "For all pieces, give a crop box in place of --subject."
        )
        warnings.warn(message, NgpWarning, stacklevel=2)
    return piece, base


def flattened(mesh: Mesh, base: Plane, before: Mesh) -> Mesh:
    """With the faces that lay on `base` in `before` exactly on it again, and nothing below it."""
    heights = base.heights(mesh.vertices)
    is_low = (heights < 0).index_fill_(0, before.faces[_is_flat(before, base)].flatten(), True)
    drops = (heights * is_low)[:, None] * base.normal.to(heights)
    return mesh.replace(vertices=mesh.vertices - drops)


def _is_flat(mesh: Mesh, base: Plane) -> Tensor:
    return (base.heights(mesh.vertices) < _ON_BASE)[mesh.faces].all(dim=1)


def _under(mesh: Mesh, up: Tensor) -> Plane:
    heights, order = (mesh.vertices @ up)[mesh.faces].mean(dim=1).sort()
    below = face_areas(mesh)[order].cumsum(0)
    return Plane(up, float(heights[torch.searchsorted(below, _CUT_OFF * below[-1])]))


def _without_skirt(mesh: Mesh, base: Plane) -> Mesh:
    heights = base.heights(mesh.vertices)
    is_level = mesh.vertex_normals() @ base.normal > _SKIRT_COSINE
    is_skirt = is_level & (heights < _SKIRT_HEIGHT * heights.max())
    return with_faces(mesh, ~is_skirt[mesh.faces].all(dim=1))


def _without_fringes(mesh: Mesh, depths: Depths) -> Mesh:
    """Beyond the last match towards a side that no photo shows, the field may have any shape."""
    matches, field = (maps.votes(mesh.vertices).support for maps in depths)
    n_views = matches + field
    is_vague = (matches < _FEWEST_MATCHES) & (n_views < _FEWEST_VIEWS * n_views.median())
    is_vague = is_vague[mesh.faces].all(dim=1)
    pieces = connected_pieces(mesh.faces[is_vague], len(mesh.vertices))
    on_rim = rings_from_rim(mesh, 1) == 0
    is_fringe = is_vague & torch.isin(pieces[mesh.faces[:, 0]], pieces[on_rim])
    return without_floaters(with_faces(mesh, ~is_fringe), keep_near=False)


def _without_rims(mesh: Mesh) -> Mesh:
    """They are ragged and curl, and would lead the closing astray."""
    n_rings = 1 + int(_RIM_WIDTH * (mesh.vertices.amax(0) - mesh.vertices.amin(0)).max())
    is_kept = (rings_from_rim(mesh, n_rings) == n_rings)[mesh.faces].any(dim=1)
    return with_faces(mesh, is_kept) if is_kept.any() else mesh


def _sides(box: Box) -> list[Plane]:
    """Facing inwards."""
    pairs = zip(torch.cat([box.axes.T, -box.axes.T]), box.size.repeat(2), strict=True)
    return [Plane(normal, float(normal @ box.center - size / 2)) for normal, size in pairs]


def _in_voxels(plane: Plane, region: Region) -> Plane:
    normal = plane.normal @ region.box.axes
    return Plane(normal.float(), float(normal @ region.to_voxels(plane.offset * plane.normal)))
