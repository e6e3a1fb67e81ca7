"""The scan as an operation. Its derivative is a scan the other way, so every order is native."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.native import structs
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.reference.volume import scan as reference


@operator
def _scan(
    reverse: bool, initial: float, offsets: Tensor, factors: Tensor | None, terms: Tensor | None
) -> Tensor:
    rule = {"reversed": reverse, "initial": initial}
    return launch(structs.Scan(offsets=offsets, factors=factors, terms=terms, **rule))


class Scan(SingleUse):
    title = "scan along rays"
    argument_names = ("offsets", "factors", "terms")
    kernel = staticmethod(_scan)
    reference = staticmethod(reference.scan)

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
    return Scan.run((reverse, initial), offsets, factors, terms)[0]


def self_tests(uniform: Random, normal: Random) -> Cases:
    offsets = torch.tensor([0, 3, 3, 75, 90])
    yield Case(_scan, reference.scan, (True, 0.5, offsets, uniform(90), normal(90)))
