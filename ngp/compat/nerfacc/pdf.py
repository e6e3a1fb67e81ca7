"""Histograms along rays. Packed ones are padded into rows for `ngp.volume`."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.nerfacc.data_specs import RayIntervals, RaySamples
from ngp.compat.nerfacc.pack import offsets_from, packed_info_of
from ngp.errors import InputError
from ngp.volume.resample import bracket, resample


class _Rows:
    """A row for each ray, whose last value is repeated up to the length of the longest."""

    def __init__(self, along: RayIntervals | RaySamples, n_rays: int | None = None) -> None:
        vals, self.packed = along.vals, along.vals.ndim == 1
        if self.packed:
            offsets = offsets_from(along.packed_info, along.ray_indices, n_rays)
            if offsets is None:
                raise InputError("flat vals need packed_info or ray_indices")
        else:
            offsets = vals.shape[-1] * torch.arange(vals[..., 0].numel() + 1, device=vals.device)
        self.starts, self.counts = offsets[:-1, None], offsets.diff()[:, None]
        self.last = (self.counts - 1).clamp_min(0)
        width = max(1, int(self.counts.max())) if len(self.counts) else 1
        self.columns = torch.arange(width, device=vals.device)

    def of(self, values: Tensor) -> Tensor:
        if not self.packed:
            return values.flatten(0, -2)
        return pad(values, (0, 1))[self.starts + self.columns.minimum(self.last)]


def searchsorted(
    sorted_sequence: RayIntervals | RaySamples, values: RayIntervals | RaySamples
) -> tuple[Tensor, Tensor]:
    """The indices on either side of each value: within its ray if dense, and flat if packed."""
    keys = _Rows(sorted_sequence)
    queries = _Rows(values, len(keys.counts))
    left, right = bracket(keys.of(sorted_sequence.vals), queries.of(values.vals), keys.last)
    if not queries.packed:
        return left.view(values.vals.shape), right.view(values.vals.shape)
    present = queries.columns < queries.counts
    return (keys.starts + left)[present], (keys.starts + right)[present]


def importance_sampling(
    intervals: RayIntervals,
    cdfs: Tensor,
    n_intervals_per_ray: Tensor | int,
    stratified: bool = False,
) -> tuple[RayIntervals, RaySamples]:
    """Intervals of equal mass and their centres: dense for one number, packed for a tensor [R]."""
    rows, n = _Rows(intervals), n_intervals_per_ray
    n = n.flatten() if isinstance(n, Tensor) else n
    edges, centres = resample(rows.of(intervals.vals), rows.of(cdfs), n, stratified=stratified)
    if not isinstance(n, Tensor):
        leading = edges.shape[:1] if rows.packed else cdfs.shape[:-1]
        return RayIntervals(edges.view(*leading, n + 1)), RaySamples(centres.view(*leading, n))
    n_edges = n + (n > 0)
    columns = torch.arange(edges.shape[1], device=edges.device)
    is_edge, is_left = columns < n_edges[:, None], columns < n[:, None]
    is_right = is_edge & (columns > 0)
    return (
        RayIntervals(edges[is_edge], *_packing(n_edges), is_left[is_edge], is_right[is_edge]),
        RaySamples(centres[is_left[:, :-1]], *_packing(n)),
    )


def _packing(counts: Tensor) -> tuple[Tensor, Tensor]:
    return packed_info_of(pad(counts.cumsum(0), (1, 0))), torch.repeat_interleave(counts.long())
