"""Makes a second backward pass meet one of our errors first, and not one of torch's."""

from typing import Any

import torch
from torch import Tensor

from ngp.ops import stale_graph


class Guard(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, title: str) -> Tensor:
        ctx.origin = stale_graph.Origin.of_caller(title)
        ctx.save_for_backward(result.new_empty(0))
        return result.detach()  # Unlike a view, it may be edited in place.

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor, None]:
        stale_graph.saved_tensors(ctx)
        return d_result, None


def guarded(result: Tensor, title: str) -> Tensor:
    """The `result` of the operation `title`, whose last steps are torch's."""
    return Guard.apply(result, title) if result.requires_grad else result
