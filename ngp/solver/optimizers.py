"""The settings of the three methods."""

import math
from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.ops.checks import check_choice, check_integer
from ngp.solver.linear import Method


@dataclass(frozen=True, kw_only=True)
class GaussNewton:
    """Takes every step, so it needs a fair start.

    Attributes:
        max_iterations: The most steps to try.
        step_size: The share of each step that is taken. A tensor [] gets gradients.
        abs_tolerance: A batch item has converged when its cost, or the change of it, is below this,
        rel_tolerance: or when the change is below this share of the cost.
        linear_solver: "dense" is Cholesky on the problem's device, "sparse" runs on the CPU, and
            "auto" chooses by size.
        finish_with_full_step: End with an undamped Gauss-Newton step of size 1, which counts
            towards `max_iterations`. It brings a search of short steps close to the minimum.
            Where it does not, implicit gradients are those of this step alone, as in Theseus.
    """

    max_iterations: int = 50
    step_size: float | Tensor = 1.0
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
            value = torch.as_tensor(getattr(self, name), dtype=torch.float64)
            if not ((value >= 0) & value.isfinite()).all():
                raise InputError(f"{name} must be 0 or more, got {getattr(self, name)}")

    def _check_ascending(self, *names: str) -> None:
        values = [getattr(self, name) for name in names]
        if values != sorted(values):
            raise InputError(f"{' <= '.join(names)} must hold, got {values}")


@dataclass(frozen=True, kw_only=True)
class LevenbergMarquardt(GaussNewton):
    """Gauss-Newton with damped steps. Each batch item has a damping of its own.

    Attributes:
        damping: Added to the Hessian's diagonal at first. A tensor [] or [B] gets gradients.
        adaptive: Refuse a step that gains much less than the model promised, and damp more;
            otherwise damp less. Without it the damping stays and every step is taken.
        scaled: Multiply the damping by the Hessian's diagonal, which makes it free of units.
        min_damping, max_damping: The range in which it adapts.
        min_gain: The share of the promised gain that a step must bring.
        damping_down, damping_up: It is divided by one after a step, and multiplied by the other
            after a refusal.
    """

    damping: float | Tensor = 1e-4
    adaptive: bool = True
    scaled: bool = True
    min_damping: float = 1e-16
    max_damping: float = 1e10
    min_gain: float = 0.1
    damping_down: float = 9.0
    damping_up: float = 11.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_not_negative("damping", "min_damping", "max_damping")
        self._check_not_negative("min_gain", "damping_down", "damping_up")


@dataclass(frozen=True, kw_only=True)
class Dogleg(GaussNewton):
    """Powell's method: down the gradient, then towards the Gauss-Newton step, within a radius.

    Attributes:
        radius: The longest step at first, in the tangents' units. Each batch item adapts its own.
        min_radius, max_radius: The range in which it adapts.
        min_gain: The share of the promised gain that a step must bring.
        shrink_below, shrink: Below that share, the radius is multiplied by this.
        expand_above, expand: Likewise above.
    """

    radius: float | Tensor = 1.0
    min_radius: float = 1e-12
    max_radius: float = 1e12
    min_gain: float = 0.0
    shrink_below: float = 0.25
    shrink: float = 0.25
    expand_above: float = 0.75
    expand: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_not_negative("min_radius", "max_radius")
        self._check_ascending("min_radius", "max_radius")
        self._check_ascending("min_gain", "shrink_below", "expand_above")
        if not (torch.as_tensor(self.radius) > 0).all():
            raise InputError(f"radius must be positive, got {self.radius}")
        if not 0 < self.shrink <= 1 <= self.expand:
            raise InputError(f"0 < shrink <= 1 <= expand must hold, got {self.shrink, self.expand}")
