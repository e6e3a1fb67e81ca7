"""From rays to packed samples."""

from typing import NamedTuple

import torch
from torch import Tensor

from ngp.maths.contraction import follow_rays
from ngp.native.inputs import Rays
from ngp.ops.checks import as_input
from ngp.ops.volume import march as ops
from ngp.volume.occupancy import OccupancyGrid


class Samples(NamedTuple):
    """The S samples of R rays, ray after ray and front to back.

    Attributes:
        offsets: [R + 1] int64. Ray r has the samples from `offsets[r]` to `offsets[r + 1]`.
        points: [S, 3] in the unit cube.
        distances: [S] from the ray's origin.
        arcs: [S] positions along the ray on the scale of `lengths`. They differ from distances by
            a constant in a bounded scene, and are contracted in an unbounded one.
        lengths: [S] the stretch of ray that each sample stands for.
    """

    offsets: Tensor
    points: Tensor
    distances: Tensor
    arcs: Tensor
    lengths: Tensor

    @property
    def ray_indices(self) -> Tensor:
        """[S] int64, the ray of each sample."""
        return torch.repeat_interleave(self.offsets.diff())


def march(
    origins: Tensor,
    directions: Tensor,
    grid: OccupancyGrid,
    *,
    step: float = 1 / 256,
    near: float = 0.0,
    jitter: Tensor | None = None,
) -> Samples:
    """Sample rays at every step that falls in an occupied cell.

    The samples' points carry gradients to the rays; their distances are constants.

    Args:
        origins: [R, 3] in the normalised frame. A ray from 1e9 away or more gets no samples.
        directions: [R, 3] of unit length. A ray with another length, or NaN, gets no samples.
        step: Between samples. Outside [-1, 1]^3 of a contracted grid it grows with distance.
        near: No sample is closer to its ray's origin.
        jitter: [R] in [0, 1), which shifts each ray's samples by that part of a step.
    """
    rays = checked_rays(origins, directions, jitter, grid.box)
    offsets, distances, arcs, points = ops.march(grid.volume(step, near), rays)
    points = follow_rays(points, *rays[:2], offsets, distances, grid.contracted)
    return Samples(offsets, points, distances, arcs, torch.full_like(arcs, step))


def checked_rays(origins: Tensor, directions: Tensor, jitter: Tensor | None, like: Tensor) -> Rays:
    origins = as_input("origins", origins, (None, 3), like)
    directions = as_input("directions", directions, origins.shape, like)
    if jitter is not None:
        jitter = as_input("jitter", jitter, origins.shape[:1], like)
    return Rays(origins, directions, jitter)
