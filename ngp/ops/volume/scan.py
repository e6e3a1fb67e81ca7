"""The scan as an operation. Its derivative is a scan the other way, so every order is native."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.launchers import scan as launchers
from ngp.reference.volume import scan as reference

_scan = register(
    launchers.scan,
    lambda reverse, initial, offsets, factors, terms: torch.empty_like(
        terms if factors is None else factors
    ),
)


class Scan(SingleUse):
    """Its spec is the direction and the initial state."""

    title = "scan along rays"
    argument_names = ("offsets", "factors", "terms")

    @staticmethod
    def twin(spec: Any, *inputs: Any) -> Tensors:
        return (reference.scan(*spec, *inputs),)

    @staticmethod
    def kernel(spec: Any, *inputs: Any) -> Tensors:
        return (_scan(*spec, *inputs),)

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        offsets, factors, _ = saved
        d_terms = scan(offsets, factors, d_outputs[0], reverse=not spec[0])
        d_factors = d_terms * Scan.run(spec, *saved)[0] if needed[1] else None
        return None, d_factors, d_terms if needed[2] else None

    @classmethod
    def differentiable_gradients(
        cls, ctx: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return cls.backward_kernel(ctx.spec, saved, d_outputs, needed)


def scan(
    offsets: Tensor,
    factors: Tensor | None,
    terms: Tensor | None,
    initial: float = 0.0,
    reverse: bool = False,
) -> Tensor:
    """The state [S] that reaches each sample, which then makes it `factors` * state + `terms`."""
    inputs = [None if x is None else x.contiguous() for x in (offsets, factors, terms)]
    return Scan.run((reverse, initial), *inputs)[0]
