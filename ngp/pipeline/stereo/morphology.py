"""Morphology on a stack of maps [V, h, w], each on its own."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ngp.maths.filters import dilated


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
