"""The solve as a torch module."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from ngp.compat.missing import Partial
from ngp.compat.theseus.linear import LinearSolver
from ngp.compat.theseus.objective import Inputs
from ngp.compat.theseus.optimizer import NonlinearLeastSquares
from ngp.compat.theseus.report import NonlinearOptimizerInfo
from ngp.compat.theseus.variables import tensor_of


class TheseusLayer(Partial, nn.Module):
    """A variable that is not passed starts from its last solution, detached."""

    def __init__(
        self,
        optimizer: NonlinearLeastSquares,
        vectorize: bool = True,
        empty_cuda_cache: bool = False,
    ) -> None:
        super().__init__()
        self.optimizer, self.objective = optimizer, optimizer.objective
        optimizer.vectorize |= vectorize

    @property
    def device(self) -> torch.device:
        return self.objective.device

    @property
    def dtype(self) -> torch.dtype:
        return self.objective.dtype

    def forward(
        self, input_tensors: Inputs | None = None, optimizer_kwargs: dict[str, Any] | None = None
    ) -> tuple[dict[str, Tensor], NonlinearOptimizerInfo]:
        # In this order, a solution that is passed back keeps its graph.
        inputs = {name: tensor_of(value) for name, value in (input_tensors or {}).items()}
        for variable in self.objective.optim_vars.values():
            variable.restart()
        self.objective.update(inputs)
        info = self.optimizer.optimize(**(optimizer_kwargs or {}))
        return {name: v.tensor for name, v in self.objective.optim_vars.items()}, info

    def compute_samples(
        self, linear_solver: LinearSolver | None = None, n_samples: int = 10, temperature: float = 1
    ) -> Tensor | None:
        """[B, all variables' numbers, n_samples], from the present linearization's Gaussian."""
        if linear_solver is None:
            return None
        mean, linearization = linear_solver.solve(), linear_solver.linearization
        root = torch.linalg.cholesky(linearization.AtA / temperature, upper=True)
        noise = torch.randn(mean.shape[1], n_samples, dtype=mean.dtype, device=mean.device)
        steps = mean[..., None] + torch.linalg.solve_triangular(root, noise, upper=True)
        variables = linearization.objective.optim_vars.values()
        parts = zip(variables, steps.split([v.dof() for v in variables], dim=1), strict=True)
        moved = [[v.retract(d).tensor.flatten(1) for d in part.unbind(2)] for v, part in parts]
        return torch.cat([torch.stack(samples, dim=2) for samples in moved], dim=1)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        self.objective.to(*args, **kwargs)
        return super().to(*args, **kwargs)
