"""The geometry of fragments as a differentiable operation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ngp.native.inputs import Hits, Screen
from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.launchers import locate as launchers
from ngp.reference.raster import locate as reference


def _fake_forward(_: Screen, vertices: Tensor, __: Tensor, hits: Hits) -> Tensors:
    n = hits.faces.shape[0]
    return vertices.new_empty(n, 3), vertices.new_empty(n), vertices.new_empty(n)


_forward = register(launchers.locate, _fake_forward)
_backward = register(launchers.locate_backward, lambda _, vertices, *__: torch.empty_like(vertices))


class Locate(SingleUse):
    title = "rasterizer"
    argument_names = ("vertices or cameras", "triangles", *Hits._fields)

    @staticmethod
    def twin(spec: Screen, *inputs: Tensor) -> Tensors:
        return reference.locate(spec, *_arguments(inputs))

    @staticmethod
    def kernel(spec: Screen, *inputs: Tensor) -> Tensors:
        return _forward(spec, *_arguments(inputs))

    @staticmethod
    def backward_kernel(
        spec: Screen, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return _backward(spec, *_arguments(saved), *d_outputs), None, None, None, None


def _arguments(inputs: Tensors) -> tuple[Tensor, Tensor, Hits]:
    return inputs[0], inputs[1], Hits(*inputs[2:])


def locate(screen: Screen, vertices: Tensor, faces: Tensor, hits: Hits) -> Tensors:
    """Barycentrics [M, 3], depths [M], and squared distances to the outline, negative inside."""
    return Locate.run(screen, vertices.contiguous(), faces, *hits)
