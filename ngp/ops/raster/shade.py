"""Interpolation, texturing, lighting and the sum over layers, as one differentiable operation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ngp.native.inputs import N_SHADING_GRADIENTS, Shading
from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.launchers import shade as launchers
from ngp.reference.raster import shade as reference


def _fake_forward(shading: Shading) -> Tensor:
    return shading.finishes.new_empty(shading.offsets.shape[0] - 1, 4)


def _fake_backward(shading: Any, d_image: Tensor, wanted: tuple[int, ...]) -> Tensors:
    shapes = (shading[k].shape if k in wanted else (0,) for k in range(N_SHADING_GRADIENTS))
    return tuple(map(d_image.new_empty, shapes))


_forward = register(launchers.shade, _fake_forward)
_backward = register(launchers.shade_backward, _fake_backward)


class Shade(SingleUse):
    title = "shading"
    argument_names = tuple(
        name.replace("finishes", "lights or materials") for name in Shading._fields
    )

    @staticmethod
    def twin(spec: None, *inputs: Any) -> Tensors:
        return (reference.shade(Shading(*inputs)),)

    @staticmethod
    def kernel(spec: None, *inputs: Any) -> Tensors:
        return (_forward(Shading(*inputs)),)

    @staticmethod
    def backward_kernel(
        spec: None, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        wanted = tuple(k for k, need in enumerate(needed) if need)
        found = _backward(Shading(*saved), d_outputs[0], wanted)
        return [found[k] if need else None for k, need in enumerate(needed)]


def shade(shading: Shading) -> Tensor:
    """Each pixel's weighted sum of its fragments' (red, green, blue, 1), [P, 4]."""
    return Shade.run(None, *(x if x is None else x.contiguous() for x in shading))[0]
