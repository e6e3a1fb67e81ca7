"""What a solve returns."""

from dataclasses import dataclass
from enum import Enum

from torch import Tensor

from ngp.solver.variables import Values, Variables


class Status(Enum):
    CONVERGED = "converged"
    MAX_ITERATIONS = "stopped at max_iterations"
    UNDERDETERMINED = "under-determined"  # The values are one of many that cost the same.
    FAILED = "failed"  # The cost was not finite, or no step lowered it. The values are NaN.


@dataclass(frozen=True, eq=False)
class Solution:
    """`solution[variables]` is [B, N, *shape], in the dtype of their start. Only it has a graph.

    Attributes:
        status: For each batch item.
        free: For each batch item, the labels of the variables that the costs do not determine.
        converged: [B] bool, whether the cost had stopped changing, free variables or not.
        iterations: [B], the steps that each item tried.
        history: [B, 1 + most iterations] float64, the cost at the start and after each step.

    Internal: the constructor.
    """

    values: Values
    status: list[Status]
    free: list[list[str]]
    converged: Tensor
    iterations: Tensor
    history: Tensor

    def __getitem__(self, variables: Variables) -> Tensor:
        return self.values[variables]

    @property
    def cost(self) -> Tensor:
        """[B], half the sum of the squared weighted residuals, or of their losses."""
        return self.history[:, -1]
