"""The exposure and white balance of a render, as gains on its red, green and blue."""

import math

import torch
from torch import Tensor

from ngp.geometry import Bounds, Cameras
from ngp.native.training import SATURATED

_MOST_VIEWS = 512
_WIDTHS = (1.0, 2.0, 4.0, 8.0, math.inf)  # in usual distances between neighbouring views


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
    counted = image * (target < SATURATED) * (1 if usable is None else usable[..., None])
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
