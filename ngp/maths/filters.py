"""Filters on pictures [..., H, W]. They go by widening steps, so a wide one costs little more."""

from collections.abc import Sequence

import torch
from torch import Tensor


def blurred(pictures: Tensor, steps: Sequence[int]) -> Tensor:
    """By (1, 2, 1) / 4 at each of `steps` pixels. The variance is half the sum of their squares."""
    for step in steps:
        for axis in (-2, -1):
            before, after = neighbors(pictures, axis, step)
            pictures = (before + after).add_(pictures, alpha=2).mul_(0.25)
    return pictures


def dilated(maps: Tensor, radius: int) -> Tensor:
    """The largest value within `radius` cells."""
    for axis in (-2, -1):
        done, length = 0, maps.shape[axis]
        while done < min(radius, length):
            step, before = min(radius - done, done + 1, length - 1), maps
            maps, done = maps.clone(), done + max(1, step)
            for here, there in ((0, step), (step, 0)):
                part = maps.narrow(axis, here, length - step)
                torch.maximum(part, before.narrow(axis, there, length - step), out=part)
    return maps


def neighbors(pictures: Tensor, axis: int, step: int = 1) -> tuple[Tensor, Tensor]:
    """The values `step` pixels before and after. Beyond the border its own are repeated."""
    length = pictures.shape[axis]
    first, last = ([pictures.narrow(axis, at, 1)] * step for at in (0, length - 1))
    wide = torch.cat([*first, pictures, *last], dim=axis)
    return wide.narrow(axis, 0, length), wide.narrow(axis, 2 * step, length)
