"""Finds from the photos where the scene is, and whether it is an object or has no end."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool3d, max_pool2d, max_pool3d

from ngp.errors import InputError
from ngp.geometry.bounds import Bounds, find_focus
from ngp.geometry.cameras import Cameras
from ngp.geometry.hull import carve, cell_centers
from ngp.io.datasets.photos import Photos
from ngp.io.datasets.views import map_on_threads
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.volume import OccupancyGrid

PATCH_SIZE = 8

_HULL_RESOLUTION = 64
_HULL_VIEWS = 32
# Transparency that fails these is a cut-out sky or a frame, not the outline of an object.
_MIN_EMPTY_SHARE = 0.25  # of the pixels
_MIN_EMPTY_BORDER_SHARE = 0.6
# A cell that few cameras see may only have escaped the carving, so it counts towards the cube only
# if the silhouettes have parts that nothing else explains.
_VIEW_SHARES = (0.5, 0.35, 0.25, 0.15, 0.09)
_MOST_UNEXPLAINED, _CUBE_SLACK = 0.002, 1.05
# An unbounded scene's subject, as a part of the cameras' distance from it.
_SUBJECT_SIZE = 0.6
_ROUGH_CUBE_GROWTH = 1.04
_ROUGH_HULL_CELLS = 1


class Framing(NamedTuple):
    """Bounds, with the cells [G, G, G] over them that stay empty, and those that start so."""

    bounds: Bounds
    empty_cells: Tensor | None = None
    unlikely_cells: Tensor | None = None

    def carve(self, grid: OccupancyGrid) -> None:
        def possible(cells: Tensor) -> Tensor:
            pooled = adaptive_max_pool3d((~cells)[None].float(), grid.resolution)
            return (pooled[0] > 0).to(grid.clearance.device)

        if self.empty_cells is not None:
            grid.forbid(~possible(self.empty_cells))
        if self.unlikely_cells is not None:
            grid.set_occupied(grid.occupied & possible(self.unlikely_cells))


def covered_patches(photos: PhotoShare) -> list[Tensor]:
    """For each of all ranks' photos, [rows, columns] bool: the patches that may hold something."""

    def covered(index: int) -> Tensor:
        # Read as little-endian words, pixels are ordered by their alpha.
        words = photos.image(index).numpy().view("<u4")[..., 0]
        rows = words[::PATCH_SIZE].copy()
        for k in range(1, PATCH_SIZE):
            more = words[k::PATCH_SIZE]
            np.maximum(rows[: len(more)], more, out=rows[: len(more)])
        largest = np.maximum.reduceat(rows, np.arange(0, rows.shape[1], PATCH_SIZE), axis=1)
        mask = torch.from_numpy(largest >> 24 > 0)
        if photos.usable is not None:
            hidden = photos.part(photos.usable, index).logical_not()[None].float()
            mask |= max_pool2d(hidden, PATCH_SIZE, ceil_mode=True)[0] > 0
        return mask

    masks = photos.all_gather(map_on_threads(covered, range(len(photos))))
    if not any(mask.any() for mask in masks):
        raise InputError("Every training photo is wholly transparent. Check their alpha.")
    return masks


def n_covered_pixels(covered: list[Tensor]) -> int:
    return PATCH_SIZE**2 * sum(int(mask.sum()) for mask in covered)


def frame_scene(
    photos: PhotoShare,
    covered: list[Tensor],
    rough_poses: bool = False,
    points: Tensor | None = None,
) -> Framing:
    """A tight cube if the silhouettes in `covered` enclose an object; else contracted bounds.

    Silhouettes from `rough_poses` cut into the object, so then both cube and hull get a margin.
    """
    found = _frame(photos.outlines(), covered, rough_poses, points)
    return photos.ranks.broadcast(lambda: found)


