"""A kernel and its twin, with arguments to compare them on."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Function = Callable[..., Any]
Arguments = tuple[Any, ...]

# Of the error's norm, against the result's. A wrong lane or a lost sum costs tens of percent.
FLOAT = 1e-4
HALF = 5e-3
HALF_GRADIENT = 5e-2  # Rounding switches a few ReLUs, and with each goes its whole gradient.


class Trial(NamedTuple):
    name: str
    kernel: Function
    twin: Function
    arguments: Arguments  # on the CPU
    tolerance: float


def forward_trial(launcher: Function, *arguments: Any, tolerance: float = FLOAT) -> Trial:
    """A twin has its launcher's name, in a file of the same stem."""
    name, stem = launcher.__name__, launcher.__module__.rpartition(".")[2]
    (file,) = Path(__file__).parents[1].glob(f"reference/*/{stem}.py")
    twin = getattr(import_module(f"ngp.reference.{file.parent.name}.{stem}"), name)
    return Trial(
        name, launcher, _in_double(twin) if tolerance == HALF else twin, arguments, tolerance
    )


def _in_double(twin: Function) -> Function:
    """A program may have let torch multiply float32 matrices in bfloat16."""
    return lambda *arguments: twin(
        *tree_map_only(Tensor, lambda x: x.double() if x.is_floating_point() else x, arguments)
    )


def backward_trial(
    forward: Trial, launcher: Function, by: tuple[int, ...], *upstream: Tensor
) -> Trial:
    """The trial of the gradients by some of the arguments of `forward`."""
    n = len(forward.arguments)

    def twin(*arguments: Any) -> tuple[Tensor, ...]:
        leaves = {k: arguments[k].float().requires_grad_() for k in by}
        results = forward.twin(*(leaves.get(k, arguments[k]) for k in range(n)))
        return torch.autograd.grad(results, list(leaves.values()), arguments[n:])

    tolerance = HALF_GRADIENT if forward.tolerance == HALF else forward.tolerance
    return Trial(launcher.__name__, launcher, twin, (*forward.arguments, *upstream), tolerance)
