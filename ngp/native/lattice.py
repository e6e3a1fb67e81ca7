"""The sizes of a lattice, and the layout of its table that follows from them."""

import math
from functools import cache
from typing import NamedTuple

from ngp.native.inputs import GridShape

INTERPOLATIONS = ("nearest", "linear", "smoothstep")
SUM, XOR, PAIRED = range(3)  # `Addressing` in include/abi.h

_PRIMES = (1, 2654435761, 805459861, 3674653429)
_MAX_ENTRIES = 2**31 - 1


class LatticeLevel(NamedTuple):
    start: int
    n_entries: int
    addressing: int
    modulus: int
    strides: tuple[int, ...]  # always four


class LatticeShape(NamedTuple):
    """A multiresolution grid.

    Attributes:
        layout: tiny-cuda-nn's "hash", "dense" or "tiled", or "paired" for that of a `GridShape`.
        max_entries: Of a level that is not dense.
        scales: Each level's cells in a unit of length, as float32 numbers.
        n_active_levels: The finer ones stand still: their derivatives by the points are zero.
        legacy_strides: Whether strides overflow as in tiny-cuda-nn before June 2025.
    """

    n_dims: int
    n_features: int
    layout: str
    interpolation: str
    max_entries: int
    scales: tuple[float, ...]
    n_active_levels: int
    legacy_strides: bool

    @classmethod
    def of_grid(cls, grid: GridShape) -> "LatticeShape":
        scales, size = tuple(map(float, grid.resolutions)), 2**grid.log2_table_size
        return cls(*grid[:2], "paired", "linear", size, scales, grid.n_active_levels, False)

    @property
    def levels(self) -> tuple[LatticeLevel, ...]:
        return _lay_out(self)

    @property
    def active_scales(self) -> tuple[float, ...]:
        return self.scales[: self.n_active_levels] + (0.0,) * len(
            self.scales[self.n_active_levels :]
        )

    @property
    def n_entries(self) -> int:
        return self.levels[-1].start + self.levels[-1].n_entries

    @property
    def n_values(self) -> int:
        return self.n_entries * self.n_features

    @property
    def n_outputs(self) -> int:
        return len(self.scales) * self.n_features


@cache
def _lay_out(shape: LatticeShape) -> tuple[LatticeLevel, ...]:
    if shape.layout == "paired":
        return _paired_levels(shape)
    levels, start = [], 0
    for scale in shape.scales:
        side = math.ceil(scale) + 1
        n_entries = -(-min(side**shape.n_dims, _MAX_ENTRIES) // 8) * 8
        if shape.layout != "dense":
            n_entries = min(n_entries, shape.max_entries)
        strides, reach = _strides(shape, side, n_entries)
        rule = (XOR, _PRIMES) if shape.layout == "hash" and reach > n_entries else (SUM, strides)
        levels.append(LatticeLevel(start, n_entries, rule[0], n_entries, rule[1]))
        start += n_entries
    return tuple(levels)


def _strides(shape: LatticeShape, side: int, n_entries: int) -> tuple[tuple[int, ...], int]:
    """Those of a level without a hash, and the number of vertices that they are taken to span."""
    strides, reach = [0] * 4, 1
    if shape.legacy_strides:
        for axis in range(shape.n_dims):
            if reach <= n_entries:
                strides[axis], reach = reach, reach * side % 2**32
    elif (reach := side**shape.n_dims) < 2**32:  # Past that, every vertex reads the first entry.
        strides[: shape.n_dims] = [side**axis for axis in range(shape.n_dims)]
    return tuple(strides), reach


def _paired_levels(shape: LatticeShape) -> tuple[LatticeLevel, ...]:
    resolutions, log2_size = tuple(map(int, shape.scales)), shape.max_entries.bit_length() - 1
    levels = []
    for cells, mask, start, n in GridShape(*shape[:2], log2_size, resolutions, 0).levels:
        strides = tuple((cells + 1) ** axis % 2**32 for axis in range(4))
        rule = (PAIRED, mask + 1, _PRIMES) if mask else (SUM, n, strides)
        levels.append(LatticeLevel(start, n, *rule))
    return tuple(levels)
