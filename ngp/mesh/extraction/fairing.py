"""Moves the vertices of a dense mesh along their normals, to where the photos agree on its grey.

Each round is a Gauss-Newton step on three terms: the variance of the views' band-passed greys, the
bending of a thin plate, and the distance from where the mesh began. So texture decides where there
is some, and what is blank or glossy is spanned smoothly. Lengths are in the cells of a voxel grid.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from ngp.geometry import Cameras
from ngp.geometry.inverse_depth import on_outlines
from ngp.maths.filters import blurred, dilated
from ngp.mesh.extraction.cleaning import opposite_sides
from ngp.mesh.extraction.decimation import clustered
from ngp.mesh.mesh import Mesh
from ngp.mesh.renderer.rasterizer import rasterize
from ngp.ops.stereo.photo_consistency import photo_consistency, value_quads
from ngp.ops.stereo.pinhole import pinhole_rows

# By how much the pictures are shrunk in each round. Smaller ones find a surface from further away.
ROUNDS = (2, 2, 2, 1, 1, 1)

_FAINTEST = 0.7  # grey levels of band-passed contrast, below which it is not amplified
_LEAST_VARIANCE = 0.03  # that is expected between views, as a part of the contrast's square
_STIFFNESS = 800.0  # Higher is smoother, and loses fine relief.
_CREASE = 0.03  # Where the mean curvature is above about twice this, bending costs ever less.
# The pull back to the start, which is strong only where an outline shows in the photos.
_ANCHOR, _OUTLINE_ANCHOR = 0.05, 5.0
# With few views, each one's aliasing would ripple the surface. There texture holds it to the start,
# which stereo's wider windows have found.
_FEW_VIEWS, _MANY_VIEWS = 6.0, 12.0
_LONGEST_STEP = 1.0  # in pixels
_N_ITERATIONS = 50  # of conjugate gradients
_N_RELAXATIONS = 3


class GreyViews(NamedTuple):
    """V pinholes of one size, whose sides are multiples of 4.

    Attributes:
        greys: [V, H, W] uint8.
        usable: [V, H, W] bool.
        pixel: How long one usually is at the surface.
    """

    cameras: Cameras
    greys: Tensor
    usable: Tensor
    pixel: float


def faired(
    mesh: Mesh,
    views: GreyViews,
    is_guess: Tensor,
    device: torch.device,
    rounds: Iterable[int] = ROUNDS,
) -> Mesh:
    """The manifold `mesh` on the CPU, moved. Vertices where `is_guess` [V] are not pulled back."""
    umbrella = _Umbrella(mesh)
    for _ in range(_N_RELAXATIONS):
        mesh = umbrella.relaxed(mesh)
    start, level = mesh.vertices, None
    for shrinking in rounds:
        if level is None or level.shrinking != shrinking:
            level = _Level(mesh, views, shrinking, device)
        normals = umbrella.normals(mesh)
        weights, pulls, contrast, n_views = level.evidence(mesh.vertices, normals, umbrella)
        anchors = (_ANCHOR + _OUTLINE_ANCHOR * contrast).masked_fill_(is_guess, _ANCHOR / 10)
        say = (
            ((n_views - _FEW_VIEWS) / (_MANY_VIEWS - _FEW_VIEWS))
            .clamp_(0, 1)
            .masked_fill_(is_guess, 1)
        )
        weights, pulls, anchors = say * weights, say * pulls, anchors + (1 - say) * weights
        pulls += anchors * ((start - mesh.vertices) * normals).sum(1)
        steps = umbrella.smoothest_steps(mesh.vertices, normals, weights + anchors, pulls)
        mesh = umbrella.relaxed(mesh.replace(vertices=mesh.vertices + steps[:, None] * normals))
    return mesh


class _Umbrella:
    """Means over each vertex's neighbours. One on a border has only the two along it."""

    def __init__(self, mesh: Mesh) -> None:
        from scipy.sparse import csr_array, identity

        n, is_open = len(mesh.vertices), opposite_sides(mesh.faces) == -1
        starts, ends = mesh.faces.flatten(), mesh.faces.roll(-1, 1).flatten()
        self._on_border = torch.zeros(n, dtype=torch.bool).index_fill_(0, starts[is_open], True)
        kept = is_open | ~self._on_border[starts]
        rows, columns = (
            torch.cat([starts[kept], ends[is_open]]),
            torch.cat([ends[kept], starts[is_open]]),
        )
        shares = 1 / rows.bincount(minlength=n).float()[rows]
        self._mean = csr_array(
            (shares.numpy(), (rows.int().numpy(), columns.int().numpy())), (n, n)
        )
        self._laplacian = csr_array(self._mean - identity(n, np.float32))
        self._transposed = csr_array(self._laplacian.T)

    def mean(self, values: Tensor, n_times: int = 1) -> Tensor:
        """Half a vertex's own value, and half its neighbours'."""
        for _ in range(n_times):
            values = _times(self._mean, values).add_(values).mul_(0.5)
        return values

    def normals(self, mesh: Mesh) -> Tensor:
        return normalize(self.mean(mesh.vertex_normals(), 2))

    def relaxed(self, mesh: Mesh) -> Mesh:
        """With more even faces on the same surface, and a smoother border."""
        normals, moves = self.normals(mesh), _times(self._laplacian, mesh.vertices) / 2
        moves -= normals * (moves * normals).sum(1, keepdim=True)
        return mesh.replace(vertices=mesh.vertices + moves)

    def smoothest_steps(
        self, vertices: Tensor, normals: Tensor, weights: Tensor, pulls: Tensor
    ) -> Tensor:
        """The steps s [V] along `normals` with the least bending + Σ weights s² - 2 pulls s."""
        from scipy.sparse.linalg import LinearOperator, cg

        bends = (_times(self._laplacian, vertices) * normals).sum(1)
        stiffness = _STIFFNESS / (1 + (self.mean(bends, 2) / _CREASE).square())
        goal = pulls - _times(self._transposed, stiffness * bends)
        scales = (1 / (weights + _times(self._transposed.power(2), stiffness))).numpy()
        own, stiff, shape = weights.numpy(), stiffness.numpy(), self._mean.shape

        def system(steps: Any) -> Any:
            return own * steps + self._transposed @ (stiff * (self._laplacian @ steps))

        operator, jacobi = (
            LinearOperator(shape, f, dtype=own.dtype) for f in (system, scales.__mul__)
        )
        return torch.from_numpy(cg(operator, goal.numpy(), maxiter=_N_ITERATIONS, M=jacobi)[0])


