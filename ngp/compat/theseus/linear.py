"""Theseus's linear solvers. In a solve they only choose the method, as the answer is the same.

Programs also ask them for the normal equations, to get covariances. Those are made on request.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ngp.compat.missing import Partial
from ngp.compat.theseus.objective import Objective
from ngp.solver.linear import Method


class DenseLinearization(Partial):
    """`A` [B, dim, n] and `b` [B, dim] are the weighted Jacobian and the negated error.

    Columns go by the objective's `optim_vars`.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def linearize(self) -> None:
        batch, variables = self.objective.batch_size, self.objective.optim_vars.values()
        rows, errors = [], []
        for cost in self.objective.cost_functions.values():
            jacobians, error = cost.weighted_jacobians_error()
            blocks = {v: error.new_zeros(batch, cost.dim(), v.dof()) for v in variables}
            for variable, jacobian in zip(cost.optim_vars, jacobians, strict=True):
                blocks[variable] = blocks[variable] + jacobian
            rows.append(torch.cat(list(blocks.values()), dim=2))
            errors.append(error.expand(batch, -1))
        self.A, self.b = torch.cat(rows, dim=1), -torch.cat(errors, dim=1)
        self.AtA, self.Atb = self.A.mT @ self.A, self.A.mT @ self.b[..., None]

    def hessian_approx(self) -> Tensor:
        self.linearize()
        return self.AtA


class SparseLinearization:
    """Accepted and unused: the linear solver decides."""


class LinearSolver(Partial):
    method: ClassVar[Method] = "auto"

    def __init__(self, objective: Objective, *_: Any, check_singular: bool = False) -> None:
        self.linearization = DenseLinearization(objective)

    def solve(self) -> Tensor:
        """The Gauss-Newton step [B, n] from the variables' present values."""
        hessian = self.linearization.hessian_approx()
        return torch.linalg.solve(hessian, self.linearization.Atb).squeeze(2)


class CholeskyDenseSolver(LinearSolver):
    """Theseus's default, so it leaves the choice of method open."""


class LUDenseSolver(LinearSolver):
    pass


class CholmodSparseSolver(LinearSolver):
    method = "sparse"


class BaspachoSparseSolver(LinearSolver):
    method = "sparse"


class LUCudaSparseSolver(LinearSolver):
    method = "sparse"
