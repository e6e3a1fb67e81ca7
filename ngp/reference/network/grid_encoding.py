"""The multiresolution grid encoding, in every layout."""

import torch
from torch import Tensor
from torch.autograd.functional import jvp
from torch.nn.functional import pad

from ngp.native.grid_encoding import PAIRED, SUM, XOR, GridShape, Level


def grid_encoding(
    shape: GridShape, points: Tensor, values: Tensor, tangents: Tensor | None = None
) -> Tensor:
    """Features [N, L * F] of `points` [N, D], from the table that is the tail of `values`.

    With `tangents` [N, D], the features' derivative along them takes their place.
    """
    if tangents is not None:
        return jvp(lambda x: grid_encoding(shape, x, values), points, tangents, True)[1]
    levels, table = shape.levels[: shape.n_active_levels], shape.table(values).to(points.dtype)
    cells, blends = _places(shape, points)
    entries = torch.stack([_entries(level, cells[:, k]) for k, level in enumerate(levels)], 1)
    corners = table.index_select(0, entries.flatten()).view(*entries.shape, shape.n_features)
    weights = torch.ones_like(blends[..., :1])
    for blend in blends.split(1, dim=-1):
        weights = torch.cat([weights * (1 - blend), weights * blend], dim=-1)
    features = (weights[..., None] * corners).sum(dim=2).flatten(1)
    return pad(features, (0, shape.n_outputs - features.shape[1]))


def table_gradient(shape: GridShape, points: Tensor, table: Tensor, d_features: Tensor) -> Tensor:
    """It does not depend on the table's values."""
    with torch.enable_grad():
        zeros = torch.zeros_like(table, dtype=points.dtype, requires_grad=True)
        return torch.autograd.grad(grid_encoding(shape, points, zeros), zeros, d_features)[0]


def _places(shape: GridShape, points: Tensor) -> tuple[Tensor, Tensor]:
    """The cells [N, L, D] of the points, and the weights of those cells' upper sides."""
    scales = torch.tensor(shape.scales, dtype=points.dtype, device=points.device)
    points, scales = points[:, None], scales[: shape.n_active_levels, None]
    if shape.layout == "paired":
        # Unlike clamp(), this turns NaN into 0 and keeps the gradient on the cube's faces.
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


def _entries(level: Level, cells: Tensor) -> Tensor:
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
