"""Leaving out of a picture what lies outside one box, or inside others."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from torch import Tensor

from ngp.geometry import Box
from ngp.mesh import Mesh
from ngp.pipeline.scene.editing import OccupiedCells, marched_box
from ngp.pipeline.scene.scene import Scene
from ngp.volume import OccupancyGrid


class FieldCrop:
    """As `Scene.cropped` and `Scene.erased`, but quick enough for a box that is being dragged."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._boxes: object = None
        self._clearance: Tensor | None = None  # Training replaces this tensor with each update.

    @contextmanager
    def applied(self, crop: Box | None, erased: tuple[Box, ...]) -> Iterator[None]:
        """Inside this block the scene has a copy of its occupancy grid, with cells emptied."""
        field, whole = self._scene.field, self._scene.field.occupancy
        try:
            if crop or erased:
                field.occupancy = self._emptied(whole, crop, erased)
            yield
        finally:
            field.occupancy = whole

    def _emptied(
        self, whole: OccupancyGrid, crop: Box | None, erased: tuple[Box, ...]
    ) -> OccupancyGrid:
        bounds = self._scene.bounds
        if whole.clearance is not self._clearance:
            self._clearance, self._boxes, self._grid = whole.clearance, None, deepcopy(whole)
            self._cells = OccupiedCells(whole, bounds)
        if (crop, erased) != self._boxes:
            self._boxes, removed = (crop, erased), self._cells.removed(crop, erased)
            # A clearance of 1 says only that the cell itself is empty. Rays then cross such cells
            # without leaping, which costs less than finding the true clearances for every box.
            self._grid.clearance.view(-1)[self._cells.indices] = removed.byte()
            self._grid.box = marched_box(whole, crop, bounds)
        return self._grid


def crop_mesh(mesh: Mesh, box: Box) -> Mesh:
    """The faces of `mesh` that have a corner inside `box`."""
    kept = box.contains(mesh.vertices)[mesh.faces].any(dim=1)
    per_face = {name: getattr(mesh, name) for name in ("faces", "uv_faces", "face_materials")}
    return mesh.replace(**{name: rows[kept] for name, rows in per_face.items() if rows is not None})
