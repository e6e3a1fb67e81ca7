"""What costs and weights share, which is variables held in attributes, and the weights."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ngp.compat.missing import Partial
from ngp.compat.theseus.overrides import overridden
from ngp.compat.theseus.variables import Manifold, Variable, as_variable, default_name, lacks
from ngp.errors import InputError


class TheseusFunction(Partial):
    """Variables are registered by the names of their attributes, which may be set again."""

    last_edit: ClassVar[object] = object()  # Anew whenever any instance's attribute is set.

    def __init__(self, name: str | None = None) -> None:
        self.name = name or default_name(self)
        self._optim_vars_attr_names: list[str] = []
        self._aux_vars_attr_names: list[str] = []

    @property
    def optim_vars(self) -> list[Manifold]:
        return [getattr(self, name) for name in self._optim_vars_attr_names]

    @property
    def aux_vars(self) -> list[Variable]:
        return [getattr(self, name) for name in self._aux_vars_attr_names]

    def register_optim_var(self, attr_name: str) -> None:
        self._register(attr_name, self._optim_vars_attr_names)

    def register_aux_var(self, attr_name: str) -> None:
        self._register(attr_name, self._aux_vars_attr_names)

    def register_optim_vars(self, variable_names: Sequence[str]) -> None:
        for name in variable_names:
            self.register_optim_var(name)

    def register_aux_vars(self, aux_var_names: Sequence[str]) -> None:
        for name in aux_var_names:
            self.register_aux_var(name)

    def register_vars(self, vars: Iterable[Variable], is_optim_vars: bool = False) -> None:
        """Hold each variable in an attribute of its name, if that is free."""
        for variable in vars:
            if not isinstance(variable, kind := Manifold if is_optim_vars else Variable):
                found = type(variable).__name__
                raise TypeError(
                    f"The variables of {self.name} must be {kind.__name__}, not {found}"
                )
            name = default_name(variable) if hasattr(self, variable.name) else variable.name
            setattr(self, name, variable)
            (self.register_optim_var if is_optim_vars else self.register_aux_var)(name)

    def num_optim_vars(self) -> int:
        return len(self.optim_vars)

    def num_aux_vars(self) -> int:
        return len(self.aux_vars)

    def optim_var_at(self, index: int) -> Manifold:
        return self.optim_vars[index]

    def aux_var_at(self, index: int) -> Variable:
        return self.aux_vars[index]

    def set_optim_var_at(self, index: int, variable: Manifold) -> None:
        setattr(self, self._optim_vars_attr_names[index], variable)

    def set_aux_var_at(self, index: int, variable: Variable) -> None:
        setattr(self, self._aux_vars_attr_names[index], variable)

    def copy(self, new_name: str | None = None, keep_variable_names: bool = False) -> Self:
        other = self._copy_impl(new_name=new_name or f"{self.name}_copy")
        if keep_variable_names:
            for old, new in zip(self.variables(), other.variables(), strict=True):
                new.name = old.name
        return other

    def to(self, *args: Any, **kwargs: Any) -> None:
        for variable in self.variables():
            variable.to(*args, **kwargs)

    def variables(self) -> list[Variable]:
        return [*self.optim_vars, *self.aux_vars]

    def __setattr__(self, name: str, value: Any) -> None:
        TheseusFunction.last_edit = object()
        super().__setattr__(name, value)

    def _copy_impl(self, new_name: str | None = None) -> Self:
        other = copy.copy(self)
        for key, value in vars(self).items():
            if isinstance(value, Variable | TheseusFunction | list):
                setattr(other, key, value.copy())
        other.name = new_name or default_name(self)
        return other

    def _register(self, name: str, names: list[str]) -> None:
        if name in self._optim_vars_attr_names or name in self._aux_vars_attr_names:
            raise InputError(f"{self.name} has registered {name!r} already")
        names.append(name)
        TheseusFunction.last_edit = object()


class CostWeight(TheseusFunction):
    """A subclass gives `weight_error`. It must be linear, unless it gives the other method too."""

    def weight_error(self, error: Tensor) -> Tensor:
        lacks(self, "weight_error")

    def weight_jacobians_and_error(
        self, jacobians: list[Tensor], error: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        columns = [list(map(self.weight_error, jacobian.unbind(-1))) for jacobian in jacobians]
        return [torch.stack(some, dim=-1) for some in columns], self.weight_error(error)

    def factor(self) -> Variable | None:
        """[B, 1] or [B, dim], if all that the weight does is to multiply by it."""
        return None


class _Factor(CostWeight):
    def is_zero(self) -> Tensor:
        return (self.aux_var_at(0).tensor == 0).all(dim=1)

    def weight_error(self, error: Tensor) -> Tensor:
        return error * self.aux_var_at(0).tensor.to(error)

    def factor(self) -> Variable | None:
        is_changed = overridden(self, {"weight_error", "weight_jacobians_and_error"})
        return None if is_changed else getattr(self, self._aux_vars_attr_names[0])


class ScaleCostWeight(_Factor):
    def __init__(self, scale: float | Tensor | Variable, name: str | None = None) -> None:
        super().__init__(name)
        self.scale = _as_variable(scale)
        if self.scale.shape[1:] not in ((), (1,)):
            raise InputError(f"scale must be a number or [B, 1], got {list(self.scale.shape)}")
        self.scale.tensor = self.scale.tensor.reshape(-1, 1)
        self.register_aux_var("scale")


class DiagonalCostWeight(_Factor):
    def __init__(self, diagonal: Sequence[float] | Tensor | Variable, name: str | None = None):
        super().__init__(name)
        self.diagonal = _as_variable(diagonal)
        self.diagonal.tensor = torch.atleast_2d(self.diagonal.tensor)
        self.register_aux_var("diagonal")


def _as_variable(value: Any) -> Variable:
    """Numbers keep their digits, as the objective's dtype is not known yet."""
    return as_variable(value, dtype=None if isinstance(value, Tensor) else torch.float64)
