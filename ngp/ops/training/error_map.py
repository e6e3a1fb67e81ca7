"""Keeps a batch's errors: in the error map, which `draw_rays` draws by, and in other sums."""

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.training import REGIONS_SIDE, Batch, ErrorSums
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.ops.training.photo_loss import tiny_objective
from ngp.reference.training import error_map as reference


def _update_error_map(
    kept: ErrorSums, rate: float, cameras: Tensor, batch: Batch, slots: Tensor, scores: Tensor
) -> Tensor:
    rays = {"batch": batch, "slots": slots, "scores": scores}
    return launch(structs.UpdateErrorMap(rate=rate, cameras=cameras, **kept._asdict(), **rays))


def update_error_map(
    kept: ErrorSums, rate: float, cameras: Tensor, batch: Batch, slots: Tensor, scores: Tensor
) -> Tensor:
    """Move the errors of a batch's patches by the part `rate` towards its rays' finite ones.

    Rays that share a patch take turns, on a GPU in any order. Returns the sums [3] over the rays of
    error, error^2 / pdf and 1 / pdf.
    """
    kernel = _update_error_map if is_native(scores) else reference.update_error_map
    return kernel(kept, rate, cameras, batch, slots, scores)


def self_tests(uniform: Random, normal: Random) -> Cases:
    _, priors, batch = tiny_objective(uniform, 300)
    slots, scores = torch.arange(300) % 70, 0.1 * normal(300, 10)
    scores[:, 0] = uniform(70)[slots]  # Rays that share a slot agree, so their order is no matter.
    regions = uniform(2, REGIONS_SIDE, REGIONS_SIDE, 5)
    kept = ErrorSums(uniform(80), uniform(80) < 0.8, regions, uniform(2, 6))
    arguments = kept, 0.4, priors.cameras, batch, slots, scores
    yield Case(_update_error_map, reference.update_error_map, arguments)
