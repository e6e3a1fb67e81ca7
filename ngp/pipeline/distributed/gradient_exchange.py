"""Summing a step's gradients over the ranks, so that all of them make the same update.

The table's gradient travels in whichever form is fewer bytes: as its factors, which grow with the
batch and the number of ranks, or as a dense sum, which grows with the table.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ngp.native.grid_encoding import GridShape
from ngp.nn import HashGrid
from ngp.ops.network.factored_gradient import FactoredGradient
from ngp.pipeline.distributed.collectives import Ranks


def sum_gradients(
    ranks: Ranks, grid: HashGrid, gradients: Sequence[Tensor], most_samples: int
) -> Sequence[Tensor]:
    """The sums of `gradients`, the table's and then the networks', with the same bits on all ranks.

    Args:
        most_samples: The largest number of samples in any rank's factors.
    """
    if ranks.size == 1:
        return gradients
    shape, table, (d_table, *d_networks) = grid.shape, grid.table, gradients
    # Adam keeps a half table's moments in bfloat16, so it needs its gradient no more exactly.
    wire = torch.bfloat16 if table.dtype == torch.float16 else torch.float32
    flat = torch.cat(d_networks)
    factors = d_table.factors() if isinstance(d_table, FactoredGradient) else None
    # A GPU sums factors by atomics, in an order of its own, and so the ranks would drift apart.
    if factors and table.is_cpu and _factors_are_smaller(shape, wire, most_samples, ranks.size):
        flat, points, d_features = _gather_factors(ranks, flat, *factors, most_samples, wire)
        d_table = FactoredGradient.of(shape, table, points, d_features)
    else:
        d_table = d_table.dense() if isinstance(d_table, FactoredGradient) else d_table
        active = d_table[: _n_active_entries(shape)]
        active.copy_(ranks.all_reduce(active.to(wire)))
        flat = ranks.all_reduce(flat)
    return d_table, *flat.split([len(gradient) for gradient in d_networks])


def _factors_are_smaller(shape: GridShape, wire: torch.dtype, n_samples: int, size: int) -> bool:
    """An all-gather brings in each other rank's part; an all-reduce, twice (size - 1) / size."""
    sample_bytes = 4 * shape.n_dims + wire.itemsize * shape.n_active_levels * shape.n_features
    table_bytes = wire.itemsize * _n_active_entries(shape) * shape.n_features
    return n_samples * sample_bytes < 2 * table_bytes / size


def _n_active_entries(shape: GridShape) -> int:
    last = shape.levels[shape.n_active_levels - 1]
    return last.start + last.n_entries


def _gather_factors(
    ranks: Ranks,
    flat: Tensor,
    shape: GridShape,
    points: Tensor,
    d_features: Tensor,
    capacity: int,
    wire: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """The sum of `flat`, and all ranks' points and feature gradients, from one message each.

    Messages are of one length. Samples that only fill one up have no gradient.
    """
    width = shape.n_active_levels * shape.n_features
    # In words of four bytes: the networks' gradient, the points, and the active features.
    lengths = [len(flat), capacity * shape.n_dims, -(-capacity * width * wire.itemsize // 4)]

    def parts(message: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        head, middle, tail = message.split(lengths)
        features = tail.view(wire)[: capacity * width].view(capacity, width)
        return head, middle.view(capacity, shape.n_dims), features

    message = flat.new_zeros(sum(lengths))
    for part, values in zip(parts(message), (flat, points, d_features[:, :width]), strict=True):
        part[: len(values)] = values
    flats, all_points, all_features = zip(*map(parts, ranks.all_gather(message)), strict=True)

    d_features = d_features.new_empty(ranks.size, capacity, shape.n_outputs)
    d_features[..., width:] = 0
    for rows, received in zip(d_features, all_features, strict=True):
        rows[:, :width] = received
    return sum(flats[1:], start=flats[0]), torch.cat(all_points), d_features.flatten(0, 1)
