"""Area-weighted vertex normals, and the directions of vectors."""

import torch
from torch import Tensor


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """For each vertex, the sum of (b - a) x (c - a) over its finite faces (a, b, c)."""
    faces = faces[vertices.isfinite().all(1)[faces].all(1)]
    a, b, c = vertices[faces].unbind(1)
    normals = torch.linalg.cross(b - a, c - a).repeat_interleave(3, dim=0)
    return torch.zeros_like(vertices).index_add(0, faces.flatten(), normals)


def direction(vectors: Tensor) -> Tensor:
    """Unit vectors. That of zero is zero, and has no gradient."""
    lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return vectors / torch.where(lengths > 1e-15, lengths, torch.inf)
