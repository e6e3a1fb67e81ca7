"""Area-weighted vertex normals."""

import torch
from torch import Tensor


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """For each vertex, the sum of (b - a) x (c - a) over its finite faces (a, b, c)."""
    faces = faces[vertices.isfinite().all(1)[faces].all(1)]
    a, b, c = vertices[faces].unbind(1)
    normals = torch.linalg.cross(b - a, c - a).repeat_interleave(3, dim=0)
    return torch.zeros_like(vertices).index_add(0, faces.flatten(), normals)
