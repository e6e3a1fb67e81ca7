"""A cost: M terms of one kind, evaluated together for all B problems of a batch.

Each term has a residual r of R numbers, which depends on a few variables with D degrees of freedom
in all. It adds rho(|W r|^2) / 2 to the objective, for a weight W and a loss rho.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

from torch import Tensor

from ngp.errors import InputError
from ngp.solver.checks import check_floating
from ngp.solver.losses import Loss
from ngp.solver.variables import Selection, Variables

Weight = float | Tensor | None


class Terms(NamedTuple):
    """A cost's terms at one point, weighted."""

    residual: Tensor  # [B, M, R]
    jacobian: Tensor  # [B, M, R, D]
    slope: Tensor | None  # [B, M, 1 or R], the derivative of the loss if there is one
    cost: Tensor  # [B]

    def gradient(self) -> Tensor:
        """Of each term, [B, M, D]."""
        return (self.residual[..., None, :] @ self._sloped_jacobian()).squeeze(-2)

    def hessian(self) -> Tensor:
        """Gauss-Newton's approximation for each term, [B, M, D, D]."""
        return self._sloped_jacobian().mT @ self.jacobian

    def diagonal(self) -> Tensor:
        """Of `hessian`, [B, M, D]."""
        return (self._sloped_jacobian() * self.jacobian).sum(dim=-2)

    def sloped(self, shift: Tensor) -> Tensor:
        """A change [B, M, R] of the residuals, times the slope of the loss."""
        return shift if self.slope is None else self.slope * shift

    def _sloped_jacobian(self) -> Tensor:
        return self.jacobian if self.slope is None else self.slope[..., None] * self.jacobian


class Cost(ABC):
    """The base of all costs. A subclass gives `residual` and `linearize`.

    In the shapes of a cost's tensors, a B or an M of 1 is shared. All of them get gradients.

    Args:
        selections: What the terms read, M elements each. A single element is read by all.
        data: The cost's own tensors [B, M, ...] by name, to be checked.
        weight: Multiplies the residual, so it is 1 / sigma. A number or a tensor: scalar as [] or
            [B, M, 1], diagonal as [R] or [B, M, R], or full as [B, M, R, R].
        loss: A robust loss.

    Internal: `is_analytic`, `is_double`, `tensors`, `selections`, `check`, `gather`,
    `weighted_residual`, `terms`, `retract`, `zero_tangents`.
    """

    is_analytic = True  # Whether it is made of plain torch operations, which vmap can batch.
    is_double = True  # Whether the Jacobians are as exact as float64 allows.

    def __init__(
        self,
        selections: Sequence[Selection],
        data: Mapping[str, Tensor],
        *,
        weight: Weight = None,
        loss: Loss | None = None,
    ) -> None:
        if not selections or not all(isinstance(s, Selection) for s in selections):
            raise TypeError(f"{self} takes variables with an index, such as poses[:] or poses[i]")
        if not isinstance(weight, Real | Tensor | None):
            raise TypeError(f"weight must be a number or a tensor, got {type(weight).__name__}")
        if not isinstance(loss, Loss | None):
            raise TypeError(f"loss must be an instance such as Huber(1.0), got {loss!r}")
        self.weight, self.loss = weight, loss
        self.tensors = dict(data)
        if isinstance(weight, Tensor):
            check_floating("weight", weight)
            if weight.ndim == 2 or weight.ndim > 4:
                raise InputError(f"{_WEIGHT_SHAPES}, got {list(weight.shape)}")
            if weight.ndim > 2:
                self.tensors["weight"] = weight
        if loss is not None and isinstance(loss.radius, Tensor) and loss.radius.ndim:
            self.tensors["radius"] = loss.radius
        self.n_terms = self._count_terms(selections)
        self.selections = [Selection(s.variables, s.index.expand(self.n_terms)) for s in selections]

    @abstractmethod
    def residual(self, *elements: Tensor) -> Tensor:
        """[B, M, R] without the weight, from float64 elements [B, M, ...] for each selection."""

    @abstractmethod
    def linearize(self, *elements: Tensor) -> tuple[Tensor, Tensor]:
        """The residual, and its derivative [B, M, R, D] by the elements' tangents in order."""

    def check(self, *elements: Tensor) -> None:  # noqa: B027
        """Raise if `linearize` cannot be right. It is called once, at the start of a solve."""

    def gather(self, values: Mapping[Variables, Tensor]) -> list[Tensor]:
        """The elements that the terms read."""
        return [values[s.variables].index_select(1, s.index) for s in self.selections]

    def weighted_residual(self, *elements: Tensor) -> Tensor:
        return self._weigh(self.residual(*elements)[..., None]).squeeze(-1)

    def terms(self, *elements: Tensor, shift: Tensor | None = None) -> Terms:
        """`shift` [B, M, R] is added to the weighted residuals."""
        residual, jacobian = self.linearize(*elements)
        residual, jacobian = self._weigh(residual[..., None]).squeeze(-1), self._weigh(jacobian)
        if shift is not None:
            residual = residual + shift
        rho, slope = (residual.square(), None) if self.loss is None else self.loss(residual)
        return Terms(residual, jacobian, slope, rho.sum(dim=(1, 2)) / 2)

    def retract(self, elements: Sequence[Tensor], tangents: Tensor) -> list[Tensor]:
        """Each term's own copy of its `elements`, moved by `tangents` [..., D]."""
        groups = [s.group for s in self.selections]
        parts = tangents.split([group.dof for group in groups], dim=-1)
        return [g.retract(x, part) for g, x, part in zip(groups, elements, parts, strict=True)]

    def zero_tangents(self, elements: Sequence[Tensor]) -> Tensor:
        dof = sum(s.group.dof for s in self.selections)
        return elements[0].new_zeros(*elements[0].shape[:2], dof)

    def __repr__(self) -> str:
        return type(self).__name__

    def _weigh(self, columns: Tensor) -> Tensor:
        """W times `columns` [B, M, R, ...]."""
        if not isinstance(self.weight, Tensor):
            return columns if self.weight is None else self.weight * columns
        weight, size = self.weight.to(columns), columns.shape[2]
        if weight.ndim == 4 and weight.shape[2:] == (size, size):
            return weight @ columns
        if weight.ndim < 4 and weight.shape[-1:] in ((), (1,), (size,)):
            return weight[..., None] * columns
        raise InputError(f"{_WEIGHT_SHAPES} with R = {size} for {self}, got {list(weight.shape)}")

    def _count_terms(self, selections: Sequence[Selection]) -> int:
        counts = [(s.variables.name, len(s.index)) for s in selections]
        counts += [(name, tensor.shape[1]) for name, tensor in self.tensors.items()]
        sizes = {count for _, count in counts} - {1}
        if len(sizes) > 1:
            found = ", ".join(f"{count} of {name}" for name, count in counts)
            raise InputError(f"{self} needs equally many of each argument, or one, got {found}")
        return sizes.pop() if sizes else 1


_WEIGHT_SHAPES = "weight must have shape [], [R], [B, M, 1], [B, M, R] or [B, M, R, R]"
