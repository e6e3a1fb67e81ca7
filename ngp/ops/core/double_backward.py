"""Operations whose gradient by their input can be differentiated again on kernels.

That is what an eikonal loss needs. With y = f(x, w), the gradient is J^T dy. A loss that sends back
v for it has the derivatives of dy . (J v), so the kernels differentiate f along the tangent v.
The references take the rest: third derivatives, and losses on the gradient by the weights.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from ngp.ops.core import stale_graph
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors


class TwiceDifferentiable(SingleUse):
    """An operation on an input and some weights. Only its first output depends on the input."""

    @staticmethod
    def double_backward_kernel(
        spec: Any, saved: Tensors, tangents: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        """The gradients of dy . (J `tangents`) by `saved`, which is x, w and dy."""
        raise NotImplementedError

    @classmethod
    def differentiable_gradients(
        cls, ctx: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        nodes = (node for node, _ in ctx.next_functions)
        wanted = [need and _is_asked_for(node) for need, node in zip(needed, nodes, strict=True)]
        found = iter(_Gradients.run((cls, ctx.spec, wanted), *saved[:2], *d_outputs))
        return [next(found) if want else None for want in wanted]


class _Gradients(SingleUse):
    """From x, w and each dy to the wanted gradients. The spec is (operation, its spec, wanted)."""

    title = "gradient with create_graph=True"
    argument_names = ("input", "weights", "incoming gradient", "incoming gradient")

    @classmethod
    def has_kernels(cls, spec: Any, *inputs: Tensor) -> bool:
        return True

    @staticmethod
    def reference(operation: Any, spec: Any, wanted: Sequence[bool], *inputs: Tensor) -> Tensors:
        found = operation.reference_gradients(spec, inputs[:2], inputs[2:], wanted)
        return list(compress(found, wanted))

    @staticmethod
    def kernel(operation: Any, spec: Any, wanted: Sequence[bool], *inputs: Tensor) -> Tensors:
        found = operation.backward_kernel(spec, inputs[:2], inputs[2:], wanted)
        return list(compress(found, wanted))

    @classmethod
    def record(cls, ctx: Any, spec: Any, *inputs: Tensor | None) -> Tensors:
        ctx.set_materialize_grads(False)
        return super().record(ctx, spec, *inputs)

    @classmethod
    def differentiate(cls, ctx: Any, *d_outputs: Any) -> Gradients:
        (operation, spec, wanted), needed = ctx.spec, ctx.needs_input_grad[1:]
        saved, (tangents, *others) = stale_graph.saved_tensors(ctx), d_outputs
        by_input_alone = wanted[0] and tangents is not None and all(x is None for x in others)
        if torch.is_grad_enabled() or not by_input_alone:
            return None, *cls.reference_gradients(ctx.spec, saved, d_outputs, needed)
        found = operation.double_backward_kernel(spec, saved[:3], tangents.contiguous(), needed)
        return None, *found, *[None] * len(saved[3:])


def _is_asked_for(node: Any) -> bool:
    """Whether the running backward pass wants a gradient for `node`.

    `needs_input_grad` is true for all weights, even if `torch.autograd.grad` names only the input.
    """
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # It refuses to answer for the leaves that were named.
        return True
