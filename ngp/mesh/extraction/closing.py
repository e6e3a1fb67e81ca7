"""Makes one solid of a surface that is open where no camera looked.

Near the surface, the solid's signed distance is that of the nearest faces. Further off it is
the smoothest one that fits (Calakli and Taubin 2011), which carries a rim on as it curves.
Lengths are in the cells of a voxel grid, and all is on the CPU.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize

from ngp.geometry.floor import Plane
from ngp.mesh.extraction.cleaning import rings_from_rim
from ngp.mesh.extraction.marching_cubes import BLOCK, isosurface, row_major
from ngp.mesh.mesh import Mesh

_COARSE_CELLS = 48  # across the surface, for its continuation
_MARGIN = 0.15  # of the surface's size: the solid may reach so far beyond it
_STIFFNESS, _SIDE_WEIGHT = 0.02, 0.01
_N_ITERATIONS, _LEAST_BENDING = 300, 1e-3  # of conjugate gradients, and of their scaling
_BAND = 3.0  # The continuation is cut off there, so that it cannot outvote a thin part.
_CONTINUATION_WEIGHT = 0.01  # beside the 0.67 that a point on a whole sheet has
_SEAM_RINGS = 8
_SLACK = 1.0  # coarse cells, by which the solid may reach into empty space
_POINTS_AT_ONCE = 1 << 15


class _Samples(NamedTuple):
    """A surface as `points` [P, 3], with unit `normals` [P, 3] and `areas` [P]."""

    points: Tensor
    normals: Tensor
    areas: Tensor

    @classmethod
    def of(cls, mesh: Mesh) -> "_Samples":
        a, b, c = mesh.vertices[mesh.faces].unbind(1)
        thirds = torch.linalg.cross(b - a, c - a) / 6
        sums = torch.zeros_like(mesh.vertices)
        for corners in mesh.faces.T:
            sums.index_add_(0, corners, thirds)
        return cls(mesh.vertices, normalize(sums), sums.norm(dim=1))


class Solid:
    """The body behind a `mesh` that has about a vertex in each cell.

    Args:
        is_empty: Which of some points [P, 3] are known to be outside. It bounds the continuation.
        floor: What it stands on. It is continued down through that, and is not closed before.
    """

    def __init__(
        self, mesh: Mesh, is_empty: Callable[[Tensor], Tensor], floor: Plane | None = None
    ) -> None:
        low, high = mesh.vertices.aminmax(dim=0)
        margin = _MARGIN * float((high - low).max()) + 3 * BLOCK
        corner = self._corner = (low - margin).floor()
        n_blocks = ((high + margin - corner) / BLOCK).ceil().long()
        samples = _Samples.of(mesh.replace(vertices=mesh.vertices - corner))
        floor = floor and Plane(floor.normal, -float(floor.heights(corner)))
        self._far = _Continuation(samples, BLOCK * n_blocks, lambda x: is_empty(x + corner), floor)
        self._near = _NearField(samples._replace(areas=samples.areas * _fading(mesh)), n_blocks)

    def above(self, planes: Sequence[Plane]) -> Mesh:
        """The watertight surface of its part that is above all `planes`."""

        def cut(distances: Tensor, points: Tensor) -> Tensor:
            for plane in planes:
                distances = distances.maximum(-plane.heights(points + self._corner))
            return distances

        def signed_distance(points: Tensor) -> Tensor:
            sums, weights = self._near.at(points)
            sums += _CONTINUATION_WEIGHT * self._far.at(points).clamp(-_BAND, _BAND)
            return cut(sums / (weights + _CONTINUATION_WEIGHT), points)

        shape = self._near.is_touched.shape
        middles = BLOCK * (_grid_points(shape) + 0.5) - 0.5
        is_close = cut(self._far.at(middles), middles).abs().view(shape) < BLOCK
        blocks = (is_close | self._near.is_touched).nonzero()
        mesh = isosurface(signed_distance, blocks, [BLOCK * n for n in shape])
        return mesh.replace(vertices=mesh.vertices + self._corner)


class _NearField:
    """Sums of the distances to the samples' tangent planes, under cubic B-splines.

    They are kept only in the blocks that are `is_touched` [X, Y, Z].
    """

    def __init__(self, samples: _Samples, n_blocks: Tensor) -> None:
        firsts, self._n_blocks = samples.points.floor().long() - 1, n_blocks
        is_touched = torch.zeros(int(n_blocks.prod()), dtype=torch.bool)
        for offset in 3 * _grid_points([2, 2, 2]).long():
            is_touched[row_major((firsts + offset) // BLOCK, n_blocks)] = True
        self.is_touched = is_touched.view(n_blocks.tolist())
        self._rows = is_touched.cumsum(0) * is_touched  # Row 0 stays empty.
        self._sums = torch.zeros(2, (int(is_touched.sum()) + 1) * BLOCK**3, dtype=torch.float32)
        for first, points, normals, areas in zip(
            *(x.split(_POINTS_AT_ONCE) for x in (firsts, *samples)), strict=True
        ):
            places = first[..., None] + torch.arange(4)  # [P, 3, 4]
            offsets = places - points[..., None]
            weights = areas[:, None, None, None] * math.prod(_spread(_b_spline(offsets)))
            distances = sum(_spread(offsets * normals[..., None]))
            slots = self._slots(*_spread(places)).flatten()
            self._sums[0].scatter_add_(0, slots, (weights * distances).flatten())
            self._sums[1].scatter_add_(0, slots, weights.flatten())

    def at(self, points: Tensor) -> Tensor:
        """[2, P]: the weighted distances and the weights, at grid `points` [P, 3]."""
        places = points.long().clamp_min(0).minimum(BLOCK * self._n_blocks - 1)
        return self._sums[:, self._slots(*places.unbind(1))]

    def _slots(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        _, n_y, n_z = self._n_blocks.tolist()
        rows = self._rows[(x // BLOCK * n_y + y // BLOCK) * n_z + z // BLOCK]
        return rows * BLOCK**3 + ((x % BLOCK * BLOCK + y % BLOCK) * BLOCK + z % BLOCK)


class _Continuation:
    """A smooth signed distance from 0 to `size` [3], kept on a coarse grid.

    It bends least, as a thin plate does, while it keeps to the samples' tangent planes. The cosine
    transform makes the Laplacian diagonal.
    """

    def __init__(
        self,
        samples: _Samples,
        size: Tensor,
        is_empty: Callable[[Tensor], Tensor],
        floor: Plane | None,
    ) -> None:
        from scipy import fft, ndimage

        self._cell = max(1.0, float(size.max()) / (1 + 2 * _MARGIN) / _COARSE_CELLS)
        shape = [fft.next_fast_len(math.ceil(n / self._cell) + 1, True) for n in size.tolist()]
        self._shape, waves = shape, np.ix_(*(np.pi * np.arange(n) / n for n in shape))
        laplacian = sum(2 - 2 * np.cos(wave) for wave in waves)
        self._distances = self._cell * self._smoothest(samples, laplacian, floor)

        # The plate rounds the surface off, and would leave a step where it takes over from it.
        # The kernel falls as the fifth power of distance. A Gaussian would drown in rounding.
        times = [4.0**k / 2 for k in range(math.ceil(math.log2(max(shape))))]
        kernel = sum(np.exp(-time * laplacian) / time for time in times)

        def diffused(values: Tensor) -> Any:
            grid = self._splat(samples.points, samples.areas * values)
            return fft.idctn(fft.dctn(grid.numpy()) * kernel)

        weights = diffused(torch.ones_like(samples.areas))
        self._distances -= torch.from_numpy(diffused(self.at(samples.points)) / weights)

        is_open = (self._distances < self._cell).flatten()
        points = self._cell * _grid_points(shape)
        margin = 3 * self._cell + BLOCK
        is_open &= ((points > margin) & (points < size - margin)).all(dim=1)
        is_open[is_open.clone()] = ~is_empty(points[is_open])
        room = is_open.view(shape).numpy()
        inside = ndimage.distance_transform_edt(room) - ndimage.distance_transform_edt(~room)
        bound = -self._cell * (ndimage.gaussian_filter(inside, 1.5) + _SLACK)
        self._distances = self._distances.maximum(torch.from_numpy(bound).float())

    def at(self, points: Tensor) -> Tensor:
        """[P] for `points` [P, 3]."""
        places = points * (2 / self._cell / (points.new_tensor(self._shape) - 1)) - 1
        grid = places.flip(1).view(1, 1, 1, -1, 3)
        return grid_sample(self._distances[None, None], grid, "bilinear", "border", True).flatten()

    def _smoothest(self, samples: _Samples, laplacian: Any, floor: Plane | None) -> Tensor:
        """In coarse cells. The unknowns are cosine coefficients, which Jacobi's scaling suits."""
        from scipy import fft, ndimage
        from scipy.sparse.linalg import LinearOperator, cg

        shape, step = self._shape, int(self._cell**2 / 4) + 1
        points, normals, areas = (x[::step] for x in samples)
        coarse = _Samples(points / self._cell, normals, areas * step / self._cell**2)
        near = _NearField(coarse, (torch.tensor(shape) + BLOCK - 1) // BLOCK)
        sums, weights = near.at(_grid_points(shape)).view(2, *shape).numpy()
        # The grid's sides are outside. Without their distances the plate would level off there.
        on_sides = _SIDE_WEIGHT * ~ndimage.binary_erosion(np.ones(shape, bool), iterations=2)
        if floor:
            on_sides *= (floor.heights(self._cell * _grid_points(shape)) > 0).view(shape).numpy()
        sums += on_sides * (ndimage.distance_transform_edt(weights < 0.3) + 0.5)
        weights += on_sides
        bending = (_STIFFNESS * laplacian**2).astype(np.float32)
        scales = (1 / (bending + _LEAST_BENDING)).ravel()

        def system(coefficients: Any) -> Any:
            spectrum = coefficients.reshape(shape)
            fit = fft.dctn(weights * fft.idctn(spectrum, norm="ortho"), norm="ortho")
            return (fit + bending * spectrum).ravel()

        operator, jacobi = (
            LinearOperator([len(scales)] * 2, f, dtype=np.float32) for f in (system, scales.__mul__)
        )
        goal = fft.dctn(sums, norm="ortho").ravel()
        solution = cg(operator, goal, maxiter=_N_ITERATIONS, M=jacobi)[0]
        return torch.from_numpy(fft.idctn(solution.reshape(shape), norm="ortho"))

    def _splat(self, points: Tensor, values: Tensor) -> Tensor:
        firsts = (points / self._cell).long()
        shares = points / self._cell - firsts
        weights = math.prod(_spread(torch.stack([1 - shares, shares], dim=2)))
        x, y, z = _spread(firsts[..., None] + torch.arange(2))
        slots = ((x * self._shape[1] + y) * self._shape[2] + z).flatten()
        sums = slots.bincount(
            (values[:, None, None, None] * weights).flatten(), math.prod(self._shape)
        )
        return sums.double().view(self._shape)


def _fading(mesh: Mesh) -> Tensor:
    """[V], weights by which the surface gives way evenly to its continuation, towards a rim."""
    shares = rings_from_rim(mesh, _SEAM_RINGS) / _SEAM_RINGS
    return (1.5 * _CONTINUATION_WEIGHT * shares / (1 - shares)).clamp_max(1)


def _spread(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The axes of `values` [P, 3, n], shaped to broadcast to [P, n, n, n]."""
    return values[:, 0, :, None, None], values[:, 1, None, :, None], values[:, 2, None, None, :]


def _b_spline(offsets: Tensor) -> Tensor:
    return ((2 - offsets.abs()).relu() ** 3 - 4 * (1 - offsets.abs()).relu() ** 3) / 6


def _grid_points(shape: Sequence[int]) -> Tensor:
    return torch.cartesian_prod(*(torch.arange(n, dtype=torch.float32) for n in shape))
