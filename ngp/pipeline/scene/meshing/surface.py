"""A region's bare surface, from stereo's matches and the field.

Matches are exact, and count most. Between them the field decides, by its depth or by its density.
Density keeps thin parts and sharp edges, but is hollow, and a soft surface never gets dense. Depth
gives closed bodies of any softness, but wears edges away.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.errors import InputError
from ngp.geometry import to_unit_cube
from ngp.mesh.extraction.cleaning import (
    manifold,
    with_holes_closed,
    without_floaters,
)
from ngp.mesh.extraction.fairing import GreyViews, faired
from ngp.mesh.extraction.fusion import BAND, surface_blocks
from ngp.mesh.extraction.marching_cubes import isosurface
from ngp.mesh.extraction.region import Region
from ngp.mesh.mesh import Mesh
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.meshing.depth_maps import Depths

PIXELS_PER_CELL = 1.3  # A finer voxel grid finds no more in the photos.

_FIELD_WEIGHT = 0.15  # of its votes, beside a match's
# Each view has this much of a vote for solid, so that a stray hole in one does not hollow a body.
_SOLID_VOTE = 0.003
_FEWEST_VIEWS_TO_AGREE = 8
# The optical depth of a solid cell. A rope of two such cells hides half of what is behind it.
_SOLID_THICKNESS = 0.33
_LOG_DENSITY_PER_CELL = 2.0  # It rises about so much where the fused distance falls by 1.

_POINTS_AT_ONCE = 1 << 15


class FieldProbe:
    """The field, asked directly about points of a region's voxel grid, and not along rays."""

    def __init__(self, scene: SceneBase, region: Region) -> None:
        self._scene, self._region, self._device = scene, region, scene.device

    def densities(self, points: Tensor) -> Tensor:
        """[P] for `points` [P, 3], for each unit of the dataset's length."""
        field, parts = self._scene.field, map(self._in_unit_cube, points.split(_POINTS_AT_ONCE))
        return torch.cat([field.density(x).to(points) for x in parts]) / self._scene.bounds.radius

    def is_occupied(self, points: Tensor) -> Tensor:
        """[P] bool. Elsewhere rays take no samples, so the density is untrained and never shows."""
        clearance = self._scene.field.occupancy.clearance
        cells = (self._in_unit_cube(points) * len(clearance)).long().clamp_max_(len(clearance) - 1)
        return (clearance[cells.unbind(1)] == 0).to(points.device)

    def distances(self, points: Tensor, pixel: float) -> Tensor:
        """[P] in cells, negative where a cell is opaque enough, or a `pixel` if that is longer."""
        length, occupied = (
            self._region.cell * max(1, PIXELS_PER_CELL * pixel),
            self.is_occupied(points),
        )
        logs = (self.densities(points[occupied]) * (length / _SOLID_THICKNESS)).log()
        found = (-logs / _LOG_DENSITY_PER_CELL).clamp(-BAND, BAND)
        return points.new_full((len(points),), BAND).masked_scatter_(occupied, found)

    def colors(self, points: Tensor, normals: Tensor) -> Tensor:
        """[P, 3] for `points` [P, 3] on or near a surface that has these `normals`."""
        field, box, colors = self._scene.field, self._region.box, []
        sides = normalize(self._scene.cameras.centers - box.center)
        along_axes, sides = (sides @ box.axes).to(points), sides.to(points)
        for some, outwards in zip(
            points.split(_POINTS_AT_ONCE), normals.split(_POINTS_AT_ONCE), strict=True
        ):
            # Colours are trained only where the field is dense, and for the cameras' directions.
            probes = self._in_unit_cube(
                some + torch.arange(-2, 3).to(some)[:, None, None] * outwards
            )
            densest = probes.take_along_dim(field.density(probes).argmax(0)[None, :, None], 0)[0]
            colors.append(field.color(densest, -sides[(outwards @ along_axes.T).argmax(1)]))
        return torch.cat(colors)

    def _in_unit_cube(self, points: Tensor) -> Tensor:
        bounds = self._scene.bounds
        normalised = bounds.normalize(self._region.to_dataset(points.cpu())).float()
        return to_unit_cube(normalised, bounds.contracted).to(self._device)


def blocks_of(depths: Depths, region: Region) -> Tensor:
    """[B, 3], those in which two views see a surface, or one of a few."""
    return surface_blocks(depths, region.shape, _n_needed(depths))


def fused_surface(
    scene: SceneBase, region: Region, depths: Depths, blocks: Tensor, pixel: float
) -> Mesh:
    """A manifold mesh with about a vertex a cell, in the voxel grid's frame and on the CPU."""
    distances = partial(signed_distance, FieldProbe(scene, region), depths, pixel)
    mesh = manifold(isosurface(distances, blocks, region.shape))
    if not len(mesh.faces):
        raise no_surface(scene, region)
    return without_floaters(mesh, keep_near=not scene.bounds.contracted)


def exact_surface(mesh: Mesh, views: GreyViews, device: torch.device) -> Mesh:
    """The `fused_surface` with its small holes closed, fitted to the photos."""
    closed = with_holes_closed(mesh)
    return faired(closed, views, torch.arange(len(closed.vertices)) >= len(mesh.vertices), device)


def signed_distance(probe: FieldProbe, depths: Depths, pixel: float, points: Tensor) -> Tensor:
    """[P] for `points` [P, 3]: negative inside, and NaN where too few views see a surface near."""
    matches, field = depths.matches.votes(points), depths.field.votes(points)
    is_known = matches.support + field.support > _n_needed(depths) - 0.6
    solid = _SOLID_VOTE * len(depths.field.cameras)
    weights = field.weights + solid
    by_field = (field.distances - BAND * solid) / weights
    weights *= _FIELD_WEIGHT
    # Density is slow to ask, and matches leave it little say.
    rows = (is_known & (weights > 0.1 * matches.weights)).nonzero()[:, 0]
    by_field[rows] = by_field[rows].minimum(probe.distances(points[rows], pixel))
    distances = (matches.distances + weights * by_field) / (matches.weights + weights)
    return distances.where(is_known, torch.nan)


def _n_needed(depths: Depths) -> int:
    return 2 if len(depths.field.cameras) >= _FEWEST_VIEWS_TO_AGREE else 1


def no_surface(scene: SceneBase, region: Region) -> InputError:
    points = torch.cartesian_prod(*(torch.linspace(0, n - 1, 64) for n in region.shape))
    low, high = map(float, FieldProbe(scene, region).densities(points).aminmax())
    return InputError(
        f"The cameras see no surface in {region.box}. The field's density there is from "
        f"{low:.3g} to {high:.3g} per unit of length. Train for longer, or choose another crop box."
    )
