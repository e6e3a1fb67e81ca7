"""Proposal sampling, after Mip-NeRF 360 (Barron et al. 2022).

A histogram along each of R rays is its `edges` [R, E] and the cumulative mass `cdfs` [R, E] there.
A ray with fewer edges repeats its last.
"""

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.ops.checks import as_input

_FLAT = 1e-10  # a bin with less mass is not divided by
_LEAST_MASS = 1e-7


@torch.no_grad()
def resample(
    edges: Tensor, cdfs: Tensor, n: Tensor | int, *, stratified: bool = False
) -> tuple[Tensor, Tensor]:
    """New edges [R, N + 1] around centres [R, N] that are equal steps of mass apart.

    `n` is N, or each ray's own number [R], of which N is the largest; the rest of a row then means
    nothing. With `stratified`, each ray's centres are shifted by a random part of a step.
    """
    edges = as_input("edges", edges, (None, None), edges)
    cdfs = as_input("cdfs", cdfs, edges.shape, edges)
    if isinstance(n, Tensor):
        most = max(1, int(n.max())) if len(n) else 1
        counts = n.long().clamp_min(1)[:, None]
    else:
        most, counts = n, torch.full((len(edges), 1), n, device=edges.device)
    if most < 1 or len(counts) != len(edges) or not edges.shape[1]:
        raise InputError(f"cannot draw {n} intervals from edges of shape {list(edges.shape)}")
    numbers = torch.arange(most + 1, device=edges.device)
    shift = torch.rand_like(cdfs[:, :1]) if stratified else 0.5
    masses = torch.lerp(cdfs[:, :1], cdfs[:, -1:], ((numbers[:-1] + shift) / counts).to(cdfs.dtype))
    left, right = bracket(cdfs, masses)
    below, in_bin = cdfs.gather(1, left), cdfs.gather(1, right) - cdfs.gather(1, left)
    part = torch.where(in_bin < _FLAT, 0.5, (masses - below) / in_bin)
    centres = torch.lerp(edges.gather(1, left), edges.gather(1, right), part)

    # Inner edges lie halfway between centres. An outer one mirrors its neighbour.
    def centre(number: Tensor) -> Tensor:
        return centres.gather(1, number.clamp_min(0).minimum(counts - 1))

    before, after = centre(numbers - 1), centre(numbers)
    low = torch.where(counts > 1, 1.5 * after - 0.5 * centre(numbers[1]), edges[:, :1])
    high = torch.where(counts > 1, 1.5 * before - 0.5 * centre(counts - 2), edges[:, -1:])
    new = torch.where(numbers == 0, low, torch.where(numbers < counts, (before + after) / 2, high))
    return new.clamp(edges[:, :1], edges[:, -1:]), centres


def proposal_loss(
    edges: Tensor, cdfs: Tensor, proposed_edges: Tensor, proposed_cdfs: Tensor
) -> Tensor:
    """How far each bin's mass [R, E - 1] exceeds what a proposal gives the bins that overlap it."""
    left, right = bracket(proposed_edges, edges)
    bound = proposed_cdfs.gather(1, right[:, 1:]) - proposed_cdfs.gather(1, left[:, :-1])
    mass = cdfs.diff(dim=1)
    return (mass - bound).clamp_min(0).square() / (mass + _LEAST_MASS)


def bracket(edges: Tensor, values: Tensor, last: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The edges [R, N] on either side of `values` [R, N], or the nearest up to `last` [R, 1]."""
    right = torch.searchsorted(edges.contiguous(), values.contiguous(), right=True)
    right = right.clamp_max(edges.shape[-1] - 1) if last is None else right.minimum(last)
    return (right - 1).clamp_min(0), right
