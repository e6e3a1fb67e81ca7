"""Operations whose gradient by their input can be differentiated again on kernels.

That is what an eikonal loss needs. With y = f(x, w), the gradient is J^T dy. A loss that sends back
v for it has the derivatives of dy . (J v), so the kernels differentiate f along the tangent v.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.ops.single_use import Gradients, SingleUse, Tensors


class Curved(SingleUse):
    """An operation on an input and some weights. Only its first output depends on the input."""

    @staticmethod
    def curvature_kernel(
        spec: Any, saved: Tensors, tangents: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        """The gradients of dy . (J `tangents`) by `saved`, which is x, w and dy."""
        raise NotImplementedError

    @classmethod
    def differentiable_gradients(
        cls, ctx: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients | None:
        if needed[1] and _is_asked_for(ctx.next_functions[1][0]):
            return None
        inputs = *saved[:2], d_outputs[0].contiguous()
        return _InputGradient.run((cls, ctx.spec), *inputs)[0] if needed[0] else None, None


class _InputGradient(SingleUse):
    """From x, w and dy to J^T dy. Its spec is the operation and that one's spec."""

    title = "gradient with create_graph=True"
    argument_names = ("input", "weights", "incoming gradient")

    @classmethod
    def has_kernels(cls, spec: Any, *inputs: Tensor) -> bool:
        return True

    @staticmethod
    def twin(spec: Any, *inputs: Tensor) -> Tensors:
        (operation, spec), (x, weights, d_output) = spec, inputs
        output = operation.twin(spec, x, weights)[0]
        return torch.autograd.grad(output, x, d_output, create_graph=True)

    @staticmethod
    def kernel(spec: Any, *inputs: Tensor) -> Tensors:
        return spec[0].backward_kernel(spec[1], inputs[:2], inputs[2:], (True, False))[:1]

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return spec[0].curvature_kernel(spec[1], saved, d_outputs[0], needed)


def _is_asked_for(node: Any) -> bool:
    """Whether the running backward pass wants a gradient for `node`.

    `needs_input_grad` is true for all weights, even if `torch.autograd.grad` names only the input.
    """
    try:
        return torch._C._will_engine_execute_node(node)  # type: ignore[attr-defined]
    except RuntimeError:  # It refuses to answer for the leaves that were named.
        return True
