"""Single costs. Each knows how a list of its kind becomes one of the solver's costs.

A cost whose methods a program has written or overridden is a kind of its own, and the solver calls
those methods.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

import torch
from torch import Tensor

from ngp import solver
from ngp.compat.theseus.overrides import overridden, refuse_overrides
from ngp.compat.theseus.variables import Manifold, Variable, differentiate, lacks
from ngp.compat.theseus.weights import CostWeight, ScaleCostWeight, TheseusFunction
from ngp.errors import InputError

_METHODS = {"error", "jacobians", "weighted_error", "weighted_jacobians_error"}
_TINY = 1e-20  # Keeps the gradient of a square root finite.

Linearized = tuple[list[Tensor], Tensor]  # A Jacobian [B, dim, dof] a variable, and the error.
# Finds variables of one group in the solver's arrays. None stands for the group's identity.
Select = Callable[[Manifold, Sequence[Manifold | None]], solver.Selection]


class CostFunction(TheseusFunction):
    """A subclass gives `dim` and `error`. Without `jacobians` of its own, autograd finds them."""

    def __init__(self, cost_weight: CostWeight, name: str | None = None) -> None:
        super().__init__(name)
        if not isinstance(cost_weight, CostWeight):
            found = type(cost_weight).__name__
            raise TypeError(f"The cost_weight of {self.name} must be CostWeight, not {found}")
        self.weight = cost_weight

    def dim(self) -> int:
        lacks(self, "dim")

    def error(self) -> Tensor:
        lacks(self, "error")

    def jacobians(self) -> Linearized:
        return self._differentiate(self.error)

    def weighted_error(self) -> Tensor:
        return self.weight.weight_error(self.error())

    def weighted_jacobians_error(self) -> Linearized:
        if overridden(self, {"weighted_error"}):
            return self._differentiate(self.weighted_error)
        return self.weight.weight_jacobians_and_error(*self.jacobians())

    def variables(self) -> list[Variable]:
        return [*super().variables(), *self.weight.variables()]

    def kind(self) -> Hashable:
        """Equal for costs that can be stacked."""
        factor = self.weight.factor()
        if factor is None or overridden(self, _METHODS) or (kind := self._plain_kind()) is None:
            return self
        return kind, factor.tensor.shape[1:]

    def stacked(
        self, members: Sequence[Any], select: Select, loss: solver.Loss | None = None
    ) -> solver.Cost:
        """One cost for the `members` of this one's kind."""
        if self.kind() is self:
            return _OwnCost(self, _selections([self], select), loss)
        weights = [member.weight for member in members]
        factors = {weight: weight.factor() for weight in set(weights)}
        weight = stack([factors[weight] for weight in weights])
        weight = weight.to(self.optim_var_at(0).device, torch.float64)
        return self._stack_plain(members, select, weight=weight, loss=loss)

    def _plain_kind(self) -> Hashable:
        return None

    def _stack_plain(self, members: Sequence[Any], select: Select, **options: Any) -> solver.Cost:
        raise NotImplementedError

    def _differentiate(self, error: Callable[[], Tensor]) -> Linearized:
        def error_at(*moved: Manifold) -> Tensor:
            with holding(self.optim_vars, [variable.tensor for variable in moved]):
                return error()

        variables = self.optim_vars
        if len(set(variables)) < len(variables):
            raise InputError(f"{self.name} reads one variable twice, so it must give `jacobians`.")
        return differentiate(error_at, *variables), error()


class _OwnCost(solver.Cost):
    """Calls a program's methods, with the solver's elements lent to the cost's variables."""

    is_analytic = False

    def __init__(
        self, cost: CostFunction, selections: list[solver.Selection], loss: solver.Loss | None
    ) -> None:
        self.cost, self.is_double = cost, all(v.dtype == torch.float64 for v in cost.optim_vars)
        super().__init__(selections, {}, loss=loss)

    def residual(self, *elements: Tensor) -> Tensor:
        with self._lending(elements):
            return self.cost.weighted_error().expand(len(elements[0]), -1)[:, None].double()

    def linearize(self, *elements: Tensor) -> tuple[Tensor, Tensor]:
        variables, batch, dim = self.cost.optim_vars, len(elements[0]), self.cost.dim()
        with self._lending(elements):
            jacobians, error = self.cost.weighted_jacobians_error()
        wanted = [[dim], *([dim, variable.dof()] for variable in variables)]
        if (found := [list(x.shape[1:]) for x in (error, *jacobians)]) != wanted:
            raise InputError(
                f"After the batch, the error and the Jacobians of {self} must have the shapes "
                f"{wanted}, got {found}"
            )
        jacobian = torch.cat([x.expand(batch, -1, -1) for x in jacobians], dim=-1)
        return error.expand(batch, -1)[:, None].double(), jacobian[:, None].double()

    def __repr__(self) -> str:
        return self.cost.name

    def _lending(self, elements: Sequence[Tensor]) -> AbstractContextManager[None]:
        pairs = zip(self.cost.optim_vars, elements, strict=True)
        return holding(self.cost.optim_vars, [x[:, 0].to(v.dtype) for v, x in pairs])


