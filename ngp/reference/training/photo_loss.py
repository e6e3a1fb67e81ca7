"""The training loss. include/photo_loss.h gives the reasons for its terms and constants."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, smooth_l1_loss

from ngp.maths.density import nearness
from ngp.native.training import (
    BACKDROP,
    EITHER,
    INSIDE_OUTLINE,
    SURFACE,
    Batch,
    LossWeights,
    Priors,
)

_COLOR_KNEE, _NEARNESS_KNEE, _DEPTH_KNEE = 0.2, 0.05, 0.02
_LEAST_DEPTH = 1e-3
_OUTLIER_WEIGHT, _OUTLIER_ERROR = 0.03, 0.02
_SURE_WEIGHT, _SAME_WEIGHT, _ALIKE_WEIGHT = 0.01, 0.01, 0.001
_SAME, _ALIKE, _UNLIKE = 0.02, 0.06, 0.075


def photo_loss(
    weights: LossWeights,
    priors: Priors,
    batch: Batch,
    color: Tensor,
    opacity: Tensor,
    depth: Tensor,
    distortion: Tensor,
    backdrop: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The loss, and the rows [R, 10] of the struct RayScore."""
    counts, light = batch.pdf.isfinite(), 1 - opacity[:, None]
    highest, lowest, sureness, labels = _windows(priors, batch).unbind(1)
    losses, backgrounds = torch.zeros_like(opacity), batch.backgrounds
    if backdrop is not None:
        shows, learns, on_opacity = _showing(weights, priors, batch, labels, backdrop.detach())
        behind = backdrop.where(learns[:, None], backdrop.detach())
        color = color + light * behind.where(shows[:, None], 0)
        losses, backgrounds = opacity * on_opacity * shows, backgrounds * ~shows[:, None]
    if priors.gains is not None:
        color = color + ((color * priors.gains[batch.images]).clamp_max(1) - color).detach()

    seen = color + light * backgrounds
    residuals = (seen - batch.targets).detach()
    squares, is_matched = residuals.square().mean(dim=1), sureness == 1
    outliers = torch.zeros_like(counts)
    if priors.outlier_limits is not None:
        limits = priors.outlier_limits[
            batch.images, *cells(priors.cameras, batch, priors.outlier_limits)
        ]
        outliers = (squares > limits) & ~is_matched
    photometric = huber_loss(seen, batch.targets, reduction="none", delta=_COLOR_KNEE).sum(dim=1)
    shares = batch.pdf**-0.25 * torch.where(outliers, _OUTLIER_WEIGHT, 1.0)
    losses = losses + shares * (photometric + weights.distortion_weight * distortion)

    found = nearness(1 / depth.clamp_min(_LEAST_DEPTH))
    misses = _off_zero(found - found.detach().clamp(lowest, highest), _NEARNESS_KNEE)
    losses = losses + weights.nearness_weight * sureness * opacity.detach() * counts * misses
    if priors.depths is not None:
        known = _known_distances(priors, priors.depths, batch)
        ratios = (depth / known.where(known > 0, 1)).where((known > 0) & counts, 1)
        logs = ratios.clamp_min(_LEAST_DEPTH).log()
        losses = losses + weights.depth_weight * _off_zero(logs, _DEPTH_KNEE)

    errors = squares.sqrt().where(~outliers, _OUTLIER_ERROR).where(counts, 0)
    scores = torch.column_stack([errors, residuals, color, opacity, depth, is_matched])
    return losses.sum() / max(1, len(losses)), scores.detach()


def cells(cameras: Tensor, batch: Batch, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Each ray's row and column [R] in `maps` [N, h, w, ...] over the photos."""
    (height, width), sizes = maps.shape[1:3], cameras[batch.images, -2:]
    rows = (batch.places[:, 1] * (torch.full_like(sizes[:, 1], height) / sizes[:, 1])).long()
    columns = (batch.places[:, 0] * (torch.full_like(sizes[:, 0], width) / sizes[:, 0])).long()
    return rows.clamp_max(height - 1), columns.clamp_max(width - 1)


def _off_zero(errors: Tensor, knee: float) -> Tensor:
    return smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=knee)


def _windows(priors: Priors, batch: Batch) -> Tensor:
    if priors.windows is None or priors.maps is None:
        return batch.targets.new_zeros(len(batch.images), 4)
    found = priors.windows[priors.maps[batch.images], *cells(priors.cameras, batch, priors.windows)]
    if priors.outlines is not None:
        outline = priors.outlines[batch.images, *cells(priors.cameras, batch, priors.outlines)]
        found[:, 3].masked_fill_((outline == INSIDE_OUTLINE) & (found[:, 3] == EITHER), SURFACE)
    return found


def _showing(
    weights: LossWeights, priors: Priors, batch: Batch, labels: Tensor, backdrop: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """[R] each: where the backdrop shows, where it learns, and the weight of the opacity."""
    is_sure, may_show = labels == BACKDROP, labels != SURFACE
    squares = (backdrop - batch.targets.detach()).square().mean(dim=1)
    is_alike = (squares < _UNLIKE**2) & (not priors.backdrop_is_sky)
    on_opacity = _ALIKE_WEIGHT * (-squares / _ALIKE**2).exp()
    on_opacity += weights.field_first * _SAME_WEIGHT * (-squares / _SAME**2).exp()
    return (
        batch.pdf.isfinite() & (may_show | is_alike),
        is_sure if weights.field_first else may_show,
        on_opacity.masked_fill(is_sure, _SURE_WEIGHT),
    )


def _known_distances(priors: Priors, depths: Tensor, batch: Batch) -> Tensor:
    cameras = priors.cameras[batch.images]
    columns, rows = batch.places.long().minimum(cameras[:, -2:].long() - 1).unbind(1)
    pixels = priors.starts[batch.images, 0] + rows * cameras[:, -2].long() + columns
    cosines = (batch.directions.detach() * cameras[:, 2:12:4]).sum(dim=1)
    return priors.depth_scale * depths[pixels] / cosines
