"""The settings of the two methods."""

import math
from dataclasses import dataclass
from typing import get_args

from ngp.errors import InputError
from ngp.ops.checks import check_choice, check_integer
from ngp.solver.linear import Method


@dataclass(frozen=True, kw_only=True)
class GaussNewton:
    """Takes every step, so it needs a fair start.

    Attributes:
        max_iterations: The most steps to try.
        step_size: The share of each step that is taken.
        abs_tolerance: A batch item has converged when its cost, or the change of it, is below this,
        rel_tolerance: or when the change is below this share of the cost.
        linear_solver: "dense" is Cholesky on the problem's device, "sparse" runs on the CPU, and
            "auto" chooses by size.
        finish_with_full_step: End with an undamped Gauss-Newton step of size 1, which counts
            towards `max_iterations`. It brings a search of short steps close to the minimum.
            Where it does not, implicit gradients are those of this step alone, as in Theseus.
    """

    max_iterations: int = 50
    step_size: float = 1.0
    abs_tolerance: float = 1e-14
    rel_tolerance: float = 1e-10
    linear_solver: Method = "auto"
    finish_with_full_step: bool = False

    def __post_init__(self) -> None:
        check_integer("max_iterations", self.max_iterations, 1, 2**31)
        check_choice("linear_solver", self.linear_solver, get_args(Method))
        if not 0 < self.step_size < math.inf:
            raise InputError(f"step_size must be positive, got {self.step_size}")
        self._check_not_negative("abs_tolerance", "rel_tolerance")

    def _check_not_negative(self, *names: str) -> None:
        for name in names:
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be 0 or more, got {getattr(self, name)}")


@dataclass(frozen=True, kw_only=True)
class LevenbergMarquardt(GaussNewton):
    """Gauss-Newton with damped steps. Each batch item has a damping of its own.

    Attributes:
        damping: Added to the Hessian's diagonal at first.
        adaptive: Refuse a step that gains much less than the model promised, and damp more;
            otherwise damp less. Without it the damping stays and every step is taken.
        scaled: Multiply the damping by the Hessian's diagonal, which makes it free of units.
        min_damping, max_damping: The range in which it adapts.
    """

    damping: float = 1e-4
    adaptive: bool = True
    scaled: bool = True
    min_damping: float = 1e-16
    max_damping: float = 1e10

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_not_negative("damping", "min_damping", "max_damping")