class AutogradMode(Enum):
    DENSE = 0
    LOOP_BATCH = 1
    VMAP = 2


class AutoDiffCostFunction(CostFunction):
    """`err_fn(optim_vars=..., aux_vars=...)` gives [B, dim]. No `autograd_*` hint changes that."""

    def __init__(
        self,
        optim_vars: Sequence[Manifold],
        err_fn: Callable[..., Tensor],
        dim: int,
        cost_weight: CostWeight | None = None,
        aux_vars: Sequence[Variable] | None = None,
        name: str | None = None,
        **hints: Any,
    ) -> None:
        if unknown := [key for key in hints if not key.startswith("autograd_")]:
            raise TypeError(f"AutoDiffCostFunction takes no argument {unknown[0]!r}")
        super().__init__(cost_weight or ScaleCostWeight(1.0), name)
        self._err_fn, self._dim = err_fn, dim
        self.register_vars(optim_vars, is_optim_vars=True)
        self.register_vars(aux_vars or [])

    def dim(self) -> int:
        return self._dim

    def error(self) -> Tensor:
        return self._err_fn(optim_vars=tuple(self.optim_vars), aux_vars=tuple(self.aux_vars))

    def _plain_kind(self) -> Hashable:
        groups = [(type(v), v.as_group()) for v in self.optim_vars]
        shapes = [(type(v), v.shape[1:], v.dtype) for v in self.aux_vars]
        return self._err_fn, self._dim, *groups, *shapes

    def _stack_plain(self, members: Sequence[Any], select: Select, **options: Any) -> solver.Cost:
        aux = [stack(column) for column in zip(*(m.aux_vars for m in members), strict=True)]

        def residual(*elements: Tensor) -> Tensor:
            leading = elements[0].shape[:2]

            def fold(variables: Sequence[Variable], tensors: Sequence[Tensor]) -> list[Variable]:
                """The M costs become more rows of the batch."""
                rows = [x.expand(*leading, *x.shape[2:]).flatten(0, 1) for x in tensors]
                return [v.holding(x, v.name) for v, x in zip(variables, rows, strict=True)]

            error = self._err_fn(
                optim_vars=fold(self.optim_vars, elements), aux_vars=fold(self.aux_vars, aux)
            )
            if error.shape != (leading.numel(), self._dim):
                raise InputError(
                    f"The err_fn of {self.name} must return [B, dim] = "
                    f"[{leading.numel()}, {self._dim}], got {list(error.shape)}"
                )
            return error.unflatten(0, leading)

        return solver.Residual(residual, *_selections(members, select), **options)


class RobustLoss:
    """A subclass gives the loss and its slope, for squared errors and a squared radius."""

    _native: ClassVar[solver.Loss]

    @classmethod
    def evaluate(cls, x: Tensor, log_radius: Tensor) -> Tensor:
        return cls._evaluate_impl(x, log_radius.exp())

    @classmethod
    def linearize(cls, x: Tensor, log_radius: Tensor) -> Tensor:
        return cls._linearize_impl(x, log_radius.exp())

    @classmethod
    def _evaluate_impl(cls, x: Tensor, radius: Tensor) -> Tensor:
        return radius * cls._native.at_unit_radius(x / radius)[0]

    @classmethod
    def _linearize_impl(cls, x: Tensor, radius: Tensor) -> Tensor:
        return cls._native.at_unit_radius(x / radius)[1]


class HuberLoss(RobustLoss):
    _native = solver.Huber()


class WelschLoss(RobustLoss):
    _native = solver.Welsch()


@dataclass(frozen=True, eq=False, kw_only=True)
class _Loss(solver.Loss):
    loss: RobustLoss
    log_radius: Tensor

    def at_unit_radius(self, s: Tensor) -> tuple[Tensor, Tensor]:
        s, log_radius = torch.broadcast_tensors(s, self.log_radius)
        rows, log_radius = s.reshape(-1, 1), log_radius.reshape(-1, 1)
        rho, slope = self.loss.evaluate(rows, log_radius), self.loss.linearize(rows, log_radius)
        return rho.view_as(s), slope.view_as(s)


