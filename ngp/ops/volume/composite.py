"""Compositing as a differentiable operation."""

from collections.abc import Sequence

from torch import Tensor

from ngp.native.inputs import Packing
from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.launchers import composite as launchers
from ngp.reference.volume import composite as reference


def _fake_forward(packing: Packing, thickness: Tensor, values: Tensor, _: Tensor) -> Tensors:
    n = packing.offsets.shape[0] - 1
    return values.new_empty(n, values.shape[1]), *(values.new_empty(n) for _ in range(3))


def _fake_backward(packing: Packing, thickness: Tensor, values: Tensor, *_: Tensor) -> Tensors:
    return thickness.new_empty(thickness.shape), values.new_empty(values.shape)


_forward = register(launchers.composite, _fake_forward)
_backward = register(launchers.composite_backward, _fake_backward)


class Composite(SingleUse):
    """Its spec is the minimum transmittance. The packing's tensors are inputs, to be freed."""

    title = "compositing"
    argument_names = ("densities", "values", "distances", "offsets", "arcs", "lengths")

    @staticmethod
    def suits(spec: float, *inputs: Tensor) -> bool:
        # The backward kernel differentiates by the first two alone.
        return not any(x.requires_grad for x in inputs[2:])

    @staticmethod
    def twin(spec: float, *inputs: Tensor) -> Tensors:
        return reference.composite(*_arguments(spec, inputs))

    @staticmethod
    def kernel(spec: float, *inputs: Tensor) -> Tensors:
        return _forward(*_arguments(spec, inputs))

    @staticmethod
    def backward_kernel(
        spec: float, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return *_backward(*_arguments(spec, saved), *d_outputs), None, None, None, None


def _arguments(spec: float, inputs: Tensors) -> tuple[Packing, Tensor, Tensor, Tensor]:
    thickness, values, distances, offsets, arcs, lengths = inputs
    return Packing(offsets, arcs, lengths, spec), thickness, values, distances


def composite(packing: Packing, thickness: Tensor, values: Tensor, distances: Tensor) -> Tensors:
    """Each ray's weighted sums of `values` [S, C], of 1 and of `distances`, and its distortion."""
    inputs = thickness, values, distances, packing.offsets, packing.arcs, packing.lengths
    return Composite.run(packing.min_transmittance, *(x.contiguous() for x in inputs))
