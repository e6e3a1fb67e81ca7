"""Where in its face each fragment lies.

Corners [M, 3, 3] hold (x, y, depth), with the fragment's pixel centre as the origin. Side k lies
opposite corner k.
"""

import torch
from torch import Tensor

from ngp.native.inputs import Hits, Screen


def locate(
    screen: Screen, vertices: Tensor, faces: Tensor, hits: Hits
) -> tuple[Tensor, Tensor, Tensor]:
    """Barycentrics [M, 3], depths [M], and squared distances to the outline, negative inside."""
    corners = around(screen, vertices[faces[hits.faces]], hits.pixels)
    weights, sides = barycentrics(screen, corners), areas(corners)
    inside = (sides > 0).all(1) | (sides < 0).all(1)
    distances = squared_distances(corners)
    return weights, (weights * corners[..., 2]).sum(1), torch.where(inside, -distances, distances)


def around(screen: Screen, corners: Tensor, pixels: Tensor) -> Tensor:
    column, row = pixels % screen.width, pixels // screen.width % screen.height
    return corners - torch.stack([column + 0.5, row + 0.5, 0 * row], dim=1)[:, None]


def ends(corners: Tensor) -> tuple[Tensor, Tensor]:
    """Where each side starts, and where it stops."""
    return corners[..., :2].roll(-1, 1), corners[..., :2].roll(1, 1)


def areas(corners: Tensor) -> Tensor:
    """Twice the signed area between the origin and each side."""
    a, b = ends(corners)
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def barycentrics(screen: Screen, corners: Tensor) -> Tensor:
    parts = areas(corners)
    parts = torch.where(parts.sum(1, keepdim=True) < 0, -parts, parts)
    if screen.perspective:
        parts = parts * corners[:, :1, 2] / corners[..., 2]
    if screen.clamped:
        parts = parts.clamp_min(0)
    total = parts.sum(1, keepdim=True)
    valid = total > 1e-6 * parts.abs().sum(1, keepdim=True) + 1e-20
    return torch.where(valid, parts / torch.where(valid, total, 1), 1 / 3)


def squared_distances(corners: Tensor) -> Tensor:
    a, b = ends(corners)
    squared_lengths = (b - a).square().sum(-1).clamp_min(1e-15)
    along = -(a * (b - a)).sum(-1) / squared_lengths
    to_ends = torch.where(along <= 0, a.square().sum(-1), b.square().sum(-1))
    to_lines = areas(corners).square() / squared_lengths
    return torch.where((along > 0) & (along < 1), to_lines, to_ends).flip(1).min(1).values
