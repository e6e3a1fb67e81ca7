"""Gradients of a minimum, from the fact that the objective's gradient g vanishes there.

When the inputs change g by dg, the minimum moves by -inverse(H) dg. H is the true Hessian:
Gauss-Newton's approximation is off by several percent wherever residuals remain.

Both H and dg depend on the residuals at the minimum, and in a long chain very strongly. They get
the residuals that one more step would leave, so a search that stopped just short gives good ones.
"""

from functools import partial

import torch
from torch import Tensor

from ngp.solver.autodiff import row_jacobians
from ngp.solver.cost import Cost
from ngp.solver.problem import Linearization
from ngp.solver.variables import Values

# At a minimum, one more Newton step changes the values and the Jacobians by less than this share.
_MAX_CHANGE = 1e-3


def attach_gradients(
    model: Linearization, minimum: Values, converged: Tensor
) -> tuple[Values, Tensor]:
    """`minimum`, whose free variables are detached, with a graph back to the problem's inputs.

    `model` is the search's last, at the same point. The second result, [B] bool, marks the items
    whose gradients hold: elsewhere than at a strict minimum, even their sign can be wrong.
    """
    problem, pattern = model.problem, model.problem.pattern
    no_damping = torch.zeros_like(model.gradient)
    with torch.no_grad():
        shifts = model.shifts(pattern.factorize(model.hessian, no_damping).solve(-model.gradient))
    pairs = list(zip(problem.costs, shifts, strict=True))
    gradient = problem.sum_terms([_gradient(c, shift, *c.gather(minimum)) for c, shift in pairs])
    if not gradient.requires_grad:
        return minimum, torch.ones_like(converged)

    with torch.no_grad():
        point = {v: x.detach() for v, x in minimum.items()}
        hessian = pattern.factorize([_hessian(c, shift, point) for c, shift in pairs], no_damping)
        step = hessian.solve(-model.gradient)
        has_arrived = converged | _is_short(model, step)
        holds = hessian.is_positive & has_arrived & _is_linear(model, step)
    root = hessian.track_root(torch.zeros_like(gradient), gradient)
    return problem.retract(minimum, root), holds


def _gradient(cost: Cost, shift: Tensor, *elements: Tensor) -> Tensor:
    return cost.terms(*elements, shift=shift).gradient()


def _hessian(cost: Cost, shift: Tensor, values: Values) -> Tensor:
    blocks = row_jacobians(cost, partial(_gradient, cost, shift), cost.gather(values))
    # The skew part only says that the tangent frame turns as an element moves.
    return (blocks + blocks.mT) / 2


def _is_short(model: Linearization, step: Tensor) -> Tensor:
    values = torch.cat([x.flatten(1) for x in model.values.values()], dim=1)
    return step.norm(dim=1) <= _MAX_CHANGE * values.norm(dim=1)


def _is_linear(model: Linearization, step: Tensor) -> Tensor:
    """Whether the residuals change along `step` at its end as they do at its start."""
    moved = Linearization(model.problem, model.problem.retract(model.values, step))
    here, there = (
        torch.cat([t.sloped(x).flatten(1) for t, x in zip(m.terms, m.shifts(step), strict=True)], 1)
        for m in (model, moved)
    )
    return (there - here).norm(dim=1) <= _MAX_CHANGE * here.norm(dim=1)
