"""Theseus's optimizers, as settings of `ngp.solver.solve`."""

import warnings
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

from torch import Tensor

from ngp import solver
from ngp.compat.missing import Partial
from ngp.compat.theseus.linear import CholeskyDenseSolver, LinearSolver
from ngp.compat.theseus.objective import Objective
from ngp.compat.theseus.overrides import refuse_overrides
from ngp.compat.theseus.report import NonlinearOptimizerInfo, NonlinearOptimizerStatus, Tracker
from ngp.errors import InputError, NgpWarning
from ngp.ops.checks import check_choice

# What steers Theseus's own iteration, and has no place in ours.
_HOOKS = ["compute_delta", "reset", "_complete_step", "_step", "_optimize_impl", "_optimize_loop"]
_HOOKS += ["_compute_delta_impl", "_check_convergence"]
_REFUSED_OPTIONS = ("end_iter_callback", "damping_eps", "__keep_final_step_size__")

_SPENT = "ngp_backward_has_run"


class BackwardMode(Enum):
    UNROLL = 0
    IMPLICIT = 1
    TRUNCATED = 2


@dataclass(slots=True)
class NonlinearOptimizerParams:
    abs_err_tolerance: float
    rel_err_tolerance: float
    max_iterations: int
    step_size: float | Tensor


class NonlinearLeastSquares(Partial):
    _method: ClassVar[type[solver.GaussNewton]] = solver.GaussNewton
    # For each of the method's settings, Theseus's option and its default.
    _options: ClassVar[dict[str, tuple[str, Any]]] = {}
    _constants: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        objective: Objective,
        linear_solver_cls: type[LinearSolver] | None = None,
        vectorize: bool = False,
        linearization_cls: type | None = None,
        linearization_kwargs: dict[str, Any] | None = None,
        linear_solver_kwargs: dict[str, Any] | None = None,
        abs_err_tolerance: float = 1e-10,
        rel_err_tolerance: float = 1e-8,
        max_iterations: int = 20,
        step_size: float | Tensor = 1.0,
        **unknown: Any,
    ) -> None:
        _report_unknown(unknown)
        refuse_overrides(linear_solver_cls or LinearSolver, ["solve", "_solve_sytem"])
        refuse_overrides(
            linearization_cls or LinearSolver, ["linearize", "_linearize_hessian_impl"]
        )
        self.objective, self.vectorize = objective, vectorize
        kind = linear_solver_cls or CholeskyDenseSolver
        self.linear_solver = kind(objective, **(linear_solver_kwargs or {}))
        self.params = NonlinearOptimizerParams(
            abs_err_tolerance, rel_err_tolerance, max_iterations, step_size
        )
        self._settings({}, finish_with_full_step=False)  # Bad values are refused here already.

    def set_params(self, **params: Any) -> None:
        for name, value in params.items():
            check_choice("A parameter", name, self.params.__slots__)
            setattr(self.params, name, value)

    def optimize(
        self,
        backward_mode: str | BackwardMode = "unroll",
        backward_num_iterations: int | None = None,
        track_best_solution: bool = False,
        track_err_history: bool = False,
        track_state_history: bool = False,
        verbose: bool = False,
        **options: Any,
    ) -> NonlinearOptimizerInfo:
        """Leave the solution in the objective's variables, with its graph."""
        refuse_overrides(self, _HOOKS)
        refuse_overrides(self.objective, ("error", "error_metric", "retract_vars_sequence"))
        mode: Any = getattr(backward_mode, "name", str(backward_mode)).lower()
        check_choice("backward_mode", mode, [member.name.lower() for member in BackwardMode])
        if mode == "truncated" and backward_num_iterations is None:
            raise InputError('backward_mode="truncated" needs backward_num_iterations')
        settings = self._settings(options, finish_with_full_step=mode == "implicit")
        for variable in self.objective.optim_vars.values():
            variable.restart()
            # An earlier solution may come back as the start. After its backward it is just a value.
            if _SPENT in getattr(variable.tensor.grad_fn, "metadata", ()):
                variable.tensor = variable.tensor.detach()
        stacked = self.objective.stacked(self.vectorize)
        tracked = track_best_solution, track_err_history, track_state_history, verbose
        tracker = Tracker(stacked, settings.max_iterations, *tracked)
        solution = solver.solve(
            stacked.costs,
            settings,
            backward=mode,
            backward_iterations=backward_num_iterations if mode == "truncated" else None,
            detach_start=False,
            callback=tracker,
        )

        # A failed item starts again where it did, or its NaN would fail every later call too.
        starts = stacked.by_name(
            {v: x.detach().where(~x.isnan(), v.start.detach()) for v, x in solution.values.items()}
        )
        values = stacked.by_name(solution.values)
        _mark_after_backward({tensor.grad_fn for tensor in values.values()} - {None})
        for name, variable in self.objective.optim_vars.items():
            variable.hold_solution(values[name], starts[name])
        return tracker.info(solution, is_damped=self._method is solver.LevenbergMarquardt)

    def _settings(self, options: dict[str, Any], finish_with_full_step: bool) -> solver.GaussNewton:
        chosen = {ours: options.pop(*theirs) for ours, theirs in self._options.items()}
        _report_unknown(options)
        return self._method(
            max_iterations=self.params.max_iterations,
            step_size=self.params.step_size,
            abs_tolerance=self.params.abs_err_tolerance,
            rel_tolerance=self.params.rel_err_tolerance,
            linear_solver=self.linear_solver.method,
            finish_with_full_step=finish_with_full_step,
            **chosen,
            **self._constants,
        )


