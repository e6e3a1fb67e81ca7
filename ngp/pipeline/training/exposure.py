"""Each photo's exposure and white balance, as a gain on its red, green and blue.

sRGB is nearly a power of linear light, so a gain on one is a gain on the other.
"""

import torch
from torch import Tensor

from ngp.pipeline.distributed.photo_share import PhotoShare

_FIRST_STEP = 100  # Before it the field is fog, and a gain would learn its photo's mean colour.
_STEPS_PER_UPDATE = 8
_FIRST_RATE, _LAST_RATE = 0.3, 0.05
_DAMPING = 2.0  # A photo that only a few rays have told about keeps its gains.
_PULL = 0.02  # towards 1, where the field could explain a photo's brightness equally well


class ExposureFit:
    """Fits `gains` [N, 3], whose geometric mean is 1, by Gauss-Newton steps on training rays."""

    def __init__(self, share: PhotoShare, device: torch.device) -> None:
        self._share, n_photos = share, len(share.all_cameras)
        self.gains = torch.ones(n_photos, 3, dtype=torch.float32, device=device)
        self.sums = torch.zeros(n_photos, 6, dtype=torch.float32, device=device)  # ExposureSums

    def follow(self, n_steps: int, progress: float) -> None:
        """Update the gains in place, if that is due."""
        if n_steps % _STEPS_PER_UPDATE:
            return
        if n_steps > _FIRST_STEP:
            rate, ranks = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** progress, self._share.ranks
            logs, (pushes, stiffness) = (
                self.gains.log(),
                ranks.all_reduce(self.sums).split(3, dim=1),
            )
            logs += rate * (pushes - _PULL * stiffness * logs) / (stiffness + _DAMPING)
            self.gains.copy_(ranks.all_gather((logs - logs.mean(dim=0)).exp())[0])
        self.sums.zero_()

    def state_dict(self) -> dict[str, Tensor]:
        return {"gains": self.gains, "sums": self._share.ranks.all_reduce(self.sums.clone())}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.gains.copy_(state["gains"])
        self.sums.copy_(state["sums"].cpu() * self._share.is_own[:, None])
