"""From packed samples back to rays."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ngp.native import inputs
from ngp.ops.checks import as_input
from ngp.ops.volume import composite as ops
from ngp.volume.march import Samples, march
from ngp.volume.occupancy import OccupancyGrid
from ngp.volume.scan import check_offsets, product_before, sum_before


class Composited(NamedTuple):
    """What R rays have gathered.

    Attributes:
        color: [R, C], premultiplied by opacity: add `(1 - opacity) * background`.
        opacity: [R].
        depth: [R], the mean distance along the ray of what it hit, and 0 if that is nothing.
        distortion: [R], the loss of Mip-NeRF 360 that pulls a ray's weight together.
    """

    color: Tensor
    opacity: Tensor
    depth: Tensor
    distortion: Tensor

    def over(self, background: Tensor | float) -> Tensor:
        """The colour [R, C] in front of a `background` that broadcasts to it."""
        return self.color + (1 - self.opacity[:, None]) * background


def composite(
    samples: Samples, densities: Tensor, colors: Tensor, *, min_transmittance: float = 1e-4
) -> Composited:
    """Blend `colors` [S, C], which may be any values, by `densities` [S], front to back.

    Both get gradients, as do the samples' distances, arcs and lengths. A ray stops once less light
    than `min_transmittance` is left.
    """
    densities = as_input("densities", densities, samples.distances.shape, samples.distances)
    colors = as_input("colors", colors, (len(densities), None), densities)
    offsets, _, distances, arcs, lengths = _checked(samples, densities)
    color, opacity, depth, distortion = ops.composite(
        inputs.Samples(
            min_transmittance, densities * lengths, colors, distances, offsets, arcs, lengths
        )
    )
    return Composited(color, opacity, depth / opacity.clamp_min(inputs.MIN_WEIGHT), distortion)


def composite_alphas(samples: Samples, alphas: Tensor, colors: Tensor) -> Composited:
    """Like `composite`, for samples that each stop the share `alphas` [S] of the light, 0 to 1.

    No ray stops early, so the gradient is right at an alpha of 1 too. It has derivatives of every
    order.
    """
    alphas = as_input("alphas", alphas, samples.distances.shape, samples.distances)
    colors = as_input("colors", colors, (len(alphas), None), alphas)
    offsets, _, distances, arcs, lengths = _checked(samples, alphas)
    weights = alphas * product_before(1 - alphas, offsets)
    gaps = arcs * sum_before(weights, offsets) - sum_before(weights * arcs, offsets)
    terms = torch.column_stack(
        [colors, torch.ones_like(weights), distances, 2 * gaps + weights * lengths / 3]
    )
    sums = terms.new_zeros(len(offsets) - 1, terms.shape[1])
    sums = sums.index_add(0, samples.ray_indices, weights[:, None] * terms)
    opacity, depth, distortion = sums[:, -3:].unbind(1)
    return Composited(
        sums[:, :-3], opacity, depth / opacity.clamp_min(inputs.MIN_WEIGHT), distortion
    )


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


def _checked(samples: Samples, like: Tensor) -> Samples:
    distances, arcs, lengths = (
        as_input(f"samples.{name}", getattr(samples, name), like.shape, like)
        for name in ("distances", "arcs", "lengths")
    )
    check_offsets("samples.offsets", samples.offsets, like)
    return Samples(samples.offsets, samples.points, distances, arcs, lengths)