def _frame(
    photos: Photos, covered: list[Tensor], rough_poses: bool, points: Tensor | None
) -> Framing:
    focus, distance = find_focus(photos.cameras, points)
    unbounded = Framing(Bounds(focus, _SUBJECT_SIZE * distance, contracted=True))
    views = np.unique(np.linspace(0, len(photos) - 1, _HULL_VIEWS).astype(int)).tolist()
    cameras, masks = photos.cameras[views], [covered[view] for view in views]
    if not _shows_silhouettes([photos.image(view).numpy()[..., 3] for view in views]):
        return unbounded

    # The first pass finds roughly where the object is, and the second looks closely there.
    bounds, rays = Bounds(focus, distance), _inner_rays(cameras, masks)
    for side in (_HULL_RESOLUTION // 2, _HULL_RESOLUTION):
        searched = bounds
        cells, view_shares = carve(cameras, masks, PATCH_SIZE, searched, side)
        core = cells[view_shares >= _VIEW_SHARES[0]]
        if not len(core) or (
            side < _HULL_RESOLUTION and (core.min() == 0 or core.max() == side - 1)
        ):
            return unbounded
        for share in _VIEW_SHARES:
            seen = cells[view_shares >= share]
            corners = torch.stack([seen.amin(dim=0) - 0.5, seen.amax(dim=0) + 0.5])
            low, high = cell_centers(searched, corners, side)
            bounds = Bounds((low + high) / 2, (high - low).max() / 2)
            if _explains(bounds, *rays):
                break

    hull = torch.zeros(side, side, side, dtype=torch.bool)
    hull[cells.unbind(1)] = True
    if rough_poses:
        bounds = Bounds(bounds.center, _ROUGH_CUBE_GROWTH * bounds.radius)
        hull = (
            max_pool3d(hull[None].float(), 2 * _ROUGH_HULL_CELLS + 1, 1, _ROUGH_HULL_CELLS)[0] > 0
        )
    return Framing(bounds, ~_reframed(hull, searched, bounds))


def n_pixels_across(cameras: Cameras, bounds: Bounds) -> float:
    """How many pixels one side of the subject's cube covers in a typical photo."""
    distances = bounds.normalize(cameras.centers).norm(dim=1).clamp_min(1)
    return float((2 * cameras.intrinsics[:, :2].mean(dim=1) / distances).detach().median())


def _inner_rays(cameras: Cameras, masks: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Origins and directions [R, 3] through the corners at which four covered patches meet."""
    rays = []
    for camera, mask in zip(cameras, masks, strict=True):
        corners = (mask[1:, 1:] & mask[1:, :-1] & mask[:-1, 1:] & mask[:-1, :-1]).nonzero()
        rays.append(camera.rays(PATCH_SIZE * (corners[:: len(corners) // 256 + 1].flip(1) + 1)))
    origins, directions = (torch.cat(parts, dim=1)[0].detach() for parts in zip(*rays, strict=True))
    return origins, directions


def _explains(bounds: Bounds, origins: Tensor, directions: Tensor) -> bool:
    """Whether nearly all the rays meet the cube."""
    starts = bounds.normalize(origins) / _CUBE_SLACK
    first, last = (-1 - starts) / directions, (1 - starts) / directions
    misses = first.minimum(last).amax(dim=1) > first.maximum(last).amin(dim=1)
    return int(misses.sum()) <= _MOST_UNEXPLAINED * len(misses)


def _shows_silhouettes(alphas: list[np.ndarray]) -> bool:
    empty = [(alpha[2::5, 2::5] == 0).mean() if min(alpha.shape) > 2 else 0 for alpha in alphas]
    borders = [np.concatenate([alpha[0], alpha[-1], alpha[:, 0], alpha[:, -1]]) for alpha in alphas]
    empty_border = (np.concatenate(borders) == 0).mean()
    return bool(np.mean(empty) >= _MIN_EMPTY_SHARE and empty_border >= _MIN_EMPTY_BORDER_SHARE)


def _reframed(cells: Tensor, old: Bounds, new: Bounds) -> Tensor:
    """A bool grid over `old` as one over the smaller `new`: true where it overlaps a true cell."""
    side = len(cells)
    edges = new.denormalize(torch.linspace(-1, 1, side + 1)[:, None].expand(-1, 3))
    indices = ((old.normalize(edges) + 1) * side / 2).long().clamp(0, side - 1)
    for axis, index in enumerate(indices.T):
        cells = cells.index_select(axis, index[:-1]) | cells.index_select(axis, index[1:])
    return cells
