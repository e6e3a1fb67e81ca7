"""The training loss as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.training import (
    OUTLINE_SIDE,
    REGIONS_SIDE,
    RENDERED,
    Batch,
    LossWeights,
    Priors,
    objective,
)
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import CAMERA, Case, Cases, Random
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.reference.training import photo_loss as reference


@operator
def _photo_loss(
    weights: LossWeights,
    priors: Priors,
    batch: Batch,
    color: Tensor,
    opacity: Tensor,
    depth: Tensor,
    distortion: Tensor,
    backdrop: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The loss, the scores, and the gradients by the last five arguments."""
    rendered = dict(zip(RENDERED, (color, opacity, depth, distortion), strict=True))
    args = structs.PhotoLoss(objective=objective(batch, priors, weights, backdrop), **rendered)
    gradients, (loss, scores, *d_backdrop) = launch(args), args.given["objective"].results
    return loss, scores, *gradients, *(d_backdrop or [color.new_empty(0, 3)])


class PhotoLoss(SingleUse):
    title = "photo loss"
    argument_names = (*RENDERED, "backdrop", *Batch._fields)

    @staticmethod
    def reference(weights: LossWeights, priors: Priors, *inputs: Any) -> Tensors:
        return reference.photo_loss(weights, priors, Batch(*inputs[5:]), *inputs[:5])

    @staticmethod
    def kernel(weights: LossWeights, priors: Priors, *inputs: Any) -> Tensors:
        return _photo_loss(weights, priors, Batch(*inputs[5:]), *inputs[:5])[:2]

    @classmethod
    def recording_kernel(cls, spec: Any, *inputs: Any) -> tuple[Tensors, Tensors]:
        results = _photo_loss(spec[0], spec[1], Batch(*inputs[5:]), *inputs[:5])
        return results[:2], results[2:]

    @staticmethod
    def suits(spec: Any, *inputs: Any) -> bool:
        batch = Batch(*inputs[5:])
        return not any(x.requires_grad for x in (batch.backgrounds, batch.targets, batch.pdf))

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        wanted = zip(saved[-5:], needed, strict=False)
        return [gradient * d_outputs[0] if need else None for gradient, need in wanted]


def photo_loss(
    weights: LossWeights,
    priors: Priors,
    batch: Batch,
    rendered: Sequence[Tensor],
    backdrop: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The loss of include/photo_loss.h, and the rays' scores [R, 10], which have no gradient."""
    batch = batch._replace(directions=batch.directions.detach())
    loss, scores = PhotoLoss.run((weights, priors), *rendered, backdrop, *batch)
    return loss, scores.detach()


def tiny_objective(uniform: Random, n_rays: int) -> tuple[LossWeights, Priors, Batch]:
    """With every prior, for rays of two photos."""
    cameras = torch.tensor([CAMERA] * 2, dtype=torch.float32)
    ranges, choices = uniform(2, 3, 4, 2).sort(descending=True).values - 1, uniform(2, 3, 4, 2)
    windows = torch.cat([ranges, (3 * choices).floor()], dim=3)
    windows[..., 2] /= 2
    priors = Priors(
        cameras,
        starts=torch.tensor([[0, 0], [77, 6]]),
        windows=windows,
        maps=torch.tensor([1, 0]),
        outlines=(3 * uniform(2, OUTLINE_SIDE, OUTLINE_SIDE)).byte(),
        gains=0.7 + uniform(2, 3),
        outlier_limits=0.3 * uniform(2, REGIONS_SIDE, REGIONS_SIDE),
        depths=(4 * uniform(154) - 1).relu(),
        depth_scale=0.8,
    )
    batch = Batch(
        directions=uniform(n_rays, 3) + 0.2,
        backgrounds=uniform(n_rays, 3),
        targets=uniform(n_rays, 3),
        pdf=0.1 + uniform(n_rays),
        images=(2 * uniform(n_rays)).long(),
        places=uniform(n_rays, 2) * cameras[0, -2:],
    )
    return LossWeights(0.1, 0.2, 0.3, True), priors, batch


def self_tests(uniform: Random, normal: Random) -> Cases:
    def with_gradients(*arguments: Any) -> Tensors:
        leaves = [x.requires_grad_() for x in arguments[3:]]
        loss, scores = reference.photo_loss(*arguments)
        return loss, scores, *torch.autograd.grad(loss, leaves)

    weights, priors, batch = tiny_objective(uniform, 300)
    backdrop = batch.targets + 0.07 * normal(300, 3)
    rendered = uniform(300, 3), uniform(300), 0.5 + uniform(300), uniform(300)
    yield Case(_photo_loss, with_gradients, (weights, priors, batch, *rendered, backdrop))
