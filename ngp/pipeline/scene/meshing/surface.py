"""A region's bare surface. What is solid is so by the field's density, or by its fused depth.

Density keeps thin parts and sharp edges, but is hollow, and a soft surface never gets dense. Depth
gives closed bodies of any softness, but wears edges away. Each makes up for the other.
"""

from functools import partial

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.mesh.extraction.cleaning import with_holes_closed, without_floaters, without_hidden_faces
from ngp.mesh.extraction.decimation import decimated, joined_slabs
from ngp.mesh.extraction.fusion import DepthFusion
from ngp.mesh.extraction.isosurface import isosurface
from ngp.mesh.mesh import Mesh
from ngp.pipeline.scene.meshing.depth_maps import Survey
from ngp.pipeline.scene.meshing.field_probe import FieldProbe

_USUAL_FACES = 200_000
_RAW_FACES_PER_FACE = 4
# The optical depth of a solid cell. A rope of two such cells hides half of what is behind it.
_SOLID_THICKNESS = 0.33
_LOG_DENSITY_PER_BAND = 6.0  # It rises about so much where the fused distance falls by 1.


def surface(survey: Survey, fusion: DepthFusion, n_faces: int | None) -> Mesh:
    """The cleaned and decimated surface, in the lattice's frame and on the CPU."""
    slabs = isosurface(
        partial(emptiness, survey, fusion), fusion.surface_blocks(), survey.region.shape
    )
    mesh = joined_slabs(slabs, n_faces or _USUAL_FACES)
    if len(mesh.faces):
        n_faces = n_faces or min(_USUAL_FACES, max(1000, len(mesh.faces) // _RAW_FACES_PER_FACE))
        mesh = decimated(with_holes_closed(without_floaters(mesh)), n_faces)
        mesh = without_hidden_faces(mesh, survey.cameras, survey.scene.device)
    if not len(mesh.faces):
        raise _no_surface(survey)
    return mesh


def emptiness(survey: Survey, fusion: DepthFusion, points: Tensor) -> Tensor:
    """[P] for `points` [P, 3]: negative inside, and NaN where no view sees a surface nearby."""
    return torch.minimum(fusion(points), thinness(survey, points, _SOLID_THICKNESS))


def thinness(survey: Survey, points: Tensor, thickness: float) -> Tensor:
    """[P], negative where a cell has more than this optical depth."""
    probe, values = FieldProbe(survey.scene, survey.region), points.new_ones(len(points))
    occupied = torch.cat([probe.is_occupied(some) for some in points.split(1 << 16)])
    ratios = probe.densities(points[occupied]) * (survey.grain / thickness)
    return values.masked_scatter_(occupied, (-ratios.log() / _LOG_DENSITY_PER_BAND).clamp(-1, 1))


def _no_surface(survey: Survey) -> InputError:
    points = torch.cartesian_prod(*(torch.linspace(0, n - 1, 64) for n in survey.region.shape))
    low, high = map(float, FieldProbe(survey.scene, survey.region).densities(points).aminmax())
    return InputError(
        f"The cameras see no surface in {survey.region.box}. The field's density there is from "
        f"{low:.3g} to {high:.3g} per unit of length. Train for longer, or choose another crop box."
    )