class RobustCostFunction(CostFunction):
    """`cost_function` under a loss. `log_loss_radius` is the logarithm of the *squared* radius."""

    def __init__(
        self,
        cost_function: CostFunction,
        loss_cls: type[RobustLoss],
        log_loss_radius: Variable,
        flatten_dims: bool = False,
        name: str | None = None,
    ) -> None:
        if isinstance(cost_function, RobustCostFunction):
            raise InputError(f"{cost_function.name} has a robust loss already.")
        self.cost_function, self.log_loss_radius = cost_function, log_loss_radius
        super().__init__(cost_function.weight, name)
        self.loss, self.flatten_dims = loss_cls(), flatten_dims

    @property
    def weight(self) -> CostWeight:
        return self.cost_function.weight

    @weight.setter
    def weight(self, weight: CostWeight) -> None:
        self.cost_function.weight = weight

    @property
    def optim_vars(self) -> list[Manifold]:
        return self.cost_function.optim_vars

    @property
    def aux_vars(self) -> list[Variable]:
        return [*self.cost_function.aux_vars, self.log_loss_radius]

    def set_optim_var_at(self, index: int, variable: Manifold) -> None:
        self.cost_function.set_optim_var_at(index, variable)

    def set_aux_var_at(self, index: int, variable: Variable) -> None:
        if self.aux_vars[index] is self.log_loss_radius:
            self.log_loss_radius = variable
        else:
            self.cost_function.set_aux_var_at(index % self.num_aux_vars(), variable)

    def dim(self) -> int:
        return self.cost_function.dim()

    def weighted_error(self) -> Tensor:
        """Its squares sum to the loss."""
        error = self.cost_function.weighted_error()[:, None]
        return root_of_loss(self._loss([self]), error)[:, 0].to(error.dtype)

    def weighted_jacobians_error(self) -> Linearized:
        """Both are scaled by the root of the loss's slope."""
        jacobians, error = self.cost_function.weighted_jacobians_error()
        root = (self._loss([self])(error[:, None])[1][:, 0] + _TINY).sqrt().to(error.dtype)
        return [root[..., None] * jacobian for jacobian in jacobians], root * error

    error, jacobians = weighted_error, weighted_jacobians_error

    def kind(self) -> Hashable:
        inner = self.cost_function.kind()
        if inner is self.cost_function or vars(self.loss):
            return self
        settings: Any = type(self), type(self.loss), self.flatten_dims
        return inner, settings, self.log_loss_radius.shape[1:]

    def stacked(
        self, members: Sequence[Any], select: Select, loss: solver.Loss | None = None
    ) -> solver.Cost:
        refuse_overrides(self, (*sorted(_METHODS), "_evaluate_loss", "_linearize"))
        inner = [member.cost_function for member in members]
        return self.cost_function.stacked(inner, select, self._loss(members))

    def _loss(self, members: Sequence["RobustCostFunction"]) -> solver.Loss:
        log_radius = stack([member.log_loss_radius for member in members]).double()
        log_radius = log_radius.view(*log_radius.shape[:2], 1)
        return _Loss(loss=self.loss, log_radius=log_radius, per_component=self.flatten_dims)


def root_of_loss(loss: solver.Loss, error: Tensor) -> Tensor:
    """Like `error` [B, M, R], with squares that sum to its loss."""
    rho, _ = loss(error)
    return (rho * rho.shape[-1] / error.shape[-1] + _TINY).sqrt().expand(-1, -1, error.shape[-1])


def stack(variables: Sequence[Any]) -> Tensor:
    """[B or 1, M or 1, ...]."""
    if all(variable is variables[0] for variable in variables):
        variables = variables[:1]
    tensors = [v.tensor if v.tensor.ndim else v.tensor[None] for v in variables]
    if len({tensor.shape[0] for tensor in tensors}) > 1:
        tensors = list(torch.broadcast_tensors(*tensors))
    return torch.stack(tensors, dim=1)


@contextmanager
def holding(variables: Sequence[Variable], tensors: Sequence[Tensor]) -> Iterator[None]:
    """In the `with` block, the variables hold these tensors. Then they get their own back."""
    before = [variable.tensor for variable in variables]
    try:
        for variable, tensor in zip(variables, tensors, strict=True):
            variable.tensor = tensor
        yield
    finally:
        for variable, tensor in zip(variables, before, strict=True):
            variable.tensor = tensor


def _selections(members: Sequence[CostFunction], select: Select) -> list[solver.Selection]:
    columns = zip(*(member.optim_vars for member in members), strict=True)
    return [select(column[0], column) for column in columns]
