"""The self test of FitField, which only the fused training step launches."""

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.inputs import AdamRule, FieldShape, Rays, Weights
from ngp.native.training import Batch, LossWeights, Priors, objective
from ngp.ops.core.launch import launch
from ngp.ops.core.self_test import HALF_GRADIENT, Case, Cases, Random
from ngp.ops.training.adam import moments
from ngp.ops.training.photo_loss import tiny_objective
from ngp.ops.volume.trace import tiny_field
from ngp.reference.training import fit_field as reference


def fit_field(
    shape: FieldShape,
    rays: Rays,
    weights: Weights,
    terms: tuple[LossWeights, Priors, Batch],
    rule: AdamRule,
    means: Tensor,
    squares: Tensor,
    capacity: int = 4096,
) -> tuple[Tensor, ...]:
    """Update the table. Returns the loss, the rays' scores, and the gradients of the networks."""
    args = structs.FitField(
        field=shape.struct(weights),
        rays=rays,
        objective=objective(terms[2], terms[1], terms[0], None),
        rule=rule,
        moments=moments(weights.table, means, squares),
        capacity=capacity,
    )
    return *args.given["objective"].results, *launch(args)[:2]


def self_tests(uniform: Random, normal: Random) -> Cases:
    shape, rays, weights = tiny_field(uniform, normal)
    loss_weights, priors, batch = tiny_objective(uniform, len(rays.origins))
    terms = loss_weights, priors._replace(outlier_limits=None), batch
    # With half of the gradient in them, the means show it.
    state = (torch.zeros_like(weights.table, dtype=torch.bfloat16) for _ in range(2))
    arguments = shape, rays, weights, terms, AdamRule(0.1, 0.5, 0.5, 1e-3, 0.0, 7), *state
    yield Case(fit_field, reference.fit_field, arguments, HALF_GRADIENT)
