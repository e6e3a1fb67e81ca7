"""Putting a background behind faces, as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.launchers import backdrop as launchers
from ngp.reference.raster import backdrop as reference

_kernel = register(launchers.backdrop, lambda given, *_: torch.empty_like(given))


class Backdrop(SingleUse):
    title = "mesh renderer"
    argument_names = ("shaded faces", "alpha", "background")

    @staticmethod
    def twin(spec: None, *inputs: Any) -> Tensors:
        return (reference.backdrop(*inputs),)

    @staticmethod
    def kernel(spec: None, layer: Tensor, alpha: Tensor | None, colors: Tensor) -> Tensors:
        return (_kernel(layer, alpha, colors, False),)

    @staticmethod
    def backward_kernel(
        spec: None, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        (layer, alpha, colors), (d_image,) = saved, d_outputs
        return (
            _kernel(d_image, alpha, colors, True),
            d_image[..., 3:] if needed[1] else None,
            (d_image[..., :3] * (1 - layer[..., 3:])).sum_to_size(colors.shape)
            if needed[2]
            else None,
        )


def backdrop(layer: Tensor, alpha: Tensor | None, colors: Tensor) -> Tensor:
    """RGBA from `layer` [N, H, W, 4] over a colour or a picture, one for all images or for each."""
    return Backdrop.run(
        None, *(x if x is None else x.contiguous() for x in (layer, alpha, colors))
    )[0]
