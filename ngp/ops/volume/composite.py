"""Compositing as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.inputs import Samples
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.reference.volume import composite as reference


@operator
def _composite(samples: Samples) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return launch(structs.CompositeForward(samples=samples))


@operator
def _composite_backward(
    samples: Samples, d_values: Tensor, d_opacity: Tensor, d_depth: Tensor, d_distortion: Tensor
) -> tuple[Tensor, Tensor]:
    upstream = {"d_opacity": d_opacity, "d_depth": d_depth, "d_distortion": d_distortion}
    return launch(structs.CompositeBackward(samples=samples, d_values=d_values, **upstream))


class Composite(SingleUse):
    title = "compositing"
    argument_names = ("densities", *Samples._fields[2:])

    @staticmethod
    def reference(*members: Any) -> Tensors:
        return reference.composite(Samples(*members))

    @staticmethod
    def kernel(*members: Any) -> Tensors:
        return _composite(Samples(*members))

    @staticmethod
    def suits(spec: Any, *inputs: Tensor) -> bool:
        return not any(x.requires_grad for x in inputs[2:])

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return _composite_backward(Samples(*spec, *saved), *d_outputs)


def composite(samples: Samples) -> Tensors:
    """Each ray's weighted sums of the values, of 1 and of the distances, and its distortion."""
    return Composite.run(samples[:1], *samples[1:])


def self_tests(uniform: Random, normal: Random) -> Cases:
    inputs, arcs = (0.12 * uniform(90), uniform(90, 3)), uniform(90).cumsum(0)
    samples = Samples(0.05, *inputs, arcs + 1, torch.tensor([0, 3, 3, 75, 90]), arcs, uniform(90))
    yield (case := Case(_composite, reference.composite, (samples,)))
    yield case.backward(_composite_backward, inputs, normal(4, 3), *normal(3, 4))
