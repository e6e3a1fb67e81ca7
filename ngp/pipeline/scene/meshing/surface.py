"""A region's bare surface. What is solid is so by the field's density, or by its fused depth.

Density keeps thin parts and sharp edges, but is hollow, and a soft surface never gets dense. Depth
gives closed bodies of any softness, but wears edges away. Each makes up for the other.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.errors import InputError
from ngp.geometry import to_unit_cube
from ngp.mesh.extraction.cleaning import with_holes_closed, without_floaters, without_hidden_faces
from ngp.mesh.extraction.decimation import decimated, joined_slabs
from ngp.mesh.extraction.fusion import DepthFusion
from ngp.mesh.extraction.isosurface import isosurface
from ngp.mesh.mesh import Mesh
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.meshing.depth_maps import RegionViews
from ngp.pipeline.scene.meshing.region import Region

_USUAL_FACES = 200_000
_RAW_FACES_PER_FACE = 4
# The optical depth of a solid cell. A rope of two such cells hides half of what is behind it.
_SOLID_THICKNESS = 0.33
_LOG_DENSITY_PER_BAND = 6.0  # It rises about so much where the fused distance falls by 1.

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


def surface(views: RegionViews, fusion: DepthFusion, n_faces: int | None) -> Mesh:
    """The cleaned and decimated surface, in the voxel grid's frame and on the CPU."""
    slabs = isosurface(
        partial(signed_distance, views, fusion), fusion.surface_blocks(), views.region.shape
    )
    mesh = joined_slabs(slabs, n_faces or _USUAL_FACES)
    if len(mesh.faces):
        n_faces = n_faces or min(_USUAL_FACES, max(1000, len(mesh.faces) // _RAW_FACES_PER_FACE))
        mesh = decimated(with_holes_closed(without_floaters(mesh)), n_faces)
        mesh = without_hidden_faces(mesh, views.cameras, views.scene.device)
    if not len(mesh.faces):
        raise _no_surface(views)
    return mesh


def signed_distance(views: RegionViews, fusion: DepthFusion, points: Tensor) -> Tensor:
    """[P] for `points` [P, 3]: negative inside, and NaN where no view sees a surface nearby."""
    return torch.minimum(fusion(points), distance_by_density(views, points, _SOLID_THICKNESS))


def distance_by_density(views: RegionViews, points: Tensor, thickness: float) -> Tensor:
    """[P], negative where a cell has more than this optical depth."""
    probe, values = FieldProbe(views.scene, views.region), points.new_ones(len(points))
    occupied = torch.cat([probe.is_occupied(some) for some in points.split(1 << 16)])
    ratios = probe.densities(points[occupied]) * (views.resolved_length / thickness)
    return values.masked_scatter_(occupied, (-ratios.log() / _LOG_DENSITY_PER_BAND).clamp(-1, 1))


def _no_surface(views: RegionViews) -> InputError:
    points = torch.cartesian_prod(*(torch.linspace(0, n - 1, 64) for n in views.region.shape))
    low, high = map(float, FieldProbe(views.scene, views.region).densities(points).aminmax())
    return InputError(
        f"The cameras see no surface in {views.region.box}. The field's density there is from "
        f"{low:.3g} to {high:.3g} per unit of length. Train for longer, or choose another crop box."
    )
