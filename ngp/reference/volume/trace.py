"""The fused path, composed of its parts."""

from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn.functional import softsign

from ngp.maths.contraction import follow_rays
from ngp.maths.density import density_from_log
from ngp.native.inputs import HARMONICS_DEGREE, MIN_WEIGHT, FieldShape, Packing
from ngp.reference.network.hash_grid import hash_grid
from ngp.reference.network.mlp import mlp
from ngp.reference.network.spherical_harmonics import spherical_harmonics
from ngp.reference.volume.composite import composite
from ngp.reference.volume.march import march

TWINS = SimpleNamespace(
    march=march,
    hash_grid=hash_grid,
    mlp=mlp,
    composite=composite,
    spherical_harmonics=spherical_harmonics,
)


def trace(
    shape: FieldShape,
    origins: Tensor,
    directions: Tensor,
    jitter: Tensor | None,
    table: Tensor,
    sample_weights: Tensor,
    ray_weights: Tensor,
    parts: SimpleNamespace = TWINS,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Premultiplied colour [R, 3], opacity, mean distance and distortion [R].

    `parts` may hold the separate kernels in place of their twins.
    """
    volume, sampling = shape.volume, shape.sampling
    offsets, distances, arcs, points = parts.march(
        volume, origins.detach(), directions.detach(), jitter
    )
    points = follow_rays(points, origins, directions, offsets, distances, volume.contracted)

    outputs = parts.mlp(
        shape.sample_mlp, parts.hash_grid(shape.grid, points, table), sample_weights
    )
    thickness = volume.step * density_from_log(outputs[:, -1], sampling.min_gradient_density)
    faint = 1 - torch.exp(-thickness) < sampling.min_alpha
    if sampling.faint_period:
        faint &= torch.repeat_interleave(offsets.diff()) % sampling.faint_period != 0
    packing = Packing(offsets, arcs, torch.full_like(arcs, volume.step), sampling.min_transmittance)
    features, weight, depth, distortion = parts.composite(
        packing, torch.where(faint, 0, thickness), softsign(outputs[:, :-1]), distances
    )

    divisor = weight.clamp_min(MIN_WEIGHT)
    seen_from = torch.where(weight[:, None] != 0, directions, 0)
    harmonics = parts.spherical_harmonics(HARMONICS_DEGREE, seen_from)
    inputs = torch.cat([harmonics, features / divisor[:, None]], dim=1)
    color = parts.mlp(shape.ray_mlp, inputs, ray_weights)
    # A ray that was stopped counts as opaque, but keeps the gradient that could clear it again.
    left = 1 - weight.detach()
    opacity = weight + torch.where(left < sampling.min_transmittance, left, 0)
    return opacity[:, None] * color, opacity, depth / divisor, distortion
