"""The sizes of a grid encoding, and the layout of its table that follows from them."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.structs import Filled, Live

INTERPOLATIONS = ("nearest", "linear", "smoothstep")
SUM, XOR, PAIRED = range(3)  # `Addressing` in include/grid_encoding.h

_PRIMES = (1, 2654435761, 805459861, 3674653429)
_MAX_ENTRIES = 2**31 - 1


class Level(NamedTuple):
    start: int
    n_entries: int
    addressing: int
    modulus: int
    strides: tuple[int, ...]  # always four


class GridShape(NamedTuple):
    """A multiresolution grid.

    Attributes:
        layout: tiny-cuda-nn's "hash", "dense" or "tiled", or the "paired" of include/hash_grid.h.
        max_entries: Of a level that is not dense.
        scales: Each level's cells in a unit of length, as float32 numbers.
        n_active_levels: The finer ones give zeros and learn nothing. Only "paired" has such.
        legacy_strides: Whether strides overflow as in tiny-cuda-nn before June 2025.
    """

    n_dims: int
    n_features: int
    layout: str
    interpolation: str
    max_entries: int
    scales: tuple[float, ...]
    n_active_levels: int
    legacy_strides: bool = False

    @classmethod
    def paired(
        cls, n_dims: int, n_features: int, log2_table_size: int, resolutions: Iterable[int]
    ) -> "GridShape":
        scales = tuple(map(float, resolutions))
        return cls(n_dims, n_features, "paired", "linear", 2**log2_table_size, scales, len(scales))

    @property
    def resolutions(self) -> tuple[int, ...]:
        return tuple(map(math.ceil, self.scales))

    @property
    def log2_table_size(self) -> int:
        return self.max_entries.bit_length() - 1

    @property
    def levels(self) -> tuple[Level, ...]:
        return _lay_out(self)

    @property
    def n_entries(self) -> int:
        last = self.levels[-1]
        return last.start + last.n_entries

    @property
    def n_values(self) -> int:
        return self.n_entries * self.n_features

    @property
    def n_outputs(self) -> int:
        return len(self.scales) * self.n_features

    def table(self, values: Tensor) -> Tensor:
        """The view [n_entries, n_features] of the tail of `values`."""
        return values.view(-1)[-self.n_values :].view(-1, self.n_features)

    def struct(self, values: Tensor) -> Filled:
        """For the general kernels, in which an inactive level stands still."""
        table = values if values.ndim == 2 else self.table(values)
        return structs.GridEncoding(table=table, **_kept(_general_members, self, table.device))

    def paired_struct(self, table: Tensor, **live: Live) -> Filled:
        """For the faster kernels of the "paired" layout."""
        filled = structs.Grid(table=table, **_kept(_paired_members, self, table.device) | live)
        filled.shape = self  # The host would have to wait to read a GPU's `levels`.
        return filled


@cache
def _lay_out(shape: GridShape) -> tuple[Level, ...]:
    levels, start = [], 0
    for resolution in shape.resolutions:
        level = _paired_level if shape.layout == "paired" else _unpaired_level
        levels.append(level(shape, start, resolution + 1))
        start += levels[-1].n_entries
    return tuple(levels)


def _paired_level(shape: GridShape, start: int, side: int) -> Level:
    # The last hashed entry needs a neighbour to make a pair, and levels are whole vectors.
    n_entries = -(-min(side**shape.n_dims, shape.max_entries + 1) // 16) * 16
    if side**shape.n_dims > shape.max_entries:
        return Level(start, n_entries, PAIRED, shape.max_entries, _PRIMES)
    return Level(start, n_entries, SUM, n_entries, tuple(side**axis % 2**32 for axis in range(4)))


def _unpaired_level(shape: GridShape, start: int, side: int) -> Level:
    n_entries = -(-min(side**shape.n_dims, _MAX_ENTRIES) // 8) * 8
    if shape.layout != "dense":
        n_entries = min(n_entries, shape.max_entries)
    strides, reach = [0] * 4, 1  # the number of vertices that the strides are taken to span
    if shape.legacy_strides:
        for axis in range(shape.n_dims):
            if reach <= n_entries:
                strides[axis], reach = reach, reach * side % 2**32
    elif (reach := side**shape.n_dims) < 2**32:  # Past that, every vertex reads the first entry.
        strides[: shape.n_dims] = [side**axis for axis in range(shape.n_dims)]
    if shape.layout == "hash" and reach > n_entries:
        return Level(start, n_entries, XOR, n_entries, _PRIMES)
    return Level(start, n_entries, SUM, n_entries, tuple(strides))


def _kept(members: Any, shape: GridShape, device: torch.device) -> dict[str, Any]:
    """A struct's tables are copied to a device once. Those of a dry run hold nothing."""
    return (members.__wrapped__ if structs.dry_run.get() else members)(shape, device)


@cache
def _general_members(shape: GridShape, device: torch.device) -> dict[str, Any]:
    levels = [(*level[:-1], *level.strides) for level in shape.levels]
    scales = [x * (k < shape.n_active_levels) for k, x in enumerate(shape.scales)]
    return _sizes(shape) | {
        "interpolation": shape.interpolation,
        "clamped": shape.layout == "paired",
        "levels": torch.tensor(levels, device=device),
        "scales": torch.tensor(scales, dtype=torch.float32, device=device),
    }


@cache
def _paired_members(shape: GridShape, device: torch.device) -> dict[str, Any]:
    levels = [
        (resolution, (level.modulus - 1) * (level.addressing == PAIRED), *level[:2])
        for resolution, level in zip(shape.resolutions, shape.levels, strict=True)
    ]
    return _sizes(shape) | {
        "n_active_levels": shape.n_active_levels,
        "levels": torch.tensor(levels, device=device),
    }


def _sizes(shape: GridShape) -> dict[str, Any]:
    sizes = {"n_dims": shape.n_dims, "n_features": shape.n_features, "n_entries": shape.n_entries}
    return sizes | {"n_levels": len(shape.scales)}
