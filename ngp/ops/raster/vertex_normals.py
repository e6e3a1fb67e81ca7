"""Vertex normals as a differentiable operation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ngp.maths.shading import direction
from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.launchers import vertex_normals as launchers
from ngp.reference.raster import vertex_normals as reference

_kernel = register(launchers.vertex_normals, lambda vertices, *_: torch.empty_like(vertices))


class VertexNormals(SingleUse):
    title = "vertex normals"
    argument_names = ("vertices", "faces")

    @staticmethod
    def twin(spec: None, vertices: Tensor, faces: Tensor) -> Tensors:
        return (reference.vertex_normals(vertices, faces),)

    @staticmethod
    def kernel(spec: None, vertices: Tensor, faces: Tensor) -> Tensors:
        return (_kernel(vertices, faces, None),)

    @staticmethod
    def backward_kernel(
        spec: None, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return _kernel(saved[0], saved[1], d_outputs[0]), None


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Unit normals [V, 3], from the int32 `faces` by their areas. Zero where a vertex has none."""
    return direction(VertexNormals.run(None, vertices.contiguous(), faces)[0])
