"""The unknowns of a problem, in arrays of one group, and the choices that costs make from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.lie import Group
from ngp.solver.checks import check_elements

Index = int | slice | Sequence[int] | NDArray[Any] | Tensor


class Variables:
    """N elements of one group, for each of the B problems in a batch. Solving never changes them.

    Args:
        name: What messages call them.
        group: `SO2`, `SE2`, `SO3`, `SE3` or a `Vector(n)`.
        start: [B, N, *group.shape], where the search begins. A B of 1 is shared by the batch.
        fixed: Those that keep their start, which then gets gradients like any other input.
        labels: A name for each of the N, in place of "name[i]".

    Internal: `is_free`, `label`.
    """

    def __init__(
        self,
        name: str,
        group: Group,
        start: Tensor,
        *,
        fixed: Index = (),
        labels: Sequence[str] | None = None,
    ) -> None:
        check_elements(name, group, start, ("B", "N"))
        self.name, self.group, self.start, self._labels = name, group, start, labels
        if labels is not None and len(labels) != len(self):
            raise InputError(f"{name} has {len(self)} elements but {len(labels)} labels")
        self.is_free = torch.ones(len(self), dtype=torch.bool, device=start.device)
        self.is_free[self[fixed].index] = False

    def __len__(self) -> int:
        return self.start.shape[1]

    def __getitem__(self, index: Index) -> "Selection":
        """The elements that the M terms of a cost read, one each. They may repeat."""
        positions = torch.arange(len(self), device=self.start.device)
        rows: Any = list(index) if isinstance(index, Sequence) else index
        try:
            return Selection(self, positions[rows].reshape(-1))
        except IndexError as error:
            raise InputError(f"{self.name} has {len(self)} elements: {error}") from None

    def __repr__(self) -> str:
        return f"Variables({self.name!r}, {self.group}, n={len(self)})"

    def label(self, position: int) -> str:
        return f"{self.name}[{position}]" if self._labels is None else self._labels[position]


@dataclass(frozen=True, eq=False)
class Selection:
    """`variables[index]`: one element for each of a cost's M terms.

    Internal: the constructor.
    """

    variables: Variables
    index: Tensor

    @property
    def group(self) -> Group:
        return self.variables.group


Values = dict[Variables, Tensor]
