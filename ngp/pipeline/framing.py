"""Finds from the photos where the scene is, and whether it is an object or has no end."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ngp.geometry.bounds import Bounds, find_focus
from ngp.geometry.hull import carve, cell_centers
from ngp.io.photos import Photos

PATCH_SIZE = 8

_HULL_RESOLUTION = 64
_HULL_VIEWS = 32
_MIN_EMPTY_SHARE = 0.05  # of the patches; with fewer, transparency is no silhouette
_MIN_VIEW_SHARE = 0.5  # a cell that fewer cameras see may only have escaped the carving
_MARGIN = 1.02
# An unbounded scene's subject, as a part of the cameras' distance from it.
_SUBJECT_SIZE = 0.6


class Framing(NamedTuple):
    bounds: Bounds
    empty_cells: Tensor | None  # [G, G, G] bool over the bounds: what silhouettes rule out


def covered_patches(photos: Photos) -> list[Tensor]:
    """For each photo, [rows, columns] bool: the patches that are not wholly transparent."""
    masks = []
    for index in range(len(photos)):
        # Read as little-endian words, pixels are ordered by their alpha.
        words = photos.image(index).numpy().view("<u4")[..., 0]
        rows = words[::PATCH_SIZE].copy()
        for k in range(1, PATCH_SIZE):
            more = words[k::PATCH_SIZE]
            np.maximum(rows[: len(more)], more, out=rows[: len(more)])
        largest = np.maximum.reduceat(rows, np.arange(0, rows.shape[1], PATCH_SIZE), axis=1)
        masks.append(torch.from_numpy(largest >> 24 > 0))
    return masks


def frame_scene(photos: Photos, covered: list[Tensor]) -> Framing:
    """A tight cube if the silhouettes in `covered` enclose an object; else contracted bounds."""
    focus, distance = find_focus(photos.cameras)
    unbounded = Framing(Bounds(focus, _SUBJECT_SIZE * distance, contracted=True), None)
    views = np.unique(np.linspace(0, len(photos) - 1, _HULL_VIEWS).astype(int)).tolist()
    cameras, masks = photos.cameras[views], [covered[view] for view in views]
    if 1 - np.mean([mask.numpy().mean() for mask in masks]) < _MIN_EMPTY_SHARE:
        return unbounded

    search = Bounds(focus, distance)
    cells, view_shares = carve(cameras, masks, PATCH_SIZE, search, _HULL_RESOLUTION)
    cells = cells[view_shares >= _MIN_VIEW_SHARE]
    if not len(cells) or cells.min() == 0 or cells.max() == _HULL_RESOLUTION - 1:
        return unbounded
    corners = torch.stack([cells.amin(dim=0) - 0.5, cells.amax(dim=0) + 0.5])
    low, high = cell_centers(search, corners, _HULL_RESOLUTION)
    bounds = Bounds((low + high) / 2, _MARGIN * (high - low).max() / 2)

    cells, _ = carve(cameras, masks, PATCH_SIZE, bounds, _HULL_RESOLUTION)
    empty_cells = torch.ones((_HULL_RESOLUTION,) * 3, dtype=torch.bool)
    empty_cells[cells.unbind(1)] = False
    return Framing(bounds, empty_cells)
