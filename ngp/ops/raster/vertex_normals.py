"""Vertex normals as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.maths.shading import direction
from ngp.native import structs
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.reference.raster import vertex_normals as reference


@operator
def _vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    return launch(structs.VertexNormals(vertices=vertices, faces=faces))


@operator
def _vertex_normals_backward(vertices: Tensor, faces: Tensor, d_normals: Tensor) -> Tensor:
    return launch(structs.VertexNormals(vertices=vertices, faces=faces, d_normals=d_normals))


class VertexNormals(SingleUse):
    title = "vertex normals"
    argument_names = ("vertices", "faces")
    kernel = staticmethod(_vertex_normals)
    reference = staticmethod(reference.vertex_normals)

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return (_vertex_normals_backward(*saved, *d_outputs),)


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """Unit normals [V, 3], from the int32 `faces` by their areas. Zero where a vertex has none."""
    return direction(VertexNormals.run((), vertices, faces)[0])


def self_tests(uniform: Random, normal: Random) -> Cases:
    vertices, faces = normal(50, 3), torch.arange(120, dtype=torch.int32).view(-1, 3) % 50
    yield (case := Case(_vertex_normals, reference.vertex_normals, (vertices, faces)))
    yield case.backward(_vertex_normals_backward, [vertices], normal(50, 3))
