"""The fused path, the loss and Adam's step on the table, by autograd."""

import torch
from torch import Tensor

from ngp.native.inputs import AdamRule, FieldShape, Rays, Weights
from ngp.native.training import Batch, LossWeights, Priors
from ngp.reference.training.adam import adam
from ngp.reference.training.photo_loss import photo_loss
from ngp.reference.volume.trace import trace


def fit_field(
    shape: FieldShape,
    rays: Rays,
    weights: Weights,
    objective: tuple[LossWeights, Priors, Batch],
    rule: AdamRule,
    means: Tensor,
    squares: Tensor,
) -> tuple[Tensor, ...]:
    """The loss, the rays' scores, and the gradients of the two networks."""
    leaves = Weights(*(x.detach().float().requires_grad_() for x in weights))
    with torch.enable_grad():
        loss, scores = photo_loss(*objective, *trace(shape, rays, leaves), None)
        d_table, *d_networks = torch.autograd.grad(loss, leaves)
    adam(rule, weights.table, means, squares, d_table)
    return loss.detach(), scores, *d_networks
