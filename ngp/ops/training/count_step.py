"""The counts that one training step hands to the next."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.training import counts_of
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.reference.training import count_step as reference

_NAMES = "counts", "n_rays", "n_ranks", "batch_size", "blurred_pixels", "loss", "n_samples", "sums"


def _count_step(*arguments: Any) -> None:
    launch(structs.CountStep(**dict(zip(_NAMES, arguments, strict=True))))


def count_step(
    counts: Tensor,
    n_rays: int,
    n_ranks: int,
    batch_size: float,
    blurred_pixels: float,
    loss: Tensor,
    n_samples: Tensor | None,
    sums: Tensor,
) -> None:
    """Update `counts` in place. include/count_step.h explains the arguments."""
    kernel: Callable[..., None] = _count_step if is_native(sums) else reference.count_step
    kernel(counts, n_rays, n_ranks, batch_size, blurred_pixels, loss, n_samples, sums)


def self_tests(uniform: Random, normal: Random) -> Cases:
    counts = counts_of(torch.device("cpu"), samples_per_ray=9, mean_error=0.1, n_scored=3)
    totals = uniform(()), torch.tensor(100), 9 * uniform(3)
    yield Case(_count_step, reference.count_step, (counts, 20, 2, 900.0, 900.0, *totals))
