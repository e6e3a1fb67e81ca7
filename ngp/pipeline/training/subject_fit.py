"""Training for the subject alone.

The whole scene is trained until the subject can be found in it. From then on nearly all rays go
where that shows. What they meet around it is still trained, or the subject would grow a fringe in
the colours of its surroundings, but only the subject is published.
"""

import time
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ngp.errors import InputError, NgpWarning
from ngp.geometry import Cameras
from ngp.maths.filters import dilated
from ngp.native.training import OUTLINE_SIDE, PixelPool
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.scene.provenance import ONLY_SUBJECT
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.scene.subject.cells import Cells, restricted, subject_cells
from ngp.pipeline.scene.subject.segmentation import segment, solid_points
from ngp.pipeline.scene.subject.stance import base_provenance
from ngp.pipeline.stereo.morphology import eroded
from ngp.pipeline.training.error_map import slots_touched

# When the subject is looked for: once the fog has cleared, and when its shape is final.
_FIRST_SEARCH, _LAST_SEARCH = 0.35, 0.95
_AWAY, _NEAR = 0, 1  # in a photo's map, whose next value is inside the outline
_NEAR_WIDTH = 4
_MOST_POINTS = 30_000


class SubjectFit:
    """Steers the rays of `pool` to the subject of `whole`, and keeps `published` to it.

    Attributes:
        maps: Once it is found: its outlines, inside which the backdrop may not show.
        is_wanted: Likewise, for each of the pool's slots. The others are to keep no error.
    """

    def __init__(self, whole: Scene, published: Scene, photos: PhotoShare, pool: PixelPool) -> None:
        self._whole, self._published, self._photos, self._pool = whole, published, photos, pool
        self._progress = 0.0
        self._cells: Cells | None = None
        self._base: dict[str, list[float]] = {}
        self.maps: Tensor | None = None
        self.is_wanted: Tensor | None = None

    def follow(self, progress: float) -> float:
        """Bring the published scene up to date after a step. Returns the seconds that it took."""
        began, before, self._progress = time.perf_counter(), self._progress, progress
        if before < _LAST_SEARCH <= progress or before < _FIRST_SEARCH <= progress:
            self._search(is_last=progress >= _LAST_SEARCH)
        self._published.field.step = self._whole.field.step
        return time.perf_counter() - began

    def state_dict(self) -> dict[str, Any]:
        cells = self._cells and self._cells._asdict()
        return {"progress": self._progress, "cells": cells, "base": self._base, "maps": self.maps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._progress = state["progress"]
        if state["cells"]:
            self._publish(Cells(**state["cells"]), state["base"])
        if state["maps"] is not None:
            self._steer(state["maps"])

    def _search(self, is_last: bool) -> None:
        whole = replace(self._whole, cameras=self._published.cameras)

        def search() -> tuple[Cells, dict[str, list[float]], Tensor | None] | str:
            try:
                found = segment(whole)
            except InputError as error:
                return str(error)
            cells = subject_cells(found, whole.field.occupancy)
            base = base_provenance(whole, found.base)
            if is_last:
                return cells, base, None
            points = solid_points(found) if whole.backdrop else found.subject
            return cells, base, _outline_maps(whole.cameras, whole.bounds.denormalize(points))

        result = self._photos.ranks.broadcast(search)
        if not isinstance(result, str):
            cells, base, maps = result
            self._publish(cells, base)
            if maps is not None:
                self._pool.errors.mul_(self._steer(maps))
        elif is_last and self._cells is None:
            warnings.warn(f"The run holds the whole scene. {result}", NgpWarning, stacklevel=2)

    def _publish(self, cells: Cells, base: dict[str, list[float]]) -> None:
        self._cells, self._base, scene = cells, base, self._published
        scene.field, scene.backdrop = restricted(self._whole.field, cells), None
        scene.provenance |= {ONLY_SUBJECT: True, **base}

    def _steer(self, maps: Tensor) -> Tensor:
        self.maps = maps.to(self._pool.errors.device)
        self.is_wanted = slots_touched(self._pool, self._photos, maps != _AWAY)
        return self.is_wanted


def _outline_maps(cameras: Cameras, points: Tensor) -> Tensor:
    """[N, OUTLINE_SIDE, OUTLINE_SIDE] uint8, from `points` [P, 3] that cover the subject."""
    chosen = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:_MOST_POINTS]
    shows = torch.zeros(len(cameras), OUTLINE_SIDE, OUTLINE_SIDE, dtype=torch.bool)
    for flags, camera in zip(shows, cameras.resized(OUTLINE_SIDE, OUTLINE_SIDE), strict=True):
        pixels, depths = camera.project(points[chosen])
        in_view = ((pixels >= 0) & (pixels < OUTLINE_SIDE)).all(dim=2) & (depths > 0)
        flags[pixels[in_view].long().unbind(1)[::-1]] = True
    return _NEAR * dilated(shows, _NEAR_WIDTH).byte() + eroded(dilated(shows, 1), 2)
