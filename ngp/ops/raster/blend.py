"""Soft blending as a differentiable operation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.launchers import blend as launchers
from ngp.reference.raster import blend as reference


def _fake_forward(depths: Tensor, _: Tensor, offsets: Tensor, __: Tensor) -> Tensors:
    return torch.empty_like(depths), depths.new_empty(offsets.shape[0] - 1)


def _fake_backward(depths: Tensor, *_: Tensor) -> Tensors:
    return torch.empty_like(depths), torch.empty_like(depths)


_forward = register(launchers.blend, _fake_forward)
_backward = register(launchers.blend_backward, _fake_backward)


class Blend(SingleUse):
    title = "soft blending"
    argument_names = ("depths", "distances", "offsets", "blend settings")

    @staticmethod
    def suits(spec: None, *inputs: Tensor) -> bool:
        return not inputs[3].requires_grad  # The backward kernel leaves out the scales.

    @staticmethod
    def twin(spec: None, *inputs: Tensor) -> Tensors:
        return reference.blend(*inputs)

    @staticmethod
    def kernel(spec: None, *inputs: Tensor) -> Tensors:
        return _forward(*inputs)

    @classmethod
    def recording_kernel(cls, spec: None, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        outputs = _forward(*inputs)
        return outputs, outputs

    @staticmethod
    def backward_kernel(
        spec: None, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return *_backward(*saved, *d_outputs), None, None


def blend(depths: Tensor, distances: Tensor, offsets: Tensor, scales: Tensor) -> Tensors:
    """Each fragment's share of its pixel's colour, and the chance that nothing covers each pixel.

    `scales` [N, 3] are each image's sigma, softness in depth, and depth of the background.
    """
    return Blend.run(None, *(x.contiguous() for x in (depths, distances, offsets, scales)))
