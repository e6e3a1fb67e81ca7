"""Points as undistorted views see them. native/include/pinhole.h defines its terms."""

import torch
from torch import Tensor


class Projected:
    """`points` [P, 3] in one `view` [16]."""

    def __init__(self, view: Tensor, points: Tensor) -> None:
        self._pose = view[:12].view(3, 4)
        self.local = (points[:, None] * self._pose[:, :3]).sum(-1) + self._pose[:, 3]
        self.depths = self.local[:, 2]
        self.pixels = view[12:14] * self.local[:, :2] / self.local[:, 2:] + view[14:]
        self.pixel = self.depths / view[12]

    def is_inside(self, width: int, height: int) -> Tensor:
        x, y = self.pixels.unbind(1)
        return (self.depths > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)

    def nearest(self, picture: Tensor, scale: float = 1) -> Tensor:
        x, y = _clamped(picture, self.pixels * scale).long().unbind(1)
        return picture[y, x]

    def facing(self, normals: Tensor) -> Tensor:
        turned = (normals[:, None] * self._pose[:, :3]).sum(-1)
        return -(self.local * turned).sum(1) / self.local.norm(dim=1)


def bilinear(picture: Tensor, pixels: Tensor) -> Tensor:
    """`picture` [H, W] or [H, W, C] at `pixels` [..., 2], whose centres are at whole numbers."""
    pixels = _clamped(picture, pixels)
    left, top = pixels.long().unbind(-1)
    right, bottom = _clamped(picture, pixels.floor() + 1).long().unbind(-1)
    x, y = (part if picture.ndim == 2 else part[..., None] for part in pixels.frac().unbind(-1))
    upper, lower = (picture[row, left].lerp(picture[row, right], x) for row in (top, bottom))
    return upper.lerp(lower, y)


def _clamped(picture: Tensor, pixels: Tensor) -> Tensor:
    last = pixels.new_tensor(picture.shape[1::-1]) - 1
    return torch.minimum(pixels.nan_to_num(0).clamp_min(0), last)
