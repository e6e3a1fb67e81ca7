"""Adam that skips values whose gradient is zero or not finite."""

import torch
from torch import Tensor

from ngp.maths.random import GOLDEN, scramble
from ngp.native.grid_encoding import GridShape
from ngp.native.inputs import AdamRule
from ngp.reference.network.grid_encoding import table_gradient

_LARGEST_GRADIENT = 1e18  # its square is still a float32


def adam(rule: AdamRule, values: Tensor, means: Tensor, squares: Tensor, gradient: Tensor) -> None:
    """Update `values` and both moments in place."""
    moved = (gradient != 0) & (gradient.abs() < _LARGEST_GRADIENT)
    mean = means.to(gradient.dtype).lerp(gradient, 1 - rule.beta1)
    square = squares.to(gradient.dtype).lerp(gradient * gradient, 1 - rule.beta2)
    kept = (1 - rule.decay) * values.to(gradient.dtype)
    value = kept - rule.rate * mean / (square.sqrt() + rule.epsilon)

    indices = torch.arange(values.numel(), device=values.device)
    noise = (indices * GOLDEN + scramble(indices.new_tensor(rule.seed))) % 2**32
    high, low = (noise >> 16).view(values.shape), (noise & 0xFFFF).view(values.shape)
    for tensor, new, bits in ((values, value, high), (means, mean, low), (squares, square, low)):
        if tensor is not means or rule.beta1:
            tensor.copy_(torch.where(moved, _rounded(new, tensor.dtype, bits), tensor))


def adam_factored(
    rule: AdamRule,
    values: Tensor,
    means: Tensor,
    squares: Tensor,
    shape: GridShape,
    points: Tensor,
    d_features: Tensor,
) -> None:
    adam(rule, values, means, squares, table_gradient(shape, points, values, d_features))


def _rounded(values: Tensor, dtype: torch.dtype, noise: Tensor) -> Tensor:
    """Stochastic rounding to a 16-bit `dtype`, by 16 random bits for each value."""
    n_cut = {torch.float16: 13, torch.bfloat16: 16}.get(dtype)
    if n_cut is None:
        return values
    bits = values.view(torch.int32) + (noise >> (16 - n_cut)).int()
    return (bits >> n_cut << n_cut).view(torch.float32).to(dtype)
