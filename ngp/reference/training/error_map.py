"""Upkeep of the patches' errors."""

import torch
from torch import Tensor


def update_error_map(
    errors: Tensor, rate: float, slots: Tensor, pdf: Tensor, ray_errors: Tensor
) -> Tensor:
    sums = torch.stack([ray_errors, ray_errors.square() / pdf, 1 / pdf]).sum(dim=1)
    finite = ray_errors.isfinite()
    slots, order = slots[finite].sort(stable=True)
    news = ray_errors[finite][order]
    # Rays that share a patch take turns: a round is one ray of each patch.
    turns = torch.arange(len(slots), device=slots.device) - torch.searchsorted(slots, slots)
    for turn in turns.unique().tolist():
        now = turns == turn
        errors[slots[now]] = errors[slots[now]].lerp(news[now], rate)
    return sums
