"""The training loss as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ngp.native.inputs import RayBatch
from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.launchers import photo_loss as launchers
from ngp.reference.training import photo_loss as reference


def _fake(knee: float, distortion_weight: float, color: Tensor, *_: Tensor) -> Tensors:
    return color.new_empty(()), color.new_empty(color.shape[0]), color.new_empty(5 * color.shape[0])


_photo_loss = register(launchers.photo_loss, _fake)


class PhotoLoss(SingleUse):
    title = "photo loss"
    argument_names = ("color", "opacity", "distortion", "backgrounds", "targets", "pdf")

    @staticmethod
    def suits(spec: Any, *inputs: Tensor) -> bool:
        # The kernel differentiates by the first three alone.
        return not any(x.requires_grad for x in inputs[3:])

    @staticmethod
    def twin(spec: tuple[float, float], *inputs: Tensor) -> Tensors:
        return reference.photo_loss(*spec, *inputs)

    @staticmethod
    def kernel(spec: tuple[float, float], *inputs: Tensor) -> Tensors:
        return _photo_loss(*spec, *inputs)[:2]

    @classmethod
    def recording_kernel(cls, spec: Any, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        results = _photo_loss(*spec, *inputs)
        return results[:2], results[2:]

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        n = saved[0].shape[0]
        d_color, d_opacity, d_distortion = (saved[-1] * d_outputs[0]).split_with_sizes(
            [3 * n, n, n]
        )
        return d_color.view(n, 3), d_opacity, d_distortion, None, None, None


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
    chance^(-1/4): undoing the sampler's bias in full would hand most of the gradient to rays that
    are already right.
    """
    inputs = color, opacity, distortion, batch.backgrounds, batch.targets, batch.pdf
    loss, errors = PhotoLoss.run((knee, distortion_weight), *inputs)
    return loss, errors.detach()
