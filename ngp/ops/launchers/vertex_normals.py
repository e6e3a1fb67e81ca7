"""The launcher of the vertex_normals kernel."""

import torch
from torch import Tensor

from ngp.native import mesh_abi as abi
from ngp.ops.launchers.launch import launch


def vertex_normals(vertices: Tensor, faces: Tensor, d_normals: Tensor | None) -> Tensor:
    """The normals or, given their gradient, that of the vertices."""
    sums = torch.zeros_like(vertices)
    launch(
        abi.VertexNormals(
            n_vertices=len(vertices),
            n_faces=len(faces),
            vertices=vertices,
            faces=faces,
            d_normals=d_normals,
            sums=sums,
        )
    )
    return sums
