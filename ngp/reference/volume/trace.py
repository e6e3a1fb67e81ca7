"""The fused path, composed of its parts."""

from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn.functional import softsign

from ngp.maths.contraction import follow_rays
from ngp.maths.density import density_from_log
from ngp.native.inputs import HARMONICS_DEGREE, MIN_WEIGHT, FieldShape, Rays, Samples, Weights
from ngp.reference.network.grid_encoding import grid_encoding
from ngp.reference.network.mlp import mlp
from ngp.reference.network.spherical_harmonics import spherical_harmonics
from ngp.reference.volume.composite import composite
from ngp.reference.volume.march import march

_REFERENCES = SimpleNamespace(
    march=march,
    grid_encoding=grid_encoding,
    mlp=mlp,
    composite=composite,
    spherical_harmonics=spherical_harmonics,
)


def trace(
    shape: FieldShape, rays: Rays, weights: Weights, parts: SimpleNamespace = _REFERENCES
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Premultiplied colour [R, 3], opacity, mean distance and distortion [R].

    `parts` may hold the separate kernels in place of their references.
    """
    volume, sampling, (origins, directions, jitter) = shape.volume, shape.sampling, rays
    fixed = Rays(origins.detach(), directions.detach(), jitter)
    offsets, distances, arcs, points = parts.march(volume, fixed)
    points = follow_rays(points, origins, directions, offsets, distances, volume.contracted)

    encoded = parts.grid_encoding(shape.grid, points, weights.table)
    outputs = parts.mlp(shape.sample_mlp, encoded, weights.sample_mlp)
    thickness = volume.step * density_from_log(outputs[:, -1], sampling.min_gradient_density)
    dropped = 1 - torch.exp(-thickness) < sampling.min_alpha
    if sampling.faint_period:
        dropped &= torch.repeat_interleave(offsets.diff()) % sampling.faint_period != 0
    matter = torch.where(dropped, 0, thickness), softsign(outputs[:, :-1])
    places = distances, offsets, arcs, torch.full_like(arcs, volume.step)
    samples = Samples(sampling.min_transmittance, *matter, *places)
    features, weight, depth, distortion = parts.composite(samples)

    divisor = weight.clamp_min(MIN_WEIGHT)
    seen_from = torch.where(weight[:, None] != 0, directions, 0)
    harmonics = parts.spherical_harmonics(HARMONICS_DEGREE, seen_from)
    inputs = torch.cat([harmonics, features / divisor[:, None]], dim=1)
    color = parts.mlp(shape.ray_mlp, inputs, weights.ray_mlp)
    # A ray that was stopped counts as opaque, but keeps the gradient that could clear it again.
    left = 1 - weight.detach()
    opacity = weight + torch.where(left < sampling.min_transmittance, left, 0)
    return opacity[:, None] * color, opacity, depth / divisor, distortion
