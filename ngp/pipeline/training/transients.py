"""Leaves out what only some photos show: passers-by, a finger, a shadow, a spoiled exposure.

Detail that the field has not yet learned gives large errors too, but they cancel over a region,
because the field has its mean colour. Those of a passer-by do not, and stereo has no match for it.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from ngp.native.inputs import RayBatch
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.volume import Composited

_SIDE = 20  # regions along each side of a photo
# A passer-by in a plain colour is soon learned, and then has no error to be told by.
_FIRST_STEP, _STEPS_PER_UPDATE = 12, 24
_MEMORY = 10.0  # A region's mean is over about its last so many rays.
_LEAST_BIAS, _BIAS_OVER_USUAL = 0.06, 4.0
_MOST_MATCHED = 0.2
_OUTLIER = 0.5  # In such a region, a ray with this part of the least bias as its error is left out.
# What no other photo contradicts is still learned from so little weight, as Adam scales it up.
_WEIGHT = 0.03


class Transients:
    """Keeps the mean error of each region of each photo, and finds where that stands out."""

    def __init__(self, photos: PhotoShare, device: torch.device) -> None:
        self._photos, n_photos = photos, len(photos.all_cameras)
        self._scales = (_SIDE / photos.all_cameras.sizes).float().to(device)
        # For each region: its errors in three colours, its rays, and those of them that matched.
        self._sums = torch.zeros(n_photos * _SIDE**2, 5, dtype=torch.float32, device=device)
        # The squared error from which on a ray is an outlier.
        self._limits = torch.full_like(self._sums[:, 0], torch.inf)

    @torch.no_grad()
    def find(
        self, batch: RayBatch, rendered: Composited, is_matched: Tensor, step: int
    ) -> Tensor | None:
        """Note a batch's errors, and return its outliers [R], or None before they can be told."""
        if step < _FIRST_STEP:
            return None
        columns, rows = (batch.places * self._scales.index_select(0, batch.images)).long().unbind(1)
        regions = (batch.images * _SIDE + rows) * _SIDE + columns
        errors = rendered.color.addcmul(1 - rendered.opacity[:, None], batch.backgrounds)
        errors = errors.sub_(batch.targets).nan_to_num_(0, 0, 0)
        counts = batch.pdf.isfinite()[:, None]
        self._sums.index_add_(
            0, regions, torch.cat([errors, counts, is_matched[:, None]], dim=1) * counts
        )
        if step % _STEPS_PER_UPDATE == 0:
            self._update()
        return (errors.square().mean(dim=1) > self._limits.index_select(0, regions)) & ~is_matched

    @staticmethod
    def weakened(batch: RayBatch, outliers: Tensor) -> RayBatch:
        """A ray's weight in the loss is its pdf to the power of -1/4."""
        return batch._replace(pdf=torch.where(outliers, batch.pdf * _WEIGHT**-4, batch.pdf))

    def state_dict(self) -> dict[str, Tensor]:
        sums = self._photos.ranks.all_reduce(self._sums * self._is_own())
        return {"sums": sums, "limits": self._limits}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._sums = state["sums"].to(self._sums) * self._is_own()
        self._limits = state["limits"].to(self._limits)

    def _is_own(self) -> Tensor:
        return self._photos.is_own.repeat_interleave(_SIDE**2)[:, None].to(self._sums)

    def _update(self) -> None:
        self._sums *= (_MEMORY / self._sums[:, 3:4]).clamp_max(1)
        sums = self._photos.ranks.all_reduce(self._sums.clone()).view(-1, _SIDE, _SIDE, 5)
        layers = sums[..., :3].square().mean(dim=-1).sqrt(), sums[..., 3], sums[..., 4]
        biases, counts, n_matched = (avg_pool2d(x, 3, 1, 1) for x in layers)
        biases = biases / (counts + 1)
        least = (_BIAS_OVER_USUAL * biases.flatten()[::7].median()).clamp_min(_LEAST_BIAS)
        is_suspect = max_pool2d(biases * (n_matched < _MOST_MATCHED * counts), 3, 1, 1) > least
        self._limits = torch.where(is_suspect, (_OUTLIER * least).square(), torch.inf).flatten()
