"""Leaving out of a picture what lies outside a box."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

import torch
from torch import Tensor

from ngp.geometry import Box
from ngp.maths.contraction import from_unit_cube
from ngp.mesh import Mesh
from ngp.pipeline.scene.scene import Scene
from ngp.volume import OccupancyGrid


class FieldCrop:
    """Crops a scene's renders by emptying cells in a copy of its occupancy grid."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._box: Box | None = None
        self._clearance: Tensor | None = None  # Training replaces this tensor with each update.

    @contextmanager
    def applied(self, box: Box | None) -> Iterator[None]:
        """Inside this block the scene is empty outside `box`, to within a cell."""
        field, whole = self._scene.field, self._scene.field.occupancy
        try:
            if box is not None:
                field.occupancy = self._cropped(whole, box)
            yield
        finally:
            field.occupancy = whole

    def _cropped(self, whole: OccupancyGrid, box: Box) -> OccupancyGrid:
        if whole.clearance is not self._clearance:
            self._clearance, self._box, self._grid = whole.clearance, None, deepcopy(whole)
            self._cells = whole.occupied.flatten().nonzero()[:, 0]
            side = whole.resolution
            places = torch.stack([self._cells // side**2, self._cells // side, self._cells]) % side
            self._points = from_unit_cube((places.T + 0.5) / side, whole.contracted).T  # [3, N]
        if box is not self._box:
            self._box, bounds = box, self._scene.bounds
            center, half = bounds.normalize(box.center), box.size / (2 * bounds.radius)
            offsets = self._points - center.to(self._points)[:, None]
            outside = ((box.axes / half).T.to(offsets) @ offsets).abs_().amax(dim=0) > 1
            # A clearance of 1 says only that the cell itself is empty. Rays then cross such cells
            # without leaping, which costs less than finding the true clearances for every box.
            self._grid.clearance.view(-1)[self._cells] = outside.byte()
            reach = box.axes.abs() @ half
            hull = torch.stack([center - reach, center + reach]).to(whole.box)
            self._grid.box = hull.clamp(whole.box[0], whole.box[1])
        return self._grid


def crop_mesh(mesh: Mesh, box: Box) -> Mesh:
    """The faces of `mesh` that have a corner inside `box`."""
    kept = box.contains(mesh.vertices)[mesh.faces].any(dim=1)
    per_face = {name: getattr(mesh, name) for name in ("faces", "uv_faces", "face_materials")}
    return mesh.replace(**{name: rows[kept] for name, rows in per_face.items() if rows is not None})
