"""The lattice encoding."""

import torch
from torch import Tensor
from torch.autograd.functional import jvp

from ngp.native.lattice import PAIRED, SUM, XOR, LatticeLevel, LatticeShape


def lattice(
    shape: LatticeShape, points: Tensor, values: Tensor, tangents: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Features [N, L * F] of `points` [N, D], and the flat `values` that precede the table.

    With `tangents` [N, D], the features' derivative along them takes their place.
    """
    if tangents is not None:
        _, rates = jvp(lambda x: lattice(shape, x, values)[0], points, tangents, create_graph=True)
        return rates, values[: -shape.n_values].clone()
    rest, table = values.split([len(values) - shape.n_values, shape.n_values])
    cells, blends = _places(shape, points)
    entries = torch.stack([_entries(level, cells[:, k]) for k, level in enumerate(shape.levels)], 1)
    corners = table.to(points.dtype).view(-1, shape.n_features).index_select(0, entries.flatten())
    weights = torch.ones_like(blends[..., :1])
    for blend in blends.split(1, dim=-1):
        weights = torch.cat([weights * (1 - blend), weights * blend], dim=-1)
    features = (weights[..., None] * corners.view(*entries.shape, shape.n_features)).sum(dim=2)
    return features.flatten(1), rest.clone()


def _places(shape: LatticeShape, points: Tensor) -> tuple[Tensor, Tensor]:
    """The cells [N, L, D] of the points, and the weights of those cells' upper sides."""
    points, scales = points[:, None], points.new_tensor(shape.active_scales)[:, None]
    if shape.layout == "paired":
        scaled = torch.where(points >= 0, torch.where(points <= 1, points, 1.0), 0.0) * scales
        cells = scaled.detach().floor().minimum(scales - 1)
    else:
        scaled = points * scales + 0.5
        scaled = torch.where(scaled.abs() < 2**31, scaled, 0.5)
        cells = scaled.detach().floor()
    w = scaled - cells
    if shape.interpolation == "smoothstep":
        w = w * w * (3 - 2 * w)
    return cells.long(), 0 * w if shape.interpolation == "nearest" else w


def _entries(level: LatticeLevel, cells: Tensor) -> Tensor:
    """The table rows [N, 2^D] of `cells` [N, D]. Bit a of a corner is its side on axis a."""
    corners = torch.arange(2 ** cells.shape[1], device=cells.device)
    # Only a pair's lower end wraps round, so that its upper end is always the next entry.
    upper = corners & 1 if level.addressing == PAIRED else 0
    index = 0 * corners
    for axis in range(1, cells.shape[1]):
        term = (cells[:, axis, None] + (corners >> axis & 1)) * level.strides[axis] & 0xFFFFFFFF
        index = index + term if level.addressing == SUM else index ^ term
    term = (cells[:, :1] + (corners & 1) - upper) * level.strides[0]
    index = index ^ term if level.addressing == XOR else index + term
    return level.start + (index & 0xFFFFFFFF) % level.modulus + upper
