"""The training loop of fields that are fitted to known values."""

import math
import time
from collections.abc import Callable

from torch import Tensor, nn

from ngp.errors import InputError, TrainingError
from ngp.nn import SparseAdam
from ngp.ops.checks import check_integer

_RATE = 1e-2
_WARM_STEPS = 20
_DECAY_SHARE = 0.6  # of the budget, at its end, over which the rate falls to zero
_MAX_BAD_STEPS = 20


def fit(
    field: nn.Module, loss_of_batch: Callable[[], Tensor], seconds: float | None, steps: int | None
) -> list[float]:
    """Train until either budget is spent, and return each step's loss.

    A step whose loss is not finite is skipped, and a run of them is an error.
    """
    if (steps is None and seconds is None) or not (seconds is None or 0 < seconds < math.inf):
        raise InputError(f"fitting needs steps or a positive number of seconds, got {seconds}")
    n_steps = math.inf if steps is None else check_integer("steps", steps, 1, 2**62)
    start, optimizer, n_bad = time.perf_counter(), SparseAdam(field.parameters()), 0
    losses: list[float] = []

    def share_spent() -> float:
        return max(len(losses) / n_steps, (time.perf_counter() - start) / (seconds or math.inf))

    while (left := 1 - share_spent()) > 0:
        warmth = (len(losses) + 1) / _WARM_STEPS
        optimizer.param_groups[0]["lr"] = _RATE * min(1, warmth, left / _DECAY_SHARE)
        loss = loss_of_batch()
        losses.append(loss.item())
        n_bad = 0 if math.isfinite(losses[-1]) else n_bad + 1
        if n_bad == _MAX_BAD_STEPS:
            raise TrainingError(f"The loss has not been finite for {n_bad} steps. Check the data.")
        if not n_bad:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    optimizer.zero_grad()
    return losses
