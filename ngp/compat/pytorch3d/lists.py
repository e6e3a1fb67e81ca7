"""Batches of things that differ in size, held as lists, and padded or packed on request."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ngp.errors import InputError

Tensors = Tensor | Sequence[Tensor]


class Lists:
    """Its methods make new lists, which may share tensors with the old. None writes into one."""

    _names: ClassVar[tuple[str, ...]]  # of the members that are lists, or else None

    def __len__(self) -> int:
        return len(getattr(self, self._names[0]))

    def __getitem__(self, index: Any) -> Self:
        chosen = np.arange(len(self))[index.cpu().numpy() if isinstance(index, Tensor) else index]
        return self._with_lists(lambda items: [items[k] for k in np.atleast_1d(chosen)])

    def extend(self, N: int) -> Self:
        """Each item N times in a row."""
        if not isinstance(N, int) or N < 1:
            raise InputError(f"N must be a positive integer, got {N!r}")
        return self._with_lists(lambda items: [item for item in items for _ in range(N)])

    def clone(self) -> Self:
        return self._with_lists(lambda items: [item.clone() for item in items])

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
        return items[0].device if items else torch.device("cpu")

    def _with_each(self, change: Callable[[Tensor], Tensor]) -> Self:
        """What items share, they go on sharing."""

        def each(items: list[Tensor]) -> list[Tensor]:
            changed = {key: change(item) for key, item in {id(x): x for x in items}.items()}
            return [changed[id(item)] for item in items]

        return self._with_lists(each)

    def _with_lists(self, change: Callable[[list[Tensor]], list[Tensor]]) -> Self:
        other = copy(self)
        for name in self._names:
            if (items := getattr(self, name)) is not None:
                setattr(other, name, change(items))
        return other


def as_list(name: str, given: Tensors, ndim: int) -> list[Tensor]:
    """The items of a list or a padded tensor, each with `ndim` dimensions."""
    if isinstance(given, Tensor) and given.ndim == ndim + 1:
        # Unbinding a large texture would copy its gradient.
        return [given.squeeze(0)] if len(given) == 1 else [given[k] for k in range(len(given))]
    if isinstance(given, list | tuple) and all(
        isinstance(x, Tensor) and (x.ndim == ndim or not len(x)) for x in given
    ):
        return list(given)
    found = f"shape {list(given.shape)}" if isinstance(given, Tensor) else type(given).__name__
    raise InputError(
        f"{name} must be a {ndim + 1}-D tensor or a list of {ndim}-D tensors, got {found}"
    )


def padded(items: Sequence[Tensor], value: float = 0) -> Tensor:
    return pad_sequence(list(items), batch_first=True, padding_value=value)