class _Level:
    """The band-passed pictures at one size, and where in them the mesh shows clear of outlines."""

    def __init__(self, mesh: Mesh, views: GreyViews, shrinking: int, device: torch.device) -> None:
        self.shrinking, self._pixel = shrinking, shrinking * views.pixel
        height, width = views.greys.shape[1:]
        cameras = views.cameras.resized(width // shrinking, height // shrinking)
        self._views = pinhole_rows(cameras.world_from_camera, cameras.intrinsics).to(device)
        self._quads = torch.cat([_band_passed(x.to(device), shrinking) for x in views.greys])

        stand_in, depths = clustered(mesh, max(2.0, 3 * views.pixel)).to(device), []
        for camera, usable in zip(
            views.cameras.resized(width // 2, height // 2), views.usable, strict=True
        ):
            fragments = rasterize(stand_in, camera)
            depth = fragments.nearest(fragments.depths, torch.inf)[0]
            is_near = dilated(on_outlines(1 / depth, float(camera.intrinsics[0, 0])), shrinking)
            is_masked = dilated(avg_pool2d(usable.to(depth)[None], 2)[0] < 1, shrinking)
            depths.append(depth.where(~is_near, -depth).masked_fill_(is_masked, 0))
        self._depths = torch.stack(depths)

    def evidence(
        self, points: Tensor, normals: Tensor, umbrella: _Umbrella
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """[V] each: the photos' weights and pulls, outlines' contrast, and the number of views."""
        points, normals = points.to(self._views), normals.to(self._views)
        moments = photo_consistency(
            points, normals, self._views, self._quads, self._depths, self._pixel
        )
        total, mean, variance, covariance, slopes, contrast = moments.cpu().unbind(1)
        sums = total * torch.stack(
            [torch.ones_like(total), variance, mean * mean, covariance, slopes]
        )
        around = umbrella.mean(torch.cat([sums, contrast[None]]).T.contiguous(), 3).T
        n_views = around[0].clamp_min(1e-6)
        noise, signal = around[1:3] / n_views
        # Noise and gloss have slopes too, but they leave little in the mean of the views.
        shares = 1 - (noise + _LEAST_VARIANCE) / (signal + noise + _LEAST_VARIANCE)
        trust = shares.square() / (noise + _LEAST_VARIANCE) * (n_views - 1).clamp(0, 1)
        # A step is cut short where the slopes cannot tell of it.
        longest = _LONGEST_STEP * self._pixel
        trust /= (around[3].abs() / (longest * around[4] + 1e-9)).clamp_min(1)
        return trust * sums[4].clamp_min(0), -trust * sums[3], around[5], n_views


def _band_passed(grey: Tensor, shrinking: int) -> Tensor:
    """[1, h, w] quads of a picture's fine detail, at about unit contrast."""
    fine = blurred(avg_pool2d(grey[None].float(), shrinking), [1])
    detail = fine - blurred(fine, [2])
    return value_quads(detail * (blurred(detail.square(), [2, 3]) + _FAINTEST**2).rsqrt_())


def _times(matrix: Any, values: Tensor) -> Tensor:
    return torch.from_numpy(matrix @ values.numpy())
