"""Which faces each pixel sees: every face is tried at every pixel of its bounding box."""

import torch
from torch import Tensor

from ngp.maths.packing import nearest_layers, pack, runs
from ngp.native.inputs import Coverage, Hits, Screen
from ngp.reference.raster import locate


def rasterize(
    screen: Screen, coverage: Coverage, vertices: Tensor, faces: Tensor, first_faces: Tensor
) -> Hits:
    triangles = vertices[faces]
    tried, pixels = _candidates(screen, coverage, triangles, first_faces)
    corners = locate.around(screen, triangles[tried], pixels)
    blurred = locate.squared_distances(corners) < _squared_blur(coverage, triangles)[tried]
    depths = (locate.barycentrics(screen, corners) * corners[..., 2]).sum(1)
    hits = ((_holds_origin(coverage, corners) | blurred) & (depths > 0)).nonzero()[:, 0]

    hits = hits[depths[hits].argsort(stable=True)]
    hits = hits[pixels[hits].argsort(stable=True)]
    n_pixels = (len(first_faces) - 1) * screen.height * screen.width
    kept = nearest_layers(pixels[hits], coverage.n_layers)
    return pack(pixels[hits[kept]], tried[hits[kept]], n_pixels)


def _candidates(
    screen: Screen, coverage: Coverage, triangles: Tensor, first_faces: Tensor
) -> tuple[Tensor, Tensor]:
    xy, depths = triangles[..., :2], triangles[..., 2]
    usable = ((xy.abs() < 1e15).all(2) & (depths > 0) & (depths < 1e38)).all(1)
    size = xy.new_tensor([screen.width, screen.height])
    xy = torch.where(usable[:, None, None], xy, -1e15)
    low = (xy.amin(1) - coverage.blur_radius - 0.5).clamp(0 * size, size).ceil().long()
    extent = (xy.amax(1) + coverage.blur_radius + 0.5).clamp(0 * size, size).long() - low
    faces, places = runs(extent.clamp_min(0).prod(1))
    images = torch.searchsorted(first_faces, faces, right=True) - 1
    columns, rows = (
        low[faces, 0] + places % extent[faces, 0],
        low[faces, 1] + places // extent[faces, 0],
    )
    return faces, (images * screen.height + rows) * screen.width + columns


def _holds_origin(coverage: Coverage, corners: Tensor) -> Tensor:
    """An origin exactly on a side counts as a hair to the right, and less than that below."""
    a, b = locate.ends(corners)
    nudged = torch.where(a[..., 1] != b[..., 1], a[..., 1] - b[..., 1], b[..., 0] - a[..., 0])
    exact = locate.areas(corners.double())
    sides = torch.where(exact != 0, exact, nudged)
    return (sides < 0).all(1) | ((sides > 0).all(1) & (not coverage.cull_backfaces))


def _squared_blur(coverage: Coverage, triangles: Tensor) -> Tensor:
    """None for a face that is culled, or thinner than the rounding of its coordinates."""
    first = triangles[:, :1, :2]
    spokes = triangles[..., :2] - first
    area, length = locate.areas(spokes)[:, 0], spokes.abs().sum((1, 2))
    least = 1e-7 * (first.abs().sum((1, 2)) + length) * length
    return ((-area if coverage.cull_backfaces else area.abs()) > least) * coverage.blur_radius**2
