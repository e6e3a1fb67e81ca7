"""The counts that one training step hands to the next. Unlike the kernel, it waits for a GPU."""

import math
from types import SimpleNamespace

import torch
from torch import Tensor

from ngp.native.training import FEWEST_SAMPLES_PER_RAY, RAYS_MULTIPLE, count_names

_MOST_FOOTPRINT, _ERROR_CAP = 6, 1.75


def count_step(
    row: Tensor,
    n_rays: int,
    n_ranks: int,
    batch_size: float,
    blurred_pixels: float,
    loss: Tensor,
    n_samples: Tensor | None,
    sums: Tensor,
) -> None:
    counts = SimpleNamespace(**dict(zip(count_names(), row.tolist(), strict=True)))
    if n_rays:
        counts.n_rays, counts.last_rays = counts.n_rays + n_rays, n_rays
        counts.n_bad_steps = 0 if loss.isfinite() else counts.n_bad_steps + 1
        if n_samples is not None and not counts.n_bad_steps:
            counts.n_samples += (n := int(n_samples))
            counts.samples_per_ray += 0.2 * (n / n_rays - counts.samples_per_ray)
            counts.n_empty_steps = 0 if n else counts.n_empty_steps + 1
        errors, squares, weights = sums.tolist()
        if weights and math.isfinite(errors):
            counts.n_scored += 1
            counts.mean_error += 0.05 * (errors / n_rays - counts.mean_error)
            renewal = max(0.05, 1 / counts.n_scored)
            counts.mean_square += renewal * (squares / weights - counts.mean_square)
    wanted = batch_size / max(FEWEST_SAMPLES_PER_RAY, counts.samples_per_ray)
    counts.next_rays = RAYS_MULTIPLE * (int(wanted / RAYS_MULTIPLE / n_ranks) + 1)
    side = math.sqrt(blurred_pixels / (counts.n_rays + counts.next_rays))
    counts.next_footprint = int(min(max(side + 0.5, 1), _MOST_FOOTPRINT))
    counts.next_scale = 1 / (_ERROR_CAP * counts.mean_error + 1e-6)
    row.copy_(torch.tensor(list(vars(counts).values()), dtype=row.dtype, device="cpu"))
