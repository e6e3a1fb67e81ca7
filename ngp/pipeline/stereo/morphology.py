"""Morphology on a stack of maps [V, h, w], each on its own."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def dilated(maps: Tensor, radius: int) -> Tensor:
    """The largest value within `radius` cells."""
    for axis in (1, 2):
        done, length = 0, maps.shape[axis]
        while done < min(radius, length):
            step, before = min(radius - done, done + 1, length - 1), maps
            maps, done = maps.clone(), done + max(1, step)
            for here, there in ((0, step), (step, 0)):
                part = maps.narrow(axis, here, length - step)
                torch.maximum(part, before.narrow(axis, there, length - step), out=part)
    return maps


def eroded(flags: Tensor, radius: int) -> Tensor:
    return ~dilated(~flags, radius)


def components(flags: Tensor) -> tuple[Tensor, int]:
    """A label from 1 up for each connected set of `flags`, 0 elsewhere, and how many there are."""
    from scipy import ndimage

    neighbours = np.zeros((3, 3, 3), np.bool_)
    neighbours[1, 1] = neighbours[1, :, 1] = True
    labels, n_labels = ndimage.label(flags.numpy(), neighbours)
    return torch.from_numpy(labels).long(), n_labels


def on_border(shape: Sequence[int], width: int) -> Tensor:
    """[h, w] bool."""
    flags = torch.ones(*shape, dtype=torch.bool)
    flags[width:-width, width:-width] = False
    return flags
