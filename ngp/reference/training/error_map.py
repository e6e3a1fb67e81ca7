"""Keeps a batch's errors by patch, by region and by photo."""

import torch
from torch import Tensor

from ngp.native.training import SATURATED, Batch, ErrorSums, RayScores
from ngp.reference.training.photo_loss import cells

_MOST_EXPOSURE_ERROR = 0.15


def update_error_map(
    kept: ErrorSums, rate: float, cameras: Tensor, batch: Batch, slots: Tensor, rows: Tensor
) -> Tensor:
    scores = RayScores.of(rows)
    noted = scores.error if kept.is_wanted is None else scores.error.where(kept.is_wanted[slots], 0)
    finite = noted.isfinite()
    slots, order = slots[finite].sort(stable=True)
    news = noted[finite][order]
    # Rays that share a patch take turns: a round is one ray of each patch.
    turns = torch.arange(len(slots), device=slots.device) - torch.searchsorted(slots, slots)
    for turn in turns.unique().tolist():
        now = turns == turn
        kept.errors[slots[now]] = kept.errors[slots[now]].lerp(news[now], rate)

    tells = (batch.pdf.isfinite() & scores.residual.square().sum(dim=1).isfinite())[:, None]
    if kept.regions is not None:
        terms = torch.column_stack([scores.residual, torch.ones_like(noted), scores.is_matched])
        regions = batch.images, *cells(cameras, batch, kept.regions)
        kept.regions.index_put_(regions, terms.where(tells, 0), accumulate=True)
    if kept.exposures is not None:
        slopes = scores.color * (batch.targets < SATURATED)
        errors = scores.residual.clamp(-_MOST_EXPOSURE_ERROR, _MOST_EXPOSURE_ERROR)
        terms = torch.cat([-slopes * errors, slopes * slopes], dim=1)
        kept.exposures.index_add_(0, batch.images, terms.where(tells, 0))
    return torch.stack([scores.error, scores.error.square() / batch.pdf, 1 / batch.pdf]).sum(dim=1)
