"""Batches of things that differ in size, held as lists, and padded or packed on request."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.missing import Partial
from ngp.errors import InputError

Tensors = Tensor | Sequence[Tensor]


class Lists(Partial):
    """Its methods make new lists, which may share tensors with the old. None writes into one.

    A member that was given padded stays that very tensor, so that what a program later does to it,
    such as asking for its gradient, counts.
    """

    _names: ClassVar[tuple[str, ...]]  # of the members that hold the items, or else None

    def __len__(self) -> int:
        return len(getattr(self, self._names[0]))

    def __getitem__(self, index: Any) -> Self:
        chosen = np.arange(len(self))[index.cpu().numpy() if isinstance(index, Tensor) else index]
        return self._with_lists(lambda items: [item_of(items, k) for k in np.atleast_1d(chosen)])

    def extend(self, N: int) -> Self:
        """Each item N times in a row."""
        if not isinstance(N, int) or N < 1:
            raise InputError(f"N must be a positive integer, got {N!r}")
        return self._with_lists(lambda items: [item for item in items for _ in range(N)])

    def clone(self) -> Self:
        return self._with_lists(
            lambda x: x.clone() if isinstance(x, Tensor) else [y.clone() for y in x]
        )

    def detach(self) -> Self:
        return self._with_each(Tensor.detach)

    def to(self, device: torch.device | str, copy: bool = False) -> Self:
        return self._with_each(lambda item: item.to(device, copy=copy))

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("cuda")

    @property
    def device(self) -> torch.device:
        items = getattr(self, self._names[0])
        return items[0].device if len(items) else torch.device("cpu")

    def _padded(self, name: str) -> Tensor:
        """It becomes the member, if the items are of one size and none is being learned."""
        items = getattr(self, name)
        if isinstance(items, Tensor):
            return items
        whole = items[0][None] if len(items) == 1 else padded(items)
        if not any(x.requires_grad or x.shape != items[0].shape for x in items):
            setattr(self, name, whole)
        return whole

    def _with_each(self, change: Callable[[Tensor], Tensor]) -> Self:
        """What items share, they go on sharing."""

        def each(items: Tensors) -> Tensors:
            if isinstance(items, Tensor):
                return change(items)
            changed = {key: change(item) for key, item in {id(x): x for x in items}.items()}
            return [changed[id(item)] for item in items]

        return self._with_lists(each)

    def _with_lists(self, change: Callable[[Tensors], Tensors]) -> Self:
        other = copy(self)
        for name in self._names:
            if (items := getattr(self, name)) is not None:
                setattr(other, name, change(items))
        return other


def item_of(items: Tensors, k: int) -> Tensor:
    # Indexing a large texture would copy its gradient.
    return items.squeeze(0) if isinstance(items, Tensor) and len(items) == 1 else items[k]


def as_items(name: str, given: Tensors, ndim: int) -> Tensors:
    """A list or a padded tensor, whose items must have `ndim` dimensions."""
    if isinstance(given, Tensor) and given.ndim == ndim + 1:
        return given
    if isinstance(given, list | tuple) and all(
        isinstance(x, Tensor) and (x.ndim == ndim or not len(x)) for x in given
    ):
        return list(given)
    found = f"shape {list(given.shape)}" if isinstance(given, Tensor) else type(given).__name__
    raise InputError(
        f"{name} must be a {ndim + 1}-D tensor or a list of {ndim}-D tensors, got {found}"
    )


def padded(items: Tensors, value: float = 0) -> Tensor:
    """Up to the largest size along each axis."""
    shape = [max(sizes) for sizes in zip(*(x.shape for x in items), strict=True)]
    gaps = (
        [n for size, full in zip(x.shape, shape, strict=True) for n in (full - size, 0)]
        for x in items
    )
    return torch.stack([pad(x, gap[::-1], value=value) for x, gap in zip(items, gaps, strict=True)])
