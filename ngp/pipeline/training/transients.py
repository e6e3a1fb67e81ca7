"""Leaves out what only some photos show: passers-by, a finger, a shadow, a spoiled exposure.

Detail that the field has not yet learned gives large errors too, but they cancel over a region,
because the field has its mean colour. Those of a passer-by do not, and stereo has no match for it.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from ngp.native.training import REGIONS_SIDE
from ngp.pipeline.distributed.photo_share import PhotoShare

# A passer-by in a plain colour is soon learned, and then has no error to be told by.
_FIRST_STEP, _STEPS_PER_UPDATE = 12, 24
_LATE_STEP, _LATE_STEPS_PER_UPDATE = 400, 96
_MEMORY = 10.0  # A region's mean is over about its last so many rays.
_LEAST_BIAS, _BIAS_OVER_USUAL = 0.06, 4.0
_MOST_MATCHED = 0.2
_OUTLIER = 0.5  # In such a region, a ray with this part of the least bias as its error is left out.


class Transients:
    """Finds the regions of the photos whose mean error stands out.

    Attributes:
        sums: [N, S, S, 5], the struct RegionSums, which steps add to.
        limits: [N, S, S], the squared error from which on a ray is an outlier.
    """

    def __init__(self, photos: PhotoShare, device: torch.device) -> None:
        self._photos, shape = photos, (len(photos.all_cameras), REGIONS_SIDE, REGIONS_SIDE)
        self.sums = torch.zeros(*shape, 5, dtype=torch.float32, device=device)
        self.limits = self.sums.new_full(shape, torch.inf)

    def follow(self, n_steps: int) -> None:
        """Update the limits in place, if that is due."""
        if n_steps == _FIRST_STEP:
            self.sums.zero_()
        if n_steps % (_STEPS_PER_UPDATE if n_steps < _LATE_STEP else _LATE_STEPS_PER_UPDATE):
            return
        self.sums *= (_MEMORY / self.sums[..., 3:4]).clamp_max_(1)
        sums = self._photos.ranks.all_reduce(self.sums.clone())
        layers = sums[..., :3].square().mean(dim=-1).sqrt_(), sums[..., 3], sums[..., 4]
        biases, counts, n_matched = (avg_pool2d(x, 3, 1, 1) for x in layers)
        biases = biases / (counts + 1)
        least = (_BIAS_OVER_USUAL * biases.flatten()[::7].median()).clamp_min(_LEAST_BIAS)
        is_suspect = max_pool2d(biases * (n_matched < _MOST_MATCHED * counts), 3, 1, 1) > least
        self.limits.copy_(torch.where(is_suspect, (_OUTLIER * least).square(), torch.inf))

    def state_dict(self) -> dict[str, Tensor]:
        sums = self._photos.ranks.all_reduce(self._own(self.sums))
        return {"sums": sums.view(-1, 5), "limits": self.limits.view(-1)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.sums.copy_(self._own(state["sums"].view_as(self.sums)))
        self.limits.copy_(state["limits"].view_as(self.limits))

    def _own(self, sums: Tensor) -> Tensor:
        return sums * self._photos.is_own.view(-1, 1, 1, 1).to(sums)
