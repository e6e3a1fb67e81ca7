"""Multiresolution hash encoding."""

from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from ngp.native.inputs import GridShape, Level

_PRIMES = (1, 2654435761, 805459861, 3674653429)


def hash_grid(shape: GridShape, points: Tensor, table: Tensor) -> Tensor:
    """Features [N, L * F] of `points` [N, D], which are clamped to the unit cube."""
    # Unlike clamp(), this turns NaN into 0 and keeps the gradient on the cube's faces.
    points = torch.where(points >= 0, torch.where(points <= 1, points, 1.0), 0.0)
    table = table.to(points.dtype)
    corners = torch.tensor(list(product((0, 1), repeat=shape.n_dims)), device=points.device)
    features = []
    for level in shape.levels[: shape.n_active_levels]:
        scaled = points[:, None] * level.resolution
        cell = scaled.detach().long().clamp_max(level.resolution - 1)
        fraction = scaled - cell
        weights = torch.where(corners == 1, fraction, 1 - fraction).prod(dim=-1, keepdim=True)
        features.append((weights * embedding(_entries(level, cell + corners), table)).sum(dim=1))
    return pad(torch.cat(features, dim=1), (0, shape.n_outputs - len(features) * shape.n_features))


def _entries(level: Level, vertices: Tensor) -> Tensor:
    """The table rows of integer `vertices` [..., D]."""
    first, *others = vertices.unbind(-1)
    row = torch.zeros_like(first)
    for axis, coordinate in enumerate(others, start=1):
        if level.hash_mask:
            row = row ^ (coordinate * _PRIMES[axis])
        else:
            row = row + coordinate * (level.resolution + 1) ** axis
    if not level.hash_mask:
        return level.start + row + first
    # Only a pair's lower end wraps round, so that its upper end is always the next entry.
    upper = first - first.amin(dim=-1, keepdim=True)
    return level.start + ((row + first - upper) & level.hash_mask) + upper


def hash_grid_d_table(
    shape: GridShape, points: Tensor, table: Tensor, d_features: Tensor
) -> Tensor:
    """The gradient by the table, which does not depend on the table's values."""
    with torch.enable_grad():
        zeros = torch.zeros_like(table, dtype=points.dtype, requires_grad=True)
        return torch.autograd.grad(hash_grid(shape, points, zeros), zeros, d_features)[0]
