"""The field, asked directly about points of a region's lattice, and not along rays."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.geometry import to_unit_cube
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.meshing.region import Region

_POINTS_AT_ONCE = 1 << 15


class FieldProbe:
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
        on_lattice, sides = (sides @ box.axes).to(points), sides.to(points)
        for some, outwards in zip(
            points.split(_POINTS_AT_ONCE), normals.split(_POINTS_AT_ONCE), strict=True
        ):
            # Colours are trained only where the field is dense, and for the cameras' directions.
            probes = self._in_unit_cube(
                some + torch.arange(-2, 3).to(some)[:, None, None] * outwards
            )
            densest = probes.take_along_dim(field.density(probes).argmax(0)[None, :, None], 0)[0]
            colors.append(field.color(densest, -sides[(outwards @ on_lattice.T).argmax(1)]))
        return torch.cat(colors)

    def _in_unit_cube(self, points: Tensor) -> Tensor:
        bounds = self._scene.bounds
        normalised = bounds.normalize(self._region.to_dataset(points.cpu())).float()
        return to_unit_cube(normalised, bounds.contracted).to(self._device)
