"""Putting a background behind faces, as a differentiable operation."""

import math
from collections.abc import Sequence
from typing import Any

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
from ngp.reference.raster import backdrop as reference


@operator
def _backdrop(source: Tensor, alpha: Tensor | None, colors: Tensor, backward: bool) -> Tensor:
    """The picture from the layer or, `backward`, the layer's gradient from the picture's."""
    result = source.new_empty(source.shape)  # Unlike a view, it may be edited in place.
    args = structs.Backdrop(
        pixels_per_color=math.prod(source.shape[1:3]) // math.prod(colors.shape[1:3]),
        backward=backward,
        source=source.view(-1, 4),
        alpha=None if alpha is None else alpha.view(-1),
        colors=colors.view(-1, 3),
        result=result.view(-1, 4),
    )
    launch(args)
    return result


class Backdrop(SingleUse):
    title = "mesh renderer"
    argument_names = ("shaded faces", "alpha", "background")
    reference = staticmethod(reference.backdrop)

    @staticmethod
    def kernel(layer: Tensor, alpha: Tensor | None, colors: Tensor) -> Tensor:
        return _backdrop(layer, alpha, colors, False)

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        (layer, alpha, colors), (d_image,) = saved, d_outputs
        d_colors = None
        if needed[2]:
            d_colors = (d_image[..., :3] * (1 - layer[..., 3:])).sum_to_size(colors.shape)
        d_alpha = d_image[..., 3:] if needed[1] else None
        return _backdrop(d_image, alpha, colors, True), d_alpha, d_colors


def backdrop(layer: Tensor, alpha: Tensor | None, colors: Tensor) -> Tensor:
    """RGBA from `layer` [N, H, W, 4] over a colour or a picture, one for all images or for each."""
    return Backdrop.run((), layer, alpha, colors)[0]


def self_tests(uniform: Random, normal: Random) -> Cases:
    def backdrop_backward(layer: Tensor, alpha: Tensor, colors: Tensor, d_image: Tensor) -> Tensor:
        return _backdrop(d_image, alpha, colors, True)

    inputs = uniform(2, 5, 9, 4), uniform(2, 5, 9, 1), uniform(1, 5, 9, 3)
    yield Case(_backdrop, lambda *x: reference.backdrop(*x[:3]), (*inputs, False))
    forward = Case(_backdrop, reference.backdrop, inputs)
    yield forward.backward(backdrop_backward, inputs[:1], normal(2, 5, 9, 4))
