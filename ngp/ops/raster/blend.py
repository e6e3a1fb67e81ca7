"""Soft blending as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ngp.native import structs
from ngp.native.structs import Filled
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.raster.locate import tiny_fragments
from ngp.reference.raster import blend as reference


@operator
def _blend(
    depths: Tensor, distances: Tensor, offsets: Tensor, scales: Tensor
) -> tuple[Tensor, Tensor]:
    return launch(structs.BlendForward(layers=_layers(depths, distances, offsets, scales)))


@operator
def _blend_backward(
    depths: Tensor,
    distances: Tensor,
    offsets: Tensor,
    scales: Tensor,
    weights: Tensor,
    transmittance: Tensor,
    d_weights: Tensor,
    d_transmittance: Tensor,
) -> tuple[Tensor, Tensor]:
    layers = _layers(depths, distances, offsets, scales)
    results = {"weights": weights, "transmittance": transmittance}
    upstream = {"d_weights": d_weights, "d_transmittance": d_transmittance}
    return launch(structs.BlendBackward(layers=layers, **results, **upstream))


def _layers(depths: Tensor, distances: Tensor, offsets: Tensor, scales: Tensor) -> Filled:
    fragments = {"depths": depths, "distances": distances, "offsets": offsets}
    size = (offsets.shape[0] - 1) // scales.shape[0]
    return structs.Layers(pixels_per_image=size, scales=scales, **fragments)


class Blend(SingleUse):
    title = "soft blending"
    argument_names = ("depths", "distances", "offsets", "blend settings")
    kernel = staticmethod(_blend)
    reference = staticmethod(reference.blend)

    @classmethod
    def recording_kernel(cls, spec: Any, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        outputs = _blend(*inputs)
        return outputs, outputs

    @staticmethod
    def suits(spec: Any, *inputs: Tensor) -> bool:
        return not any(x.requires_grad for x in inputs[2:])

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return _blend_backward(*saved, *d_outputs)


def blend(depths: Tensor, distances: Tensor, offsets: Tensor, scales: Tensor) -> Tensors:
    """Each fragment's share of its pixel's colour, and each pixel's transmittance.

    `scales` [N, 3] are each image's sigma, softness in depth, and depth of the background.
    """
    return Blend.run((), depths, distances, offsets, scales)


def self_tests(uniform: Random, normal: Random) -> Cases:
    def blend_backward(*arguments: Tensor) -> Tensors:
        return _blend_backward(*(*arguments[:4], *_blend(*arguments[:4]), *arguments[4:]))

    hits, _, depths, distances = tiny_fragments(uniform)
    scales = depths.new_tensor([[2, 0.5, 5], [1, 0.2, 1e9]])
    yield (case := Case(_blend, reference.blend, (depths, distances, hits.offsets, scales)))
    upstream = normal(len(depths)), normal(len(hits.offsets) - 1)
    yield case.backward(blend_backward, [depths, distances], *upstream)