class GaussNewton(NonlinearLeastSquares):
    pass


class LevenbergMarquardt(NonlinearLeastSquares):
    _method = solver.LevenbergMarquardt
    _options: ClassVar = {
        "damping": ("damping", 1e-3),
        "adaptive": ("adaptive_damping", False),
        "scaled": ("ellipsoidal_damping", False),
        "min_gain": ("damping_accept", 0.1),
        "damping_down": ("down_damping_ratio", 9.0),
        "damping_up": ("up_damping_ratio", 11.0),
    }
    _constants: ClassVar = {"min_damping": 1e-7, "max_damping": 1e7}


class Dogleg(NonlinearLeastSquares):
    _method = solver.Dogleg
    _options: ClassVar = {
        "radius": ("trust_region_init", 0.5),
        "min_radius": ("min_trust_region", 1e-5),
        "max_radius": ("max_trust_region", 1e5),
        "min_gain": ("accept_threshold", 0.0),
        "shrink_below": ("shrink_threshold", 0.25),
        "shrink": ("shrink_ratio", 0.25),
        "expand_above": ("expand_threshold", 0.75),
        "expand": ("expand_ratio", 2.0),
    }


class LinearOptimizer(NonlinearLeastSquares):
    """One Gauss-Newton step, which is exact if the errors are linear."""

    def __init__(self, objective: Objective, *args: Any, **kwargs: Any) -> None:
        super().__init__(objective, *args, **kwargs)
        self.params.max_iterations = 1

    def optimize(self, *args: Any, **kwargs: Any) -> NonlinearOptimizerInfo:
        info, status = super().optimize(*args, **kwargs), NonlinearOptimizerStatus
        info.status[info.status != status.FAIL] = status.CONVERGED
        variables = self.objective.optim_vars.items()
        info.best_solution = {name: v.tensor.clone().cpu() for name, v in variables}
        return info


def _mark_after_backward(nodes: set[Any]) -> None:
    # A hook must not hold a node, which would then never be freed.
    marks = [node.metadata for node in nodes]

    def mark(_: Any) -> None:
        for metadata in marks:
            metadata[_SPENT] = True

    for node in nodes:
        node.register_prehook(mark)


def _report_unknown(options: dict[str, Any]) -> None:
    if refused := [name for name in _REFUSED_OPTIONS if options.pop(name, None)]:
        raise InputError(f"The option {refused[0]} is not part of fused-ngp's front end.")
    if options:
        text = f"This optimizer has no option {', '.join(options)}: ignored, as in Theseus."
        warnings.warn(text, NgpWarning, stacklevel=3)
