"""Costs and their variables as one system: n unknowns in a row, and the normal equations.

Fixed variables have no unknowns. Their place is taken by a spare one, number n, which is dropped.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.errors import InputError
from ngp.solver.cost import Cost
from ngp.solver.linear import Method, Pattern
from ngp.solver.variables import Values, Variables


class Problem:
    def __init__(self, costs: Sequence[Cost], method: Method) -> None:
        self.costs = list(costs)
        self.variables = list(dict.fromkeys(s.variables for c in costs for s in c.selections))
        if not any(variables.is_free.any() for variables in self.variables):
            raise InputError("There is nothing to solve for: no cost reads a free variable.")
        self.device = self.variables[0].start.device
        self.is_double = all(cost.is_double for cost in costs)
        self.batch = self._batch_size()

        self.n_unknowns = sum(int(v.is_free.sum()) * v.group.dof for v in self.variables)
        self.unknowns = self._number_unknowns()  # [N, dof] for each of the variables
        self.cost_unknowns = [  # [M, D] for each cost
            torch.cat([self.unknowns[s.variables][s.index] for s in cost.selections], dim=-1)
            for cost in self.costs
        ]
        self.pattern = Pattern(self.n_unknowns, self.cost_unknowns, method)

    def start(self, detach: bool) -> Values:
        """The starts as float64 [B, N, ...]. With `detach`, only fixed ones keep their graph."""
        values = {v: v.group.normalize(v.start.double()) for v in self.variables}
        if detach:
            values = self.restart(values, values)
        return {v: x.expand(self.batch, *x.shape[1:]) for v, x in values.items()}

    def restart(self, values: Values, start: Values) -> Values:
        """The free variables of `values`, detached, with the fixed ones of `start`."""
        return {
            v: x.detach()
            if v.is_free.all()
            else torch.where(v.is_free.view(-1, *[1] * len(v.group.shape)), x.detach(), start[v])
            for v, x in values.items()
        }

    def retract(self, values: Values, step: Tensor) -> Values:
        """`values` moved by `step` [B, n]."""
        step = pad(step, (0, 1))
        return {v: v.group.retract(x, _take(step, self.unknowns[v])) for v, x in values.items()}

    def sum_terms(self, parts: Sequence[Tensor]) -> Tensor:
        """[B, n] from a [B, M, D] for each cost."""
        total = parts[0].new_zeros(self.batch, self.n_unknowns + 1)
        for unknowns, part in zip(self.cost_unknowns, parts, strict=True):
            total = total.index_add(1, unknowns.flatten(), part.flatten(1))
        return total[:, :-1]

    def _number_unknowns(self) -> dict[Variables, Tensor]:
        unknowns, first = {}, 0
        for variables in self.variables:
            dof = variables.group.dof
            rank = variables.is_free.cumsum(dim=0)[:, None] - 1
            numbers = first + rank * dof + torch.arange(dof, device=self.device)
            unknowns[variables] = torch.where(variables.is_free[:, None], numbers, self.n_unknowns)
            first += int(variables.is_free.sum()) * dof
        return unknowns

    def _batch_size(self) -> int:
        tensors = [(v.name, v.start) for v in self.variables]
        tensors += [(f"the {k} of {c}", x) for c in self.costs for k, x in c.tensors.items()]
        first_name, batch = next(((name, len(x)) for name, x in tensors if len(x) != 1), ("", 1))
        for name, tensor in tensors:
            if len(tensor) not in (1, batch):
                raise InputError(
                    f"Batch sizes must be equal or 1, got {batch} for {first_name} and "
                    f"{len(tensor)} for {name}"
                )
            if tensor.device != self.device:
                raise InputError(
                    f"A problem lives on one device, got '{self.device}' for {tensors[0][0]} and "
                    f"'{tensor.device}' for {name}"
                )
        return batch


class Linearization:
    """A problem's quadratic model around `values`: cost + gradient . d + d . hessian d / 2."""

    def __init__(self, problem: Problem, values: Values) -> None:
        self.problem, self.values = problem, values
        self.terms = [cost.terms(*cost.gather(values)) for cost in problem.costs]
        self.cost = torch.stack([terms.cost.detach() for terms in self.terms]).sum(dim=0)

    @cached_property
    @torch.no_grad()
    def gradient(self) -> Tensor:
        """[B, n], without a graph."""
        return self.problem.sum_terms([terms.gradient() for terms in self.terms])

    @cached_property
    @torch.no_grad()
    def hessian(self) -> list[Tensor]:
        """Gauss-Newton's approximation, as blocks [B, M, D, D] for each cost, without a graph."""
        return [terms.hessian() for terms in self.terms]

    @cached_property
    def scale(self) -> Tensor:
        """The Hessian's diagonal [B, n], with 1 for an unknown that no residual depends on."""
        diagonal = self.problem.sum_terms([terms.diagonal() for terms in self.terms])
        return torch.where(diagonal > 0, diagonal, 1)

    def gradient_after(self, step: Tensor) -> Tensor:
        """gradient + hessian step, [B, n]."""
        pairs = zip(self.terms, self.shifts(step), strict=True)
        moved = [terms._replace(residual=terms.residual + shift) for terms, shift in pairs]
        return self.problem.sum_terms([terms.gradient() for terms in moved])

    def curvature(self, step: Tensor) -> Tensor:
        """step . hessian step, [B]. Taken from the Jacobians, it has twice as many right digits."""
        pairs = zip(self.terms, self.shifts(step), strict=True)
        return torch.stack([(terms.sloped(x) * x).sum(dim=(1, 2)) for terms, x in pairs]).sum(dim=0)

    def shifts(self, step: Tensor) -> list[Tensor]:
        """What `step` [B, n] adds to each cost's residuals [B, M, R], to first order."""
        step = pad(step, (0, 1))
        return [
            (terms.jacobian @ _take(step, unknowns)[..., None]).squeeze(-1)
            for terms, unknowns in zip(self.terms, self.problem.cost_unknowns, strict=True)
        ]


def _take(rows: Tensor, index: Tensor) -> Tensor:
    return rows.index_select(1, index.flatten()).view(len(rows), *index.shape)
