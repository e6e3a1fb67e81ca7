"""The training loss as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.inputs import RayBatch
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.reference.training import photo_loss as reference


@operator
def _photo_loss(
    knee: float,
    distortion_weight: float,
    color: Tensor,
    opacity: Tensor,
    distortion: Tensor,
    backgrounds: Tensor,
    targets: Tensor,
    pdf: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    rule = {"knee": knee, "distortion_weight": distortion_weight}
    rendered = {"color": color, "opacity": opacity, "distortion": distortion}
    batch = {"backgrounds": backgrounds, "targets": targets, "pdf": pdf}
    return launch(structs.PhotoLoss(**rule, **rendered, **batch))


class PhotoLoss(SingleUse):
    title = "photo loss"
    argument_names = ("color", "opacity", "distortion", "backgrounds", "targets", "pdf")
    reference = staticmethod(reference.photo_loss)

    @staticmethod
    def kernel(*arguments: Any) -> Tensors:
        return _photo_loss(*arguments)[:2]

    @classmethod
    def recording_kernel(cls, spec: Any, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        results = _photo_loss(*spec, *inputs)
        return results[:2], results[2:]

    @staticmethod
    def suits(spec: Any, *inputs: Tensor) -> bool:
        return not any(x.requires_grad for x in inputs[3:])

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        n = saved[0].shape[0]
        d_color, *others = (saved[-1] * d_outputs[0]).split_with_sizes([3 * n, n, n])
        return d_color.view(n, 3), *others


def photo_loss(
    batch: RayBatch,
    color: Tensor,
    opacity: Tensor,
    distortion: Tensor,
    knee: float,
    distortion_weight: float,
) -> tuple[Tensor, Tensor]:
    """The loss, and each ray's root mean square error [R], which has no gradient.

    A ray adds a Huber loss on its colour over its background, and its distortion. Its weight is
    pdf^(-1/4): undoing the sampler's bias in full would hand most of the gradient to rays that
    are already right.
    """
    inputs = color, opacity, distortion, batch.backgrounds, batch.targets, batch.pdf
    loss, errors = PhotoLoss.run((knee, distortion_weight), *inputs)
    return loss, errors.detach()


def self_tests(uniform: Random, normal: Random) -> Cases:
    def with_gradients(*arguments: Any) -> Tensors:
        leaves = [x.requires_grad_() for x in arguments[2:5]]
        loss, errors = reference.photo_loss(*arguments)
        return loss, errors, torch.cat([x.flatten() for x in torch.autograd.grad(loss, leaves)])

    rendered, batch = (uniform(300, 3), *uniform(2, 300)), (*uniform(2, 300, 3), 0.1 + uniform(300))
    yield Case(_photo_loss, with_gradients, (0.2, 0.1, *rendered, *batch))
