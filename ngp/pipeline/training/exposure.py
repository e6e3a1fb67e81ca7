"""Each photo's exposure and white balance, as a gain on its red, green and blue.

sRGB is nearly a power of linear light, so a gain on one is a gain on the other.
"""

import math

import torch
from torch import Tensor

from ngp.native.inputs import RayBatch
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.scene.exposure import SATURATED
from ngp.volume import Composited

_FIRST_STEP = 100  # Before it the field is fog, and a gain would learn its photo's mean colour.
_STEPS_PER_UPDATE = 8
_FIRST_RATE, _LAST_RATE = 0.3, 0.05
_MAX_ERROR = 0.15
_DAMPING = 1.0  # A photo that only a few rays have told about keeps its gains.
_PULL = 0.02  # towards 1, where the field could explain a photo's brightness equally well


class ExposureFit:
    """Fits `gains` [N, 3], whose geometric mean is 1, by Gauss-Newton steps on training rays."""

    def __init__(self, share: PhotoShare, device: torch.device) -> None:
        self._share, n_photos = share, len(share.all_cameras)
        self.gains = torch.ones(n_photos, 3, device=device)
        self._sums = torch.zeros(n_photos, 6, device=device)  # of colour times error, and squared

    @torch.no_grad()
    def correct(
        self, batch: RayBatch, rendered: Composited, step: int, progress: float
    ) -> RayBatch:
        """Shift the batch's targets, so that each error is that of the render with its gains."""
        if step < _FIRST_STEP:
            return batch
        exposed = self.gains.index_select(0, batch.images).mul_(rendered.color).clamp_max_(1)
        remainders = batch.targets - exposed
        if step % 2 == 0:  # Half of the rays are plenty for three numbers a photo.
            self._observe(
                batch, exposed, remainders - (1 - rendered.opacity[:, None]) * batch.backgrounds
            )
        if step % _STEPS_PER_UPDATE == 0:
            self._update(_FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** progress)
        return batch._replace(targets=remainders.add_(rendered.color))

    def state_dict(self) -> dict[str, Tensor]:
        return {"gains": self.gains, "sums": self._share.ranks.all_reduce(self._sums.clone())}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        sums = state["sums"].cpu() * self._share.is_own[:, None]
        self.gains, self._sums = state["gains"].to(self.gains), sums.to(self._sums)

    def _observe(self, batch: RayBatch, exposed: Tensor, errors: Tensor) -> None:
        slopes = exposed * ((batch.targets < SATURATED) & (batch.pdf < math.inf)[:, None])
        terms = torch.cat([slopes * errors.clamp(-_MAX_ERROR, _MAX_ERROR), slopes * slopes], dim=1)
        self._sums.index_add_(0, batch.images, terms.nan_to_num_())

    def _update(self, rate: float) -> None:
        ranks = self._share.ranks
        logs, (pushes, stiffness) = self.gains.log(), ranks.all_reduce(self._sums).split(3, dim=1)
        logs += rate * (pushes - _PULL * stiffness * logs) / (stiffness + _DAMPING)
        self.gains = ranks.all_gather((logs - logs.mean(dim=0)).exp())[0]
        self._sums.zero_()
