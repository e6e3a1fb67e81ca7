"""One training step through the public modules and autograd, and all that a step works on.

It serves where the fused step cannot: on the reference backend, among several ranks, and for
networks too large for a GPU's fused kernels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ngp.fields import RadianceField
from ngp.native.training import Batch, ErrorSums, LossWeights, Priors, RayBatch
from ngp.nn import SparseAdam
from ngp.ops.network.factored_gradient import n_points
from ngp.ops.training.count_step import count_step
from ngp.ops.training.photo_loss import photo_loss
from ngp.pipeline.distributed.replicas import Replicas
from ngp.pipeline.scene.backdrop import Backdrop
from ngp.pipeline.training.error_map import ErrorMap
from ngp.volume import Sampling


@dataclass
class Problem:
    """What a step reads and updates.

    Attributes:
        views: [N, 14], each photo's view of the backdrop.
        optimizer: Its groups are the table and the networks of the field, then of any backdrop.
        most_samples: The largest batch size of the run.
        blurred_pixels: As in include/count_step.h.
    """

    field: RadianceField
    backdrop: Backdrop | None
    views: Tensor | None
    optimizer: SparseAdam
    error_map: ErrorMap
    priors: Priors
    sums: ErrorSums
    sampling: Sampling
    most_samples: int
    blurred_pixels: float

    def weights(self) -> list[Tensor]:
        return [x for group in self.optimizer.param_groups for x in group["params"]]


class Stepped(NamedTuple):
    """A step's rays and their scores. Only the first `n_rays` count."""

    batch: RayBatch
    scores: Tensor
    n_rays: Tensor | int


@torch.enable_grad()
def autograd_step(
    problem: Problem, weights: LossWeights, batch_size: float, replicas: Replicas
) -> Stepped:
    """Update the weights by all ranks' losses, unless one is not finite.

    `batch_size` is that of the next step.
    """
    field, backdrop, error_map = problem.field, problem.backdrop, problem.error_map
    planned = error_map.counts.read()
    n_rays = int(planned["next_rays"])
    batch = error_map.draw(n_rays, int(planned["next_footprint"]))
    rays = batch.origins, batch.directions
    rendered = field(*rays, jitter=batch.jitter, sampling=problem.sampling)
    colors = None
    if backdrop and problem.views is not None:
        colors = backdrop(problem.views[batch.images], batch.directions)
    loss, scores = photo_loss(weights, problem.priors, Batch.of(batch), rendered, colors)
    sums = error_map.note(problem.sums, batch, scores)

    gradients = torch.autograd.grad(replicas.weighted(loss), problem.weights())
    n_samples = n_points(gradients[0])
    own = torch.cat([loss.detach()[None], sums]).tolist()
    totals = replicas.step_totals(own[0], n_samples or 0, own[1:])
    count_step(
        error_map.counts.row,
        n_rays * replicas.count,
        replicas.count,
        batch_size,
        problem.blurred_pixels,
        sums.new_tensor(totals.loss),
        # The reference's dense gradient does not tell, so there the batch keeps its rays.
        None if n_samples is None else batch.slots.new_tensor(totals.n_samples),
        sums.new_tensor(totals.errors),
    )
    if abs(totals.loss) < torch.inf:
        summed = [*replicas.sum_gradients(field.grid, gradients[:3])]
        if backdrop:
            summed += replicas.sum_gradients(backdrop.grid, gradients[3:], n_rays)
        for tensor, gradient in zip(problem.weights(), summed, strict=True):
            tensor.grad = gradient
        problem.optimizer.step()
        problem.optimizer.zero_grad()
    return Stepped(batch, scores, n_rays)
