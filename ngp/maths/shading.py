"""Phong's reflection model, and the unit vectors that it takes."""

import torch
from torch import Tensor


def direction(vectors: Tensor) -> Tensor:
    """Unit vectors. That of zero is zero, and has no gradient."""
    lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return vectors / torch.where(lengths > 1e-15, lengths, torch.inf)


def phong(finishes: Tensor, positions: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
    """The light that an albedo multiplies, and the highlight. The camera is at the origin."""
    ambient, diffuse, specular, shininess, place, w = finishes.split([3, 3, 3, 1, 3, 1], dim=-1)
    normal, light = direction(normals), direction(place - w.detach() * positions)
    incidence = (normal * light).sum(-1, keepdim=True)
    alignment = ((light - 2 * incidence * normal) * direction(positions)).sum(-1, keepdim=True)
    shines = (incidence > 0) & (alignment > 1e-20)
    highlight = torch.where(shines, alignment, 1) ** shininess * shines
    return ambient + diffuse * incidence.relu(), specular * highlight
