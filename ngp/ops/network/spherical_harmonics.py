"""Spherical harmonics as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import normalize

from ngp.native import structs
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.reference.network import spherical_harmonics as reference


@operator
def _spherical_harmonics(degree: int, directions: Tensor) -> Tensor:
    return launch(structs.SphericalHarmonicsForward(degree=degree, directions=directions))


@operator
def _spherical_harmonics_backward(degree: int, directions: Tensor, d_values: Tensor) -> Tensor:
    struct = structs.SphericalHarmonicsBackward
    return launch(struct(degree=degree, directions=directions, d_values=d_values))


class SphericalHarmonicsEncoding(SingleUse):
    title = "spherical harmonics encoding"
    argument_names = ("directions",)
    kernel = staticmethod(_spherical_harmonics)
    reference = staticmethod(reference.spherical_harmonics)

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return (_spherical_harmonics_backward(*spec, *saved, *d_outputs),)


def spherical_harmonics(degree: int, directions: Tensor) -> Tensor:
    """The harmonics [N, degree^2] of `directions` [N, 3], which get gradients."""
    return SphericalHarmonicsEncoding.run((degree,), directions)[0]


def self_tests(uniform: Random, normal: Random) -> Cases:
    directions = normalize(normal(40, 3))
    yield (case := Case(_spherical_harmonics, reference.spherical_harmonics, (4, directions)))
    yield case.backward(_spherical_harmonics_backward, [directions], normal(40, 16))
