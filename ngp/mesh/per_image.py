"""Settings that hold for a whole batch of images, or differ from image to image."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.arrays import TensorLike, as_float64

PerImage = float | TensorLike | Sequence[Tensor]


def triples(name: str, value: PerImage, n_images: int) -> Tensor:
    """A number, three of them, or three for each image, as float64 [1 or N, 3]."""
    rows = as_float64(name, value)
    if rows.shape not in ((), (3,), (1, 3), (n_images, 3)):
        raise InputError(
            f"{name} must be a number, or have shape [3] or [{n_images}, 3], got {list(rows.shape)}"
        )
    return rows if rows.ndim == 2 else rows.expand(1, 3)


def numbers(name: str, value: PerImage, n_images: int) -> Tensor:
    """A number, or one for each image, as float64 [1 or N, 1]."""
    rows = as_float64(name, value)
    if rows.shape not in ((), (1,), (n_images,)):
        raise InputError(
            f"{name} must be a number or have shape [{n_images}], got {list(rows.shape)}"
        )
    return rows.reshape(-1, 1)


def side_by_side(parts: Sequence[Tensor], like: Tensor) -> Tensor:
    """Columns [1 or N, ...] joined into one table, with the dtype and device of `like`."""
    n_rows = max(map(len, parts))
    return torch.cat([part.to(like).expand(n_rows, -1) for part in parts], dim=1)
