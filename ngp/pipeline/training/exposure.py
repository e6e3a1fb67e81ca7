"""Each photo's exposure and white balance, as a gain on its red, green and blue.

sRGB is nearly a power of linear light, so a gain on one is a gain on the other.
"""

import math

import torch
from torch import Tensor

from ngp.geometry import Bounds, Cameras
from ngp.native.inputs import RayBatch
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.volume import Composited

__all__ = ["ExposureFit", "gains_at", "match_exposure"]

_FIRST_STEP = 100  # Before it the field is fog, and a gain would learn its photo's mean colour.
_STEPS_PER_UPDATE = 8
_FIRST_RATE, _LAST_RATE = 0.3, 0.05
_SATURATED = 0.98
_MAX_ERROR = 0.15
_DAMPING = 1.0  # A photo that only a few rays have told about keeps its gains.
_PULL = 0.02  # towards 1, where the field could explain a photo's brightness equally well

_MOST_VIEWS = 512
_WIDTHS = (1.0, 2.0, 4.0, 8.0, math.inf)  # in usual distances between neighbouring views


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
        slopes = exposed * ((batch.targets < _SATURATED) & (batch.pdf < math.inf)[:, None])
        terms = torch.cat([slopes * errors.clamp(-_MAX_ERROR, _MAX_ERROR), slopes * slopes], dim=1)
        self._sums.index_add_(0, batch.images, terms.nan_to_num_())

    def _update(self, rate: float) -> None:
        ranks = self._share.ranks
        logs, (pushes, stiffness) = self.gains.log(), ranks.all_reduce(self._sums).split(3, dim=1)
        logs += rate * (pushes - _PULL * stiffness * logs) / (stiffness + _DAMPING)
        self.gains = ranks.all_gather((logs - logs.mean(dim=0)).exp())[0]
        self._sums.zero_()


def gains_at(cameras: Cameras, trained: Cameras, gains: Tensor, bounds: Bounds) -> Tensor:
    """The gains [N, 3] that photos from `cameras` would likely have, from those of `trained`.

    A camera that sets its own exposure does so alike for like views, so this is a mean over nearby
    ones. Its width is that which best predicts each known gain from the others. Where exposures
    are unrelated to the view, that is infinite, and every picture gets the scene's mean.
    """
    stride = math.ceil(len(trained) / _MOST_VIEWS)
    known, logs = _view_features(trained, bounds)[::stride], gains.cpu()[::stride].double().log()
    if len(known) < 3:
        return torch.ones(len(cameras), 3)
    apart = torch.cdist(known, known).fill_diagonal_(1e9)
    spacing = max(float(apart.amin(dim=1).median()), 1e-3)

    def predict(distances: Tensor, width: float) -> Tensor:
        return (-distances / (width * spacing)).softmax(dim=1) @ logs

    width = min(_WIDTHS, key=lambda width: float((predict(apart, width) - logs).square().sum()))
    return predict(torch.cdist(_view_features(cameras, bounds), known), width).exp().float()


def match_exposure(image: Tensor, target: Tensor, usable: Tensor | None) -> Tensor:
    """`image` [H, W, 3] with gains that fit it to the `usable` [H, W] pixels of `target`.

    Each half of the picture gets the gains fitted on the other, so no pixel helps its own score.
    """
    counted = image * (target < _SATURATED) * (1 if usable is None else usable[..., None])
    halves = [x.tensor_split(2, dim=1) for x in (image, counted, target)]
    left, right = (
        ((seen * wanted).sum((0, 1)) + 1e-6) / (seen.square().sum((0, 1)) + 1e-6)
        for _, seen, wanted in zip(*halves, strict=True)
    )
    return torch.cat([halves[0][0] * right, halves[0][1] * left], dim=1).clamp_max(1)


def _view_features(cameras: Cameras, bounds: Bounds) -> Tensor:
    """[N, 6], in which moving by the subject's distance counts about as turning by a radian."""
    poses = bounds.normalize_poses(cameras.world_from_camera.detach().cpu())
    return torch.cat([poses[..., 3] / 2, poses[..., 2]], dim=1)
