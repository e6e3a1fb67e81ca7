"""Marching cubes (Lorensen and Cline 1987), on a whole voxel grid or near given places of one.

Grid points have whole coordinates from 0. A cell's corner k lies at the bits of k, x the highest.
Its edge 3 k + a leaves corner k along axis a.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.errors import InputError
from ngp.geometry import Box
from ngp.mesh.mesh import Mesh, in_fitting_precision
from ngp.ops.checks import check_floats, compute_dtype

BLOCK = 4  # grid points a side

_CORNERS = torch.tensor(list(product((0, 1), repeat=3)))
_MOST_TRIANGLES = 5  # in a cell
_CLOSEST = 1e-3  # to a grid point, on which several vertices would coincide
_BLOCKS_AT_ONCE = 1 << 13


def marching_cubes(values: Tensor, level: float = 0.0, *, box: Box | None = None) -> Mesh:
    """The surface where `values` [X, Y, Z] cross `level`, facing the higher ones.

    So a signed distance that is negative inside gives faces that run counter-clockwise from
    outside. For a density, negate it and the level. No edge has more than two faces, and the
    surface is closed unless it reaches the grid's side or a value that is not finite. It is on the
    device of `values`, and gradients reach those through the vertices.

    Args:
        box: The first and last grid points are its corners. By default point (i, j, k) lies there.
    """
    check_floats("values", values, (None, None, None))
    if min(values.shape) < 2:
        raise InputError(f"values needs 2 or more points on each axis, got {list(values.shape)}")
    if not isinstance(box, Box | None):
        raise TypeError(f"box must be an ngp.Box, such as Box.between(low, high), got {box!r}")
    origin = torch.zeros(1, 3, dtype=torch.int64, device=values.device)
    mesh = _march(values.to(compute_dtype(values))[None] - level, origin, values.shape)
    if box is None:
        return mesh
    center, size, axes = (x.to(values.device) for x in (box.center, box.size, box.axes))
    local = (mesh.vertices / (size.new_tensor(values.shape) - 1) - 0.5) * size
    mesh = mesh.replace(vertices=center + local @ axes.T)
    return mesh if values.dtype == torch.float64 else in_fitting_precision(mesh)


def isosurface(values_at: Callable[[Tensor], Tensor], blocks: Tensor, shape: Sequence[int]) -> Mesh:
    """`marching_cubes` of a function, which is asked only in `blocks` [B, 3] and their neighbours.

    `values_at` maps points [P, 3] to values [P], and `shape` is that of the whole grid.
    """
    if not len(blocks):
        return Mesh(torch.empty(0, 3, dtype=torch.float32), blocks)
    size = torch.tensor(shape)
    counts = (size + BLOCK - 1) // BLOCK + 1
    for step in torch.eye(3, dtype=torch.int64):
        blocks = torch.cat([blocks - step, blocks, blocks + step])
        keys = row_major(blocks[((blocks >= 0) & (blocks < counts - 1)).all(1)], counts).unique()
        blocks = cells_of(keys, counts)

    offsets, parts = torch.ones([BLOCK] * 3).nonzero(), []
    for some in blocks.split(_BLOCKS_AT_ONCE):
        points = (BLOCK * some[:, None] + offsets).flatten(0, 1)
        parts.append(values_at(points.float()).masked_fill((points >= size).any(1), torch.nan))
    # A last block stands for all that are missing.
    values = pad(torch.cat(parts), (0, BLOCK**3), value=torch.nan).view(-1, BLOCK, BLOCK, BLOCK)

    # A block's last cells end on the first points of the next blocks.
    overlapping, ends = values.new_empty(len(blocks), *[BLOCK + 1] * 3), pad(keys, (0, 1), value=-1)
    for corner in _CORNERS:
        wanted = row_major(blocks + corner, counts)
        rows = torch.searchsorted(keys, wanted)
        here = (slice(BLOCK, None) if beyond else slice(BLOCK) for beyond in corner)
        there = (slice(1 if beyond else BLOCK) for beyond in corner)
        overlapping[:, *here] = values[:, *there][rows.where(ends[rows] == wanted, len(keys))]
    return _march(overlapping, BLOCK * blocks, shape)


def row_major(cells: Tensor, shape: Sequence[int] | Tensor) -> Tensor:
    """The numbers [...] of `cells` [..., 3] in a grid."""
    return (cells[..., 0] * shape[1] + cells[..., 1]) * shape[2] + cells[..., 2]


def cells_of(numbers: Tensor, shape: Tensor) -> Tensor:
    """[N, 3], the inverse of `row_major`."""
    return torch.stack([numbers // shape[1:].prod(), numbers // shape[2], numbers], dim=1) % shape


def _march(values: Tensor, origins: Tensor, shape: Sequence[int]) -> Mesh:
    """Of blocks of `values` [B, X, Y, Z], which start at `origins` [B, 3] of a grid of `shape`."""
    size, corners = values.shape[1:], _CORNERS.to(values.device)
    cases, is_known = (values < 0).byte(), values.isfinite()
    for axis in (3, 2, 1):
        n = cases.shape[axis] - 1
        cases = cases.narrow(axis, 0, n) | cases.narrow(axis, 1, n) << (1 << 3 - axis)
        is_known = is_known.narrow(axis, 0, n) & is_known.narrow(axis, 1, n)
    crossed = (is_known & (cases > 0) & (cases < 255)).nonzero()
    triangles = _triangle_table().to(values.device)[cases[crossed.unbind(1)].long()]
    cells, slots = (triangles[..., 0] >= 0).nonzero(as_tuple=True)
    edges = triangles[cells, slots].long()

    places = origins[crossed[:, 0]] + crossed[:, 1:]
    starts = row_major(places, shape)[cells, None] + row_major(corners, shape)[edges // 3]
    keys, faces = (3 * starts + edges % 3).unique(return_inverse=True)
    numbers = torch.arange(faces.numel(), device=faces.device)
    first = keys.scatter_reduce(0, faces.flatten(), numbers, "amin", include_self=False)
    cells, edges = cells[first // 3], edges.flatten()[first]

    corner, step = corners[edges // 3], corners[4 >> edges % 3]
    rows = crossed[cells, 0] * size.numel() + row_major(crossed[cells, 1:] + corner, size)
    here, there = values.flatten()[rows], values.flatten()[rows + row_major(step, size)]
    shares = (here / (here - there)).clamp(_CLOSEST, 1 - _CLOSEST)
    return Mesh(places[cells] + corner + shares[:, None] * step, faces)


@cache
def _triangle_table() -> Tensor:
    """[256, 5, 3] edges, or -1, for each set of corners that are inside.

    On each side of the cell, every run of corners that are outside is cut off. That depends on the
    side alone, so neighbours agree, and it keeps thin diagonal parts in one piece.
    """
    sides = []
    for axis, is_far in product(range(3), (0, 1)):
        u, v = 4 >> (axis + 1) % 3, 4 >> (axis + 2) % 3
        ring = [
            is_far * (4 >> axis) + k for k in ((0, u, u + v, v) if is_far else (0, v, u + v, u))
        ]
        ends = zip(ring, ring[1:] + ring[:1], strict=True)
        sides.append((ring, [3 * min(a, b) + 3 - (a ^ b).bit_length() for a, b in ends]))
    # A diagonal that lay in a side could be drawn by the neighbour too.
    coplanar = {pair for _, edges in sides for pair in product(edges, edges)}

    def triangulations(loop: list[int]) -> Iterator[list[list[int]]]:
        if len(loop) == 3:
            yield [loop]
        for k in range(len(loop) * (len(loop) > 3)):
            tip, after, *rest, before = loop[k:] + loop[:k]
            if (before, after) not in coplanar:
                yield from (
                    [[before, tip, after], *x] for x in triangulations([after, *rest, before])
                )

    table = []
    for case in range(256):
        following, triangles = {}, []
        for ring, edges in sides:
            inside = [case >> corner & 1 for corner in ring]
            for k in range(4):
                if inside[k] and not inside[k - 3]:
                    last = next(j for j in range(k + 1, k + 4) if inside[(j + 1) % 4])
                    following[edges[last % 4]] = edges[k]
        while following:
            loop = [min(following)]
            while (edge := following.pop(loop[-1])) != loop[0]:
                loop.append(edge)
            triangles += next(triangulations(loop))
        table.append(triangles + [[-1] * 3] * (_MOST_TRIANGLES - len(triangles)))
    with torch.inference_mode(False):
        return torch.tensor(table, dtype=torch.int8, device="cpu")
