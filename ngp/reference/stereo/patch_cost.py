"""The matching cost of PatchMatch stereo. native/include/patch_cost.h defines its terms."""

import torch
from torch import Tensor

from ngp.native.header import constant
from ngp.reference.stereo.pinhole import bilinear

_GREY_REACH, _BLANK_VARIANCE, _NOISE_VARIANCE = 30, 0.6, 0.2


def patch_cost(quads: Tensor, sources: Tensor, warps: Tensor, planes: Tensor) -> Tensor:
    greys, (n_rows, n_columns) = (quads & 255).float(), planes.shape[2:4]
    taps = torch.arange(constant("kWindowTaps"), device=planes.device)
    offsets = torch.stack([taps % 4 * 2 + taps // 4 % 2, taps // 4], dim=1) - 3.5
    cells = planes.new_ones(n_rows, n_columns).nonzero().flip(1).view(n_rows, n_columns, 1, 2)
    centres = (cells + 0.5) * constant("kWindowStride") - 0.5
    costs = []
    for view, grey in enumerate(greys):
        window = bilinear(grey, centres + offsets)
        weights = 1 / (1 + ((window - bilinear(grey, centres)) / _GREY_REACH).square())
        weights = weights / weights.sum(-1, keepdim=True)
        window, variance = _centred(window, weights)

        plane = planes[:, view, :, :, None]
        by_source = [torch.ones_like(plane[..., 0, 0])] * 2
        for source, warp in zip(sources[view], warps[view].view(-1, 3, 4), strict=True):
            centre = _warped(warp, centres, plane[..., :1])[..., 0, :]
            last = centre.new_tensor(grey.shape[::-1]) - 1
            seen = ((centre[..., :2] > 0) & (centre[..., :2] < centre[..., 2:] * last)).all(-1)
            inverse_depths = plane[..., :1] + (plane[..., 1:] * offsets).sum(-1, keepdim=True)
            at = _warped(warp, centres + offsets, inverse_depths)
            other, spread = _centred(bilinear(greys[source], at[..., :2] / at[..., 2:]), weights)
            spreads = (variance + _NOISE_VARIANCE) * (spread + _NOISE_VARIANCE)
            ncc = (weights * window * other).sum(-1) / spreads.sqrt()
            by_source.append(torch.where(seen, 1 - ncc, 1))
        best = torch.stack(by_source).topk(2, dim=0, largest=False).values.mean(0)
        costs.append(torch.where(variance > _BLANK_VARIANCE, best, 1))
    return torch.stack(costs, dim=1)


def _warped(warp: Tensor, pixels: Tensor, inverse_depths: Tensor) -> Tensor:
    return pixels @ warp[:, :2].T + warp[:, 2] + inverse_depths * warp[:, 3]


def _centred(window: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    deviations = window - (weights * window).sum(-1, keepdim=True)
    return deviations, (weights * deviations.square()).sum(-1)
