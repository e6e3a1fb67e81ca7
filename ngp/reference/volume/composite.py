"""Front-to-back compositing of packed samples."""

import torch
from torch import Tensor

from ngp.native.inputs import Samples

# No light passes this in any dtype, and sums of it stay finite.
_MAX_THICKNESS = 1e3


def composite(samples: Samples) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each ray's weighted sums of the values, of 1 and of the distances, and its distortion."""
    counts = samples.offsets.diff()
    longest = int(counts.max()) if len(counts) else 0
    present = torch.arange(longest, device=counts.device) < counts[:, None]

    def by_ray(packed: Tensor) -> Tensor:
        dense = packed.new_zeros(*present.shape, *packed.shape[1:])
        return dense.index_put((present,), packed)

    def sum_before(dense: Tensor) -> Tensor:
        return torch.cat([dense.new_zeros(len(dense), 1), dense], dim=1).cumsum(dim=1)[:, :-1]

    thickness = by_ray(samples.thickness.clamp_max(_MAX_THICKNESS))
    transmittance = torch.exp(-sum_before(thickness))
    stopped = transmittance < samples.min_transmittance
    weights = torch.where(stopped, 0, -transmittance * torch.expm1(-thickness))

    arcs, lengths = by_ray(samples.arcs), by_ray(samples.lengths)
    between = 2 * (arcs * sum_before(weights) - sum_before(weights * arcs))
    return (
        (weights[..., None] * by_ray(samples.values)).sum(dim=1),
        weights.sum(dim=1),
        (weights * by_ray(samples.distances)).sum(dim=1),
        (weights * (between + weights * lengths / 3)).sum(dim=1),
    )
