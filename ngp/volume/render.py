"""Renders any field."""

from collections.abc import Callable

from torch import Tensor

from ngp.volume.composite import Composited, composite
from ngp.volume.march import march
from ngp.volume.occupancy import OccupancyGrid


def render(
    field: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    origins: Tensor,
    directions: Tensor,
    grid: OccupancyGrid,
    *,
    step: float = 1 / 256,
    near: float = 0.0,
    jitter: Tensor | None = None,
) -> Composited:
    """`march` the rays, ask `field` about their samples, and `composite` its answers.

    `field` maps points [S, 3] of the unit cube and unit directions [S, 3] to densities [S] or
    [S, 1] and colours [S, C]. They may have any floating dtype, and S may be 0.
    """
    samples = march(origins, directions, grid, step=step, near=near, jitter=jitter)
    densities, colors = field(samples.points, directions[samples.ray_indices])
    return composite(samples, densities.squeeze(1) if densities.ndim == 2 else densities, colors)
