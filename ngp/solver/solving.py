"""One solve, from costs to a solution that carries the chosen kind of gradient."""

import math
import reprlib
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, get_args

import torch
from torch import Tensor

from ngp.errors import InputError, NgpWarning
from ngp.ops.checks import check_choice, check_integer
from ngp.solver.checks import name_some
from ngp.solver.cost import Cost
from ngp.solver.descent import Callback, Descent
from ngp.solver.freedom import free_unknowns, name_variables
from ngp.solver.implicit import attach_gradients
from ngp.solver.isolation import isolate_failures
from ngp.solver.optimizers import GaussNewton, LevenbergMarquardt
from ngp.solver.problem import Linearization, Problem
from ngp.solver.solution import Solution, Status
from ngp.solver.variables import Values

Backward = Literal["implicit", "unroll", "truncated"]


def solve(
    costs: Sequence[Cost],
    optimizer: GaussNewton | None = None,
    *,
    backward: Backward = "implicit",
    backward_iterations: int | None = None,
    detach_start: bool = True,
    callback: Callback | None = None,
) -> Solution:
    """Minimise the sum of `costs` over the variables that they read, in float64.

    Nothing is kept between calls. An item that fails or is under-determined gets its status and a
    warning, and the rest of the batch is solved.

    Args:
        costs: One for each kind of term. Many small costs are much slower than one large one.
        optimizer: By default `LevenbergMarquardt()`.
        backward: "implicit" differentiates the minimum itself, in memory that does not grow with
            the iterations; an item that ends elsewhere is unrolled. "unroll" differentiates every
            step, and "truncated" the last `backward_iterations` steps.
        detach_start: Cut the graph of the free variables' start, so that one solution can start
            the next solve. Turn it off to learn a start by unrolling.
        callback: Gets the detached float64 values and costs, at the start and after each step.
    """
    optimizer = optimizer or LevenbergMarquardt()
    if not isinstance(optimizer, GaussNewton):
        raise TypeError(f"optimizer must be an instance such as GaussNewton(), got {optimizer!r}")
    if not isinstance(costs, Collection) or not all(isinstance(cost, Cost) for cost in costs):
        raise TypeError(f"costs must be a list of costs, got {reprlib.repr(costs)}")
    check_choice("backward", backward, get_args(Backward))
    if (backward == "truncated") != (backward_iterations is not None):
        raise InputError('backward="truncated" and backward_iterations need each other')
    if backward_iterations is not None:
        check_integer("backward_iterations", backward_iterations, 1, 2**31)
    problem = Problem(costs, optimizer.linear_solver)
    start = problem.start(detach_start)
    for cost in problem.costs:
        cost.check(*cost.gather(start))

    if backward_iterations is not None:
        n_last = min(backward_iterations, optimizer.max_iterations)
        descent = _unroll_last(n_last, problem, start, optimizer, callback)
    else:
        with torch.set_grad_enabled(torch.is_grad_enabled() and backward == "unroll"):
            descent = _unroll(problem, start, optimizer, callback)
    values, free = descent.model.values, free_unknowns(descent.model)
    if backward == "implicit" and torch.is_grad_enabled():
        values = _implicit(descent, start, free.any(dim=1))
    if descent.failed.any():
        isolate_failures(values.values())
    solution = _conclude(descent, values, free)
    _warn_of_faults(solution)
    return solution


def _unroll(
    problem: Problem, start: Values, optimizer: GaussNewton, callback: Callback | None
) -> Descent:
    """A search whose every step is recorded for backward."""
    descent = Descent(problem, start, optimizer, callback)
    descent.run(optimizer.max_iterations - optimizer.finish_with_full_step)
    if optimizer.finish_with_full_step:
        descent.step(~descent.failed, full=True)
    return descent


def _unroll_last(
    n_last: int, problem: Problem, start: Values, optimizer: GaussNewton, callback: Callback | None
) -> Descent:
    """A search that ends with `n_last` recorded steps, which converged items take too."""
    n_first = optimizer.max_iterations - n_last
    with torch.no_grad():
        descent = Descent(problem, start, optimizer, callback)
        descent.run(n_first)
    if torch.is_grad_enabled():
        values = problem.restart(descent.model.values, start) if n_first else start
        descent.model = Linearization(problem, values)
    for remaining in reversed(range(n_last)):
        descent.step(~descent.failed, full=optimizer.finish_with_full_step and not remaining)
    return descent


def _implicit(descent: Descent, start: Values, is_singular: Tensor) -> Values:
    """The values that `descent` found. Items at no strict minimum get the graph of their steps."""
    problem, optimizer = descent.problem, descent.optimizer
    minimum = problem.restart(descent.model.values, start)
    minimum, holds = attach_gradients(descent.model, minimum, descent.converged)
    holds = (holds & ~is_singular) | descent.failed
    if holds.all() or not any(x.requires_grad for x in minimum.values()):
        return minimum
    if optimizer.finish_with_full_step:
        start, optimizer = (
            problem.restart(descent.previous, start),
            replace(optimizer, max_iterations=1),
        )
    stepped = _unroll(problem, start, optimizer, None).model.values
    return {v: _choose(holds, minimum[v], x) for v, x in stepped.items()}


def _choose(items: Tensor, chosen: Tensor | float, others: Tensor) -> Tensor:
    return torch.where(items.view(-1, *[1] * (others.ndim - 1)), chosen, others)


def _conclude(descent: Descent, values: Values, free: Tensor) -> Solution:
    names = [name_variables(descent.problem, item) if item.any() else [] for item in free]
    status = list(map(_status, descent.failed.tolist(), descent.converged.tolist(), names))
    values = {v: _choose(descent.failed, math.nan, x).to(v.start.dtype) for v, x in values.items()}
    history = torch.stack(descent.history, dim=1)
    return Solution(values, status, names, descent.converged, descent.iterations, history)


def _status(failed: bool, converged: bool, free: list[str]) -> Status:
    if failed:
        return Status.FAILED
    if free:
        return Status.UNDERDETERMINED
    return Status.CONVERGED if converged else Status.MAX_ITERATIONS


def _warn_of_faults(solution: Solution) -> None:
    def items_with(status: Status) -> list[int]:
        return [item for item, found in enumerate(solution.status) if found is status]

    if items := items_with(Status.UNDERDETERMINED):
        free = list(dict.fromkeys(name for item in items for name in solution.free[item]))
        warnings.warn(
            f"The problem is under-determined in batch item {name_some(list(map(str, items)))}: "
            f"{name_some(free)} can move without changing the cost. The result is one minimum of "
            "many. Fix a variable or add a prior.",
            NgpWarning,
            stacklevel=3,
        )
    if items := items_with(Status.FAILED):
        warnings.warn(
            f"The solve failed in batch item {name_some(list(map(str, items)))}, whose values are "
            "NaN and give no gradient: the cost is not finite, or no step lowers it. Check the "
            "inputs for NaN, start closer, or use adaptive Levenberg-Marquardt.",
            NgpWarning,
            stacklevel=3,
        )
