"""The linear recurrence along packed rays, in rounds that each double their reach."""

import torch
from torch import Tensor


def scan(
    reverse: bool, initial: float, offsets: Tensor, factors: Tensor | None, terms: Tensor | None
) -> Tensor:
    """The state [S] that reaches each sample, which then makes it `factors` * state + `terms`."""
    like = terms if factors is None else factors
    assert like is not None
    factors = torch.ones_like(like) if factors is None else factors
    terms = torch.zeros_like(like) if terms is None else terms
    samples = torch.arange(len(like), device=like.device)
    rays = torch.searchsorted(offsets, samples, right=True) - 1
    n_before = offsets[rays + 1] - 1 - samples if reverse else samples - offsets[rays]

    def earlier(values: Tensor, gap: int, default: float) -> Tensor:
        return torch.where(n_before >= gap, values.roll(-gap if reverse else gap), default)

    factors, states = earlier(factors, 1, 0.0), earlier(terms, 1, initial)
    longest = int(n_before.max()) if len(like) else 0
    for level in range(max(1, longest.bit_length())):
        states = states + factors * earlier(states, 2**level, 0.0)
        factors = factors * earlier(factors, 2**level, 0.0)
    return states
