"""Adam for hash tables, of which a batch touches only a part."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from ngp.errors import InputError
from ngp.native.inputs import AdamRule
from ngp.native.memory import large_empty
from ngp.ops.training.adam import adam, moment_dtype

_MOMENTS = ("exp_avg", "exp_avg_sq")


class SparseAdam(torch.optim.Optimizer):
    """Adam that leaves a value and its moments alone when its gradient is zero or not finite.

    It takes any parameters, and is fastest on the table of a `HashGrid(sparse_gradient=True)`.
    A float16 parameter needs no float32 copy: it and its bfloat16 moments are rounded
    stochastically, so updates below their precision still count on average. The rounding depends
    on the step number alone, so runs repeat exactly.

    `weight_decay` is decoupled, as in AdamW, and like the rest applies only to values that move.

    Internal: `advance`, `moments`.
    """

    # Torch wraps these in a guard that imports its whole compiler, which takes over a second.
    add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)
    zero_grad = inspect.unwrap(torch.optim.Optimizer.zero_grad)
    state_dict = inspect.unwrap(torch.optim.Optimizer.state_dict)
    _load_state_dict = inspect.unwrap(torch.optim.Optimizer.load_state_dict)

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-15,
        weight_decay: float = 0.0,
    ) -> None:
        if not 0 <= lr < math.inf:
            raise InputError(f"lr must be finite and not negative, got {lr}")
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise InputError(f"betas must be two numbers in [0, 1), got {betas}")
        if not eps > 0:
            raise InputError(f"eps must be positive, got {eps}")
        if not 0 <= weight_decay < math.inf:
            raise InputError(f"weight_decay must be finite and not negative, got {weight_decay}")
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if (gradient := parameter.grad) is not None:
                    rule = self.advance(group, parameter)
                    adam(rule, parameter, *self.moments(parameter), gradient)
        return loss

    def moments(self, parameter: Tensor) -> tuple[Tensor, Tensor]:
        state = self.state[parameter]
        if not state:
            state.update({key: _new_moment(parameter) for key in _MOMENTS}, step=0)
        return state["exp_avg"], state["exp_avg_sq"]

    def advance(self, group: dict[str, Any], parameter: Tensor) -> AdamRule:
        """Count a step of one of the `group`'s parameters, and return the rule for it."""
        if not (state := self.state[parameter]):
            self.moments(parameter)
        lr, (beta1, beta2) = float(group["lr"]), group["betas"]
        step = state["step"] = state["step"] + 1
        rate = lr * math.sqrt(1 - beta2**step) / (1 - beta1**step)
        return AdamRule(rate, beta1, beta2, group["eps"], lr * group["weight_decay"], step % 2**32)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # Torch casts all state to its parameter's dtype, and float16 would flush the squares.
        self._load_state_dict(state_dict)
        for group, stored in zip(self.param_groups, state_dict["param_groups"], strict=True):
            for parameter, index in zip(group["params"], stored["params"], strict=True):
                for key in _MOMENTS if state_dict["state"].get(index) else ():
                    moment = _new_moment(parameter).copy_(state_dict["state"][index][key])
                    self.state[parameter][key] = moment


def _new_moment(parameter: Tensor) -> Tensor:
    return large_empty(parameter.shape, moment_dtype(parameter), parameter.device).zero_()
