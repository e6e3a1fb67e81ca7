"""Losses on a ray's weights."""

from torch import Tensor

from ngp.compat.nerfacc.volrend import accumulate_along_rays
from ngp.volume import offsets_of, sum_before


def distortion(
    weights: Tensor, t_starts: Tensor, t_ends: Tensor, ray_indices: Tensor, n_rays: int
) -> Tensor:
    """[R, 1], equation 15 of Mip-NeRF 360."""
    offsets, middles = offsets_of(ray_indices, n_rays), (t_starts + t_ends) / 2
    between = middles * sum_before(weights, offsets) - sum_before(weights * middles, offsets)
    within = weights * (t_ends - t_starts) / 3
    return accumulate_along_rays(weights * (2 * between + within), None, ray_indices, n_rays)
