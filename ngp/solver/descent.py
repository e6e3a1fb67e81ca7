"""The iteration, in which every batch item steps, refuses and stops on its own."""

from collections.abc import Callable

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.solver.freedom import FREE_DAMPING, free_unknowns
from ngp.solver.optimizers import Dogleg, GaussNewton, LevenbergMarquardt
from ngp.solver.problem import Linearization, Problem
from ngp.solver.variables import Values

Callback = Callable[[Values, Tensor], None]


class Descent:
    """The state of one search. Steps are recorded for backward while torch's grad mode is on."""

    def __init__(
        self, problem: Problem, start: Values, optimizer: GaussNewton, callback: Callback | None
    ) -> None:
        self.problem, self.optimizer, self.callback = problem, optimizer, callback
        self.damped = optimizer if isinstance(optimizer, LevenbergMarquardt) else None
        self.dogleg = optimizer if isinstance(optimizer, Dogleg) else None
        self.model = Linearization(problem, start)
        self.previous = start  # where the last step began
        cost = self.model.cost
        self.history: list[Tensor] = []
        self.iterations = torch.zeros_like(cost, dtype=torch.long)
        self.converged = torch.zeros_like(cost, dtype=torch.bool)
        self.failed = ~cost.isfinite()
        self.damping = _per_item("damping", self.damped.damping if self.damped else 0, cost)
        self.radius = _per_item("radius", self.dogleg.radius if self.dogleg else 0, cost)
        self.is_singular = torch.zeros_like(self.failed)
        if not self.damping.all():
            self.is_singular = free_unknowns(self.model).any(dim=1)
        self._record()

    def run(self, n_steps: int) -> None:
        """Step until every item has stopped, but at most `n_steps` times."""
        for _ in range(n_steps):
            active = ~(self.converged | self.failed)
            if not active.any():
                break
            self.step(active)

    def step(self, active: Tensor, full: bool = False) -> None:
        """Move the `active` items. A `full` step is undamped and of size 1."""
        model, optimizer = self.model, self.optimizer
        self.previous = model.values
        step, solved = self._direction(active, damped=not full)
        if not full:
            step = _dogleg(model, step, self.radius) if self.dogleg else step
            step = optimizer.step_size * step
        trial = self._moved(step, active)

        gain = model.cost - trial.cost
        tolerance = (optimizer.rel_tolerance * model.cost).clamp_min(optimizer.abs_tolerance)
        settled = solved & ((gain.abs() < tolerance) | (trial.cost < optimizer.abs_tolerance))
        accepted = solved & trial.cost.isfinite()
        judge = self.damped if self.damped and self.damped.adaptive else self.dogleg
        if judge and not full:
            # Rounding can hide the last gains. Those steps are taken, for their gradients' sake.
            promised = self._promised_gain(step)
            rounding = model.cost * (1e-13 if self.problem.is_double else 1e-6)
            settled |= solved & (promised < tolerance) & (gain.abs() < rounding)
            accepted &= settled | (gain > judge.min_gain * promised - rounding)
            if isinstance(judge, Dogleg):
                exhausted = self._adapt_radius(torch.where(accepted, gain / promised, 0), judge)
            else:
                exhausted = self._adapt_damping(accepted, judge)
            self.failed = self.failed | (active & ~accepted & exhausted)
        else:
            self.failed = self.failed | (active & ~accepted)

        if (accepted | ~active).all():
            self.model = trial
        elif (accepted & active).any():
            self.model = self._moved(step, accepted & active)
        self.converged = self.converged | (active & settled)
        self.iterations = self.iterations + active
        self._record()

    def _direction(self, active: Tensor, damped: bool) -> tuple[Tensor, Tensor]:
        model, pattern = self.model, self.problem.pattern
        diagonal = torch.zeros_like(model.gradient)
        if self.damped and damped:
            diagonal = diagonal + self.damping[:, None] * (model.scale if self.damped.scaled else 1)
        if self.is_singular.any():
            diagonal = diagonal + FREE_DAMPING * model.scale * self.is_singular[:, None]
        hessian = pattern.factorize(model.hessian, diagonal)
        if (newly_singular := active & ~hessian.is_positive & ~self.is_singular).any():
            self.is_singular = self.is_singular | newly_singular
            return self._direction(active, damped)

        step = hessian.solve(-model.gradient)
        if torch.is_grad_enabled():
            step = hessian.track_root(step, model.gradient_after(step) + diagonal * step)
        return step, hessian.is_positive

    def _moved(self, step: Tensor, items: Tensor) -> Linearization:
        values = self.problem.retract(self.model.values, torch.where(items[:, None], step, 0))
        return Linearization(self.problem, values)

    @torch.no_grad()
    def _promised_gain(self, step: Tensor) -> Tensor:
        return -(self.model.gradient * step).sum(dim=1) - self.model.curvature(step) / 2

    def _adapt_damping(self, accepted: Tensor, settings: LevenbergMarquardt) -> Tensor:
        """Update the damping, and return the items whose damping could not have risen."""
        exhausted = self.damping >= settings.max_damping
        down, up = self.damping / settings.damping_down, self.damping * settings.damping_up
        damping = torch.where(accepted, down, up)
        self.damping = damping.clamp(settings.min_damping, settings.max_damping)
        return exhausted

    def _adapt_radius(self, share: Tensor, settings: Dogleg) -> Tensor:
        """Update the radius, and return the items whose radius could not have shrunk."""
        exhausted = self.radius <= settings.min_radius
        radius = self.radius.where(share <= settings.expand_above, self.radius * settings.expand)
        radius = radius.where(share > settings.shrink_below, self.radius * settings.shrink)
        self.radius = radius.clamp(settings.min_radius, settings.max_radius)
        return exhausted

    def _record(self) -> None:
        self.history.append(self.model.cost)
        if self.callback is not None:
            self.callback({v: x.detach() for v, x in self.model.values.items()}, self.model.cost)


@torch.enable_grad()  # The setting serves recorded steps too, which may come later.
def _per_item(name: str, setting: float | Tensor, like: Tensor) -> Tensor:
    values = torch.as_tensor(setting, dtype=like.dtype, device=like.device).reshape(-1)
    if len(values) not in (1, len(like)):
        raise InputError(f"{name} must have 1 or B = {len(like)} values, got {len(values)}")
    return values.expand_as(like)


def _dogleg(model: Linearization, newton: Tensor, radius: Tensor) -> Tensor:
    """Where the path from 0 by the Cauchy point to `newton` [B, n] leaves `radius`, or its end."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(dim=1, keepdim=True)

    def positive(x: Tensor) -> Tensor:
        """Keeps NaN out of the gradients of the legs that an item does not take."""
        return torch.where(x > 0, x, 1)

    gradient, limit = model.gradient_after(torch.zeros_like(newton)), radius[:, None].square()
    cauchy = -gradient * dot(gradient, gradient) / positive(model.curvature(gradient)[:, None])
    room, leg = limit - dot(cauchy, cauchy), newton - cauchy
    along, length = dot(cauchy, leg), positive(dot(leg, leg))
    on_second = cauchy + leg * (positive(along.square() + length * room).sqrt() - along) / length
    on_first = cauchy * (limit / positive(dot(cauchy, cauchy))).sqrt()
    return newton.where(dot(newton, newton) <= limit, on_second.where(room > 0, on_first))
