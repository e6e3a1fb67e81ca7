"""Cropping a scene to a box and erasing boxes from it, to within a cell of its occupancy grid.

A scene notes its boxes in its provenance, so that splats can be cut as its field is.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry import Bounds, Box, from_unit_cube
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.provenance import HAD_BACKDROP
from ngp.volume import OccupancyGrid

_Scene = TypeVar("_Scene", bound=SceneBase)

_CROPS, _ERASED = "crop_boxes", "erased_boxes"  # of `Scene.provenance`


class OccupiedCells:
    """Those of a grid, ready to be tested against one box after another."""

    def __init__(self, grid: OccupancyGrid, bounds: Bounds) -> None:
        self._bounds, side = bounds, grid.resolution
        self.indices = grid.occupied.flatten().nonzero()[:, 0]
        places = torch.stack([self.indices // side**2, self.indices // side, self.indices]) % side
        self._points = from_unit_cube((places.T + 0.5) / side, grid.contracted).T  # [3, N]

    def removed(self, crop: Box | None, erased: Sequence[Box]) -> Tensor:
        """[N] bool: which have their centre outside `crop`, or inside one of `erased`."""
        mask = ~self._inside(crop) if crop else torch.zeros_like(self.indices, dtype=torch.bool)
        for box in erased:
            mask |= self._inside(box)
        return mask

    def _inside(self, box: Box) -> Tensor:
        center, half = self._bounds.normalize(box.center), box.size / (2 * self._bounds.radius)
        offsets = self._points - center.to(self._points)[:, None]
        return ((box.axes / half).T.to(offsets) @ offsets).abs_().amax(dim=0) <= 1


def marched_box(grid: OccupancyGrid, crop: Box | None, bounds: Bounds) -> Tensor:
    """`grid.box`, drawn in to `crop`."""
    if crop is None:
        return grid.box
    hull = torch.stack(bounds.normalize(crop.corners).aminmax(dim=0)).to(grid.box)
    return hull.clamp(grid.box[0], grid.box[1])


def edited(scene: _Scene, crop: Box | None = None, erased: Sequence[Box] = ()) -> _Scene:
    """A scene that shares the weights of `scene`."""
    for box in (*erased, *([] if crop is None else [crop])):
        if not isinstance(box, Box):
            raise TypeError(f"expected an ngp.Box, such as Box.between(low, high), got {box!r}")
    if crop is None and not erased:
        return scene
    whole = scene.field.occupancy
    cells, grid, occupied = OccupiedCells(whole, scene.bounds), copy.deepcopy(whole), whole.occupied
    occupied.view(-1)[cells.indices] = ~cells.removed(crop, erased)
    if crop and not occupied.any():
        raise InputError(f"There is nothing in the crop box, {crop}.")
    grid.set_occupied(occupied)
    grid.box = marched_box(grid, crop, scene.bounds)
    shared = {id(part): part for part in scene.field.children()} | {id(whole): grid}
    provenance = dict(scene.provenance)
    for key, boxes in ((_CROPS, [crop] if crop else []), (_ERASED, erased)):
        provenance[key] = [*provenance.get(key, []), *map(box_record, boxes)]
    if crop and scene.backdrop:
        provenance[HAD_BACKDROP] = True
    field, backdrop = copy.deepcopy(scene.field, shared), None if crop else scene.backdrop
    return replace(scene, field=field, backdrop=backdrop, provenance=provenance)


def is_cropped(scene: SceneBase) -> bool:
    return bool(scene.provenance.get(_CROPS))


def is_edited(scene: SceneBase) -> bool:
    return is_cropped(scene) or bool(scene.provenance.get(_ERASED))


def keeps(scene: SceneBase, points: Tensor) -> Tensor:
    """[N] bool: which of `points` [N, 3] its boxes leave."""
    kept = points.new_ones(len(points), dtype=torch.bool)
    for record in scene.provenance.get(_CROPS, []):
        kept &= Box(**record).contains(points)
    for record in scene.provenance.get(_ERASED, []):
        kept &= ~Box(**record).contains(points)
    return kept


def box_record(box: Box) -> dict[str, Any]:
    """Plain JSON values, from which `Box(**record)` makes it again."""
    return {"center": box.center.tolist(), "size": box.size.tolist(), "axes": box.axes.tolist()}
