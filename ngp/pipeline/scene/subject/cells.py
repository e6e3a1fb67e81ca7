"""The cells of an occupancy grid that a subject fills, and a field that has only those."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ngp.fields import RadianceField
from ngp.geometry import from_unit_cube, to_unit_cube
from ngp.pipeline.scene.subject.segmentation import Segmentation
from ngp.volume import OccupancyGrid

_CELLS_ACROSS, _FINEST = 128, 384  # a subject, where it touches its floor; the whole grid
# A field's surface is soft, and rays go on behind it. In pixels of the depth views:
_MARGIN, _DEPTH = 2.5, 12.0
_MOST_VIEWS_THROUGH = 2


class Cells(NamedTuple):
    """`mask` [X, Y, Z] bool, which starts at the cell `corner` of a grid of this `resolution`."""

    mask: Tensor
    corner: list[int]
    resolution: int


def subject_cells(found: Segmentation, grid: OccupancyGrid) -> Cells:
    """Those of `grid`, made finer, that are at the subject's surface or hidden behind it."""
    from scipy import ndimage

    subject, others = (to_unit_cube(x, grid.contracted) for x in (found.subject, found.others))
    low, high = subject.aminmax(dim=0)
    wanted = _CELLS_ACROSS / max(float((high - low).max()), 1e-3) / grid.resolution
    factor = max(1, min(math.ceil(wanted), _FINEST // grid.resolution))
    resolution = factor * grid.resolution
    pixel = found.views.pixel * resolution / (4 if grid.contracted else 2)  # in cells
    margin = max(1.5, _MARGIN * pixel)
    corner = (low * resolution - margin).long().clamp_min(0)
    shape = (high * resolution + margin + 1).long().clamp_max(resolution) - corner

    def distances_to(points: Tensor) -> Tensor:
        cells = (points * resolution).long() - corner
        cells = cells[((cells >= 0) & (cells < shape)).all(dim=1)]
        if not len(cells):
            return torch.full(shape.tolist(), math.inf)
        is_empty = torch.ones(shape.tolist(), dtype=torch.bool)
        is_empty[cells.unbind(1)] = False
        return torch.from_numpy(ndimage.distance_transform_edt(is_empty.numpy()))

    distances = distances_to(subject)
    mask = (distances <= distances_to(others)) & (distances < max(margin, _DEPTH * pixel))
    mask = torch.from_numpy(ndimage.binary_fill_holes((mask | (distances < margin)).numpy()))
    cells = mask.nonzero() + corner
    is_kept = grid.occupied.cpu()[(cells // factor).unbind(1)]
    points = from_unit_cube((cells + 0.5) / resolution, grid.contracted)
    for plane in found.planes:
        is_kept &= plane.heights(points) > 0.5 * found.views.pixel / pixel
    is_kept &= found.views.count_in(points, found.views.plain) <= _MOST_VIEWS_THROUGH
    is_deep = is_kept & (distances[mask] >= margin)
    is_kept[is_deep] = found.views.count(points[is_deep], 0.0)[1] <= _MOST_VIEWS_THROUGH
    return Cells(mask.masked_scatter(mask, is_kept), corner.tolist(), resolution)


def restricted(field: RadianceField, cells: Cells) -> RadianceField:
    """A field with the same weights, not copies of them, that is empty outside `cells`."""
    device = field.occupancy.clearance.device
    occupied = torch.zeros([cells.resolution] * 3, dtype=torch.bool, device=device)
    ends = zip(cells.corner, cells.mask.shape, strict=True)
    occupied[tuple(slice(start, start + length) for start, length in ends)] = cells.mask.to(device)
    grid = OccupancyGrid(cells.resolution, contracted=field.occupancy.contracted).to(device)
    grid.set_occupied(occupied)
    shared = {id(part): part for part in field.children()}
    return copy.deepcopy(field, shared | {id(field.occupancy): grid})
