"""A cost from any torch function, whose Jacobians come from automatic differentiation."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.solver.cost import Cost, Weight
from ngp.solver.losses import Loss
from ngp.solver.variables import Selection

# Reverse mode takes a pass for each number of the residual. Forward mode takes one, but a slow one.
_MAX_REVERSE_PASSES = 16
_MAX_COUPLING = 1e-2  # between terms, as a share of the mean derivative


class Residual(Cost):
    """r = function(*elements).

    The function takes a tensor [B, M, *shape] for each selection, in the dtype of that variable's
    start, and returns [B, M, R]. A term may depend only on its own elements. Any other tensor or
    module that the function uses gets gradients. See `Cost` for the rest.

    Internal: `dtypes`.
    """

    is_analytic = False

    def __init__(
        self,
        function: Callable[..., Tensor],
        *selections: Selection,
        weight: Weight = None,
        loss: Loss | None = None,
    ) -> None:
        super().__init__(selections, {}, weight=weight, loss=loss)
        self.function = function
        self.dtypes = [s.variables.start.dtype for s in selections]
        self.is_double = all(dtype == torch.float64 for dtype in self.dtypes)

    def residual(self, *elements: Tensor) -> Tensor:
        residual = self.function(*map(Tensor.to, elements, self.dtypes))
        batch, n_terms = elements[0].shape[:2]
        if residual.ndim != 3 or residual.shape[:2] != (batch, n_terms):
            raise InputError(
                f"The function of a {self} must return [B, M, R] = [{batch}, {n_terms}, R], got "
                f"{list(residual.shape)}. B comes from the variables' starts and M from their "
                "indices: expand those to the size of the function's data."
            )
        return residual.double()

    def linearize(self, *elements: Tensor) -> tuple[Tensor, Tensor]:
        residual = self.residual(*elements)
        # Otherwise the Jacobian would have a graph, to its own tangents, and so would the solution.
        with torch.set_grad_enabled(residual.requires_grad):
            if residual.shape[-1] > _MAX_REVERSE_PASSES:
                with suppress(RuntimeError):  # Not every operation has a forward-mode derivative.
                    return residual, self._forward_mode(elements)
            return residual, row_jacobians(self, self.residual, elements)

    def check(self, *elements: Tensor) -> None:
        """If terms are independent, scaling one's residual scales its own gradient and no other."""
        if elements[0].shape[:2] == (1, 1):
            return
        with torch.enable_grad():
            tangents = self.zero_tangents(elements).requires_grad_()
            residual = self.residual(*self.retract([x.detach() for x in elements], tangents))
        if not residual.requires_grad:
            return
        generator = torch.Generator().manual_seed(0)
        mix = torch.rand(residual.shape, generator=generator, device="cpu").to(residual)
        # Powers of two scale without rounding.
        powers = torch.randint(8, (*mix.shape[:2], 1), generator=generator, device="cpu")
        scales = 2 ** powers.to(residual)
        pull = partial(torch.autograd.grad, residual, tangents, materialize_grads=True)
        plain, scaled = pull(mix, retain_graph=True)[0], pull(mix * scales, retain_graph=True)[0]
        if ((scaled / scales - plain).abs() > _MAX_COUPLING * plain.abs().nanmean()).any():
            raise InputError(
                f"The function of a {self} mixes terms or batch items, so its Jacobians would be "
                "wrong. Each [b, m] of the result may read only [b, m] of the arguments: pass a "
                "neighbour as another selection, as in Residual(function, x[:-1], x[1:])."
            )

    def _forward_mode(self, elements: Sequence[Tensor]) -> Tensor:
        # Terms are independent, so one tangent can move them all at once.
        shared = self.zero_tangents(elements).sum(dim=(0, 1))
        return torch.func.jacfwd(lambda step: self.residual(*self.retract(elements, step)))(shared)


def row_jacobians(
    cost: Cost, function: Callable[..., Tensor], elements: Sequence[Tensor]
) -> Tensor:
    """The derivative [B, M, R, D] of each term's `function` [B, M, R] by that term's tangents."""
    graph = torch.is_grad_enabled()
    with torch.enable_grad():
        tangents = cost.zero_tangents(elements).requires_grad_()
        outputs = function(*cost.retract(elements, tangents))
        if not outputs.requires_grad:
            raise InputError(
                f"The result of a {cost} has no gradient. Compute it from its arguments with torch "
                "operations, without .detach(), NumPy or torch.inference_mode()."
            )
        sums = outputs.sum(dim=(0, 1))
        rows = sums.unbind()
    pull = partial(torch.autograd.grad, inputs=tangents, retain_graph=True, create_graph=graph)
    if cost.is_analytic:
        seeds = torch.eye(len(rows)).to(sums)
        return pull(sums, grad_outputs=seeds, is_grads_batched=True)[0].movedim(0, -2)
    return torch.stack([pull(row, materialize_grads=True)[0] for row in rows], dim=-2)
