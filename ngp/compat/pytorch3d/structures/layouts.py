"""pytorch3d.structures.utils: tensors that differ in length, as a list, padded, or packed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.errors import InputError

__all__ = [
    "list_to_packed",
    "list_to_padded",
    "packed_to_list",
    "padded_to_list",
    "padded_to_packed",
]


def list_to_padded(
    x: Sequence[Tensor],
    pad_size: Sequence[int] | None = None,
    pad_value: float = 0.0,
    equisized: bool = False,
) -> Tensor:
    """Each axis is padded up to `pad_size`, by default the largest size along it."""
    if not all(isinstance(item, Tensor) for item in x):
        raise InputError("x must be a list of tensors")
    ndim = max(item.ndim for item in x)
    items = [item.reshape([0] * ndim) if item.shape == (0,) else item for item in x]
    if any(item.ndim != ndim for item in items):
        raise InputError("the tensors must all have the same number of dimensions")
    shapes = [item.shape for item in items]
    full = [max(sizes) for sizes in zip(*shapes, strict=True)] if pad_size is None else pad_size
    if len(full) != ndim or any(a > b for s in shapes for a, b in zip(s, full, strict=True)):
        raise InputError(f"pad_size must hold each tensor along {ndim} axes, got {list(full)}")

    def grown(item: Tensor) -> Tensor:
        gaps = [n for size, to in zip(item.shape, full, strict=True) for n in (to - size, 0)]
        return pad(item, gaps[::-1], value=pad_value) if any(gaps) else item

    return torch.stack([grown(item) for item in items])


def padded_to_list(x: Tensor, split_size: Sequence[Any] | None = None) -> list[Tensor]:
    """Views of `x`. Each of `split_size` is an item's length, or its whole shape."""
    items = [x.squeeze(0)] if len(x) == 1 else list(x)  # Unbinding would copy the gradient.
    if split_size is None:
        return items
    if len(split_size) != len(x):
        raise InputError(f"split_size needs an entry for each of {len(x)} items")
    shapes = (size if isinstance(size, Sequence) else (int(size),) for size in split_size)
    return [
        item if item.shape[: len(shape)] == shape else item[tuple(map(slice, shape))]
        for item, shape in zip(items, shapes, strict=True)
    ]


def list_to_packed(x: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The rows, each item's number of them, each item's first row, and each row's item."""
    if not len(x):
        raise InputError("x is empty, so there is nothing to pack")
    counts = torch.tensor([len(item) for item in x], device=x[0].device)
    return torch.cat(list(x)), counts, first_rows(counts), torch.repeat_interleave(counts)


def packed_to_list(x: Tensor, split_size: list[int] | int) -> Sequence[Tensor]:
    return x.split(split_size)


def padded_to_packed(
    x: Tensor, split_size: Sequence[int] | None = None, pad_value: float | None = None
) -> Tensor:
    """The rows of `x` [N, M, D], less those past `split_size` or those full of `pad_value`."""
    if x.ndim != 3:
        raise InputError(f"x must be a 3-dimensional tensor, got shape {list(x.shape)}")
    if split_size is not None and pad_value is not None:
        raise InputError("give split_size or pad_value, not both")
    if pad_value is not None:
        return x[(x != pad_value).any(2)]
    return torch.cat(padded_to_list(x, split_size))


def first_rows(counts: Tensor) -> Tensor:
    return counts.cumsum(0) - counts


def padded_rows(counts: Tensor) -> Tensor:
    """Where each packed row lies among the padded ones, with those flattened."""
    places = torch.arange(max(counts.tolist(), default=0), device=counts.device)
    return (places < counts[:, None]).flatten().nonzero()[:, 0]
