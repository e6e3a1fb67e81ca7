"""A sum of costs, and the variables that they name."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from ngp.compat.missing import Partial
from ngp.compat.theseus.costs import CostFunction, holding, root_of_loss
from ngp.compat.theseus.stacking import Stacked
from ngp.compat.theseus.variables import Manifold, Variable
from ngp.compat.theseus.weights import TheseusFunction
from ngp.errors import InputError, NgpWarning

Inputs = Mapping[str, Tensor | Variable]


class Objective(Partial):
    def __init__(self, dtype: torch.dtype | None = None) -> None:
        self.dtype = dtype or torch.get_default_dtype()
        self.device = torch.get_default_device()
        self._followed: object = None
        self.cost_functions: dict[str, CostFunction] = {}
        self.optim_vars: dict[str, Manifold] = {}
        self.aux_vars: dict[str, Variable] = {}

    def add(self, cost_function: CostFunction) -> None:
        if self.cost_functions.get(cost_function.name, cost_function) is not cost_function:
            raise InputError(f"Two costs are called {cost_function.name!r}. Rename one.")
        optim_vars = list(cost_function.optim_vars)
        aux_vars = [*cost_function.aux_vars, *cost_function.weight.aux_vars]
        if cost_function.weight.optim_vars:
            raise InputError(f"The weight of {cost_function.name} cannot be solved for.")
        for variables, kind in (optim_vars, Manifold), (aux_vars, Variable):
            if wrong := [type(v).__name__ for v in variables if not isinstance(v, kind)]:
                raise TypeError(f"{cost_function.name} needs a {kind.__name__}, not {wrong[0]}")
        seen: dict[str, Variable] = {}
        for variable in (*optim_vars, *aux_vars):
            name = variable.name
            if (self._find(name) or seen.setdefault(name, variable)) is not variable:
                raise InputError(f"Two variables are called {name!r}. Rename one.")
        both = [v.name for v in optim_vars if v.name in self.aux_vars or v in aux_vars]
        if both := both + [v.name for v in aux_vars if v.name in self.optim_vars]:
            raise InputError(
                f"{both[0]!r} is both solved for and given. Give a .copy() of it instead."
            )
        self.cost_functions[cost_function.name] = cost_function
        self.optim_vars.update((variable.name, variable) for variable in optim_vars)
        self.aux_vars.update((variable.name, variable) for variable in aux_vars)

    def erase(self, name: str) -> None:
        if self.cost_functions.pop(name, None) is None:
            warnings.warn(f"No cost is called {name!r}: ignored.", NgpWarning, stacklevel=2)
        self._collect_variables()

    def get_cost_function(self, name: str) -> CostFunction | None:
        return self.cost_functions.get(name)

    def has_cost_function(self, name: str) -> bool:
        return name in self.cost_functions

    def has_optim_var(self, name: str) -> bool:
        return name in self.optim_vars

    def has_aux_var(self, name: str) -> bool:
        return name in self.aux_vars

    def get_optim_var(self, name: str) -> Manifold:
        return self.optim_vars[name]

    def get_aux_var(self, name: str) -> Variable:
        return self.aux_vars[name]

    def dim(self) -> int:
        return sum(cost.dim() for cost in self.cost_functions.values())

    def size(self) -> tuple[int, int]:
        return self.size_cost_functions(), self.size_variables()

    def size_cost_functions(self) -> int:
        return len(self.cost_functions)

    def size_variables(self) -> int:
        return len(self.optim_vars)

    def size_aux_vars(self) -> int:
        return len(self.aux_vars)

    def copy(self) -> "Objective":
        """With copies of the variables, which keep their gradients."""
        return copy.deepcopy(self, {id(v): v.copy(v.name) for v in self.variables()})

    def __iter__(self) -> Iterator[CostFunction]:
        return iter(self.cost_functions.values())

    def variables(self) -> list[Variable]:
        return [*self.optim_vars.values(), *self.aux_vars.values()]

    @property
    def batch_size(self) -> int:
        sizes = {v.tensor.shape[0]: v.name for v in self.variables() if v.tensor.ndim}
        sizes.pop(1, None)
        if len(sizes) > 1:
            found = " and ".join(f"{size} for {name!r}" for size, name in sizes.items())
            raise InputError(
                f"Batch sizes must be equal or 1, got {found}. A variable keeps its last "
                "solution, so pass new starts when the batch size changes."
            )
        return next(iter(sizes), 1)

    def update(
        self, input_tensors: Inputs | None = None, batch_ignore_mask: Tensor | None = None
    ) -> None:
        self._follow_costs()
        for name, value in (input_tensors or {}).items():
            if (variable := self._find(name)) is None:
                warnings.warn(f"No variable is called {name!r}: ignored.", NgpWarning, stacklevel=2)
            else:
                variable.update(value, batch_ignore_mask)

    def error(self, input_tensors: Inputs | None = None, also_update: bool = False) -> Tensor:
        """The weighted residuals [B, dim]. Under a robust loss, their squares sum to the loss."""
        errors: dict[CostFunction, Tensor] = {}
        variables = [] if also_update else self.variables()
        with holding(variables, [variable.tensor for variable in variables]):
            self.update(input_tensors)
            stacked = self.stacked()
            start = stacked.start()
            for members, cost in zip(stacked.kinds, stacked.costs, strict=True):
                error = cost.weighted_residual(*cost.gather(start))
                error = error if cost.loss is None else root_of_loss(cost.loss, error)
                errors.update(zip(members, error.unbind(1), strict=True))
        return torch.cat([errors[cost] for cost in self], dim=1).to(self.dtype)

    def error_squared_norm(
        self, input_tensors: Inputs | None = None, also_update: bool = False
    ) -> Tensor:
        return self.error(input_tensors, also_update).square().sum(dim=1)

    def error_metric(
        self, input_tensors: Inputs | None = None, also_update: bool = False
    ) -> Tensor:
        """Half the squared norm of `error`, [B]."""
        return self.error_squared_norm(input_tensors, also_update) / 2

    def to(self, *args: Any, **kwargs: Any) -> "Objective":
        for cost in self:
            cost.to(*args, **kwargs)
        sample = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        self.dtype, self.device = sample.dtype, sample.device
        return self

    def stacked(self, vectorize: bool = True) -> Stacked:
        if not self.cost_functions:
            raise InputError("The objective is empty. Add a cost to it.")
        self._follow_costs()
        costs = self.cost_functions.values()
        return Stacked(self.optim_vars.values(), costs, self.batch_size, vectorize)

    def _follow_costs(self) -> None:
        """A cost may have been given another variable or weight since it was added."""
        if self._followed is TheseusFunction.last_edit:
            return
        if {v for cost in self for v in cost.variables()} != set(self.variables()):
            self._collect_variables()
        self._followed = TheseusFunction.last_edit

    def _collect_variables(self) -> None:
        costs = list(self)
        self.cost_functions, self.optim_vars, self.aux_vars = {}, {}, {}
        for cost in costs:
            self.add(cost)

    def _find(self, name: str) -> Variable | None:
        return self.optim_vars.get(name) or self.aux_vars.get(name)
