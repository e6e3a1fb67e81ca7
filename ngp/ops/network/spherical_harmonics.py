"""Spherical harmonics as a differentiable operation."""

from collections.abc import Sequence

from torch import Tensor

from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.launchers import spherical_harmonics as launchers
from ngp.reference.network import spherical_harmonics as reference

_forward = register(
    launchers.spherical_harmonics, lambda degree, x: x.new_empty(x.shape[0], degree**2)
)
_backward = register(
    launchers.spherical_harmonics_backward, lambda degree, x, _: x.new_empty(x.shape)
)


class SphericalHarmonicsEncoding(SingleUse):
    title = "spherical harmonics encoding"
    argument_names = ("directions",)

    @staticmethod
    def twin(spec: int, *inputs: Tensor) -> Tensors:
        return (reference.spherical_harmonics(spec, *inputs),)

    @staticmethod
    def kernel(spec: int, *inputs: Tensor) -> Tensors:
        return (_forward(spec, *inputs),)

    @staticmethod
    def backward_kernel(
        spec: int, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return (_backward(spec, *saved, *d_outputs),)


def spherical_harmonics(degree: int, directions: Tensor) -> Tensor:
    """The harmonics [N, degree^2] of `directions` [N, 3], which get gradients."""
    return SphericalHarmonicsEncoding.run(degree, directions.contiguous())[0]
