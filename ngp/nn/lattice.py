"""Multiresolution grids in the layouts of tiny-cuda-nn."""

import math
import warnings
from itertools import islice, product

import numpy as np
import torch
from torch import Tensor, nn

from ngp.errors import InputError, NgpWarning
from ngp.native.lattice import INTERPOLATIONS, LatticeShape
from ngp.native.memory import large_empty
from ngp.ops.checks import as_rows, check_choice, check_integer
from ngp.ops.network.lattice import lattice

INITIAL_RANGE = 1e-4
_MAX_VALUES = 2**32
_MAX_ROUNDINGS = 256  # every choice for eight doubtful levels


class Lattice(nn.Module):
    """Maps points [..., n_dims] to learned features [..., n_levels * n_features].

    Its flat `table` is that of a tiny-cuda-nn grid. Unlike `HashGrid` it does not clamp: outside
    the unit cube the cells go on, and wrap round in the table. A coordinate that is NaN or
    infinite counts as 0. Points and table get gradients.

    Args:
        n_dims: 2, 3 or 4.
        n_features: 1, 2, 4 or 8 for each level.
        growth: Level l has about `base_resolution` * `growth`^l vertices along the unit cube.
        layout: A large level shares 2^`log2_table_size` entries by "hash", has the entries of the
            first level "tiled", or is "dense".
        interpolation: "nearest", "linear" or "smoothstep".
        legacy_strides: Index levels as tiny-cuda-nn did before June 2025.
        generator: The source of the initial values; torch's own by default.

    Internal: `shape`.
    """

    def __init__(
        self,
        n_dims: int = 3,
        *,
        n_levels: int = 16,
        n_features: int = 2,
        log2_table_size: int = 19,
        base_resolution: int = 16,
        growth: float = 2.0,
        layout: str = "hash",
        interpolation: str = "linear",
        legacy_strides: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.shape = lattice_shape(
            n_dims,
            n_levels=n_levels,
            n_features=n_features,
            log2_table_size=log2_table_size,
            base_resolution=base_resolution,
            growth=growth,
            layout=layout,
            interpolation=interpolation,
            legacy_strides=legacy_strides,
        )
        table = large_empty((self.shape.n_values,), torch.float32)
        table.uniform_(-INITIAL_RANGE, INITIAL_RANGE, generator=generator)
        self.table = nn.Parameter(table.to(torch.get_default_device()))

    @property
    def n_outputs(self) -> int:
        return self.shape.n_outputs

    def forward(self, points: Tensor) -> Tensor:
        rows = as_rows("points", points, self.shape.n_dims, self.table)
        features, _ = lattice(self.shape, rows, self.table.to(rows.dtype))
        return features.view(*points.shape[:-1], self.n_outputs)

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.shape._asdict().items())


def lattice_shape(
    n_dims: int,
    *,
    n_levels: int,
    n_features: int,
    log2_table_size: int,
    base_resolution: int,
    growth: float,
    layout: str,
    interpolation: str,
    legacy_strides: bool,
) -> LatticeShape:
    """The sizes of a `Lattice` with these arguments."""
    n_dims = check_integer("the number of dimensions", n_dims, 2, 4)
    n_levels = check_integer("n_levels", n_levels, 1, 128)
    base = check_integer("base_resolution", base_resolution, 1, 2**24)
    size = 2 ** check_integer("the table's log2 size", log2_table_size, 0, 30)
    check_choice("the number of features of a level", n_features, (1, 2, 4, 8))
    check_choice("layout", layout, ("hash", "dense", "tiled"))
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    if not 0 < growth < math.inf or math.log2(growth) * (n_levels - 1) + math.log2(base) > 127:
        raise InputError(f"the levels' growth must be positive and keep them finite, got {growth}")
    # Every operation is rounded to float32, or some levels get another size than tiny-cuda-nn's.
    octaves = np.float32(math.log2(np.float32(growth))) * np.arange(n_levels, dtype=np.float32)
    scales = tuple(float(np.float32(2.0 ** float(x)) * np.float32(base) - 1) for x in octaves)
    size = base**n_dims if layout == "tiled" else size
    shape = LatticeShape(
        n_dims,
        int(n_features),
        layout,
        interpolation,
        min(size, 2**31),
        scales,
        n_levels,
        legacy_strides,
    )
    if shape.n_values >= _MAX_VALUES:
        raise InputError(
            f"the grid would have {shape.n_values:,} values. Use coarser levels, or a hash."
        )
    if blind := [k for k, level in enumerate(shape.levels) if not any(level.strides)]:
        warnings.warn(
            f"The levels {blind} have over 2^32 vertices and no hash. As in tiny-cuda-nn, each "
            "gives one value for all points.",
            NgpWarning,
            stacklevel=2,
        )
    elif too_fine := [k for k, scale in enumerate(scales) if scale > 2**24]:
        message = f"The levels {too_fine} are finer than 2^24, which float32 points cannot resolve."
        warnings.warn(message, NgpWarning, stacklevel=2)
    return shape


def roundings_of(shape: LatticeShape) -> list[LatticeShape]:
    """The shapes that other machines may give the same settings, this one's first.

    A scale that should be whole comes out a little above or below, by the machine's exp2(), and
    above it the level has another vertex along each axis.
    """
    choices = []
    for scale, level in zip(shape.scales, shape.levels, strict=True):
        whole = round(scale)
        other = float(np.float32(whole if scale > whole else whole * (1 + 2**-23)))
        matters = shape.layout == "dense" or (whole + 1) ** shape.n_dims < shape.max_entries
        in_doubt = matters and level.start > 0 and abs(scale - whole) < 2e-6 * whole
        choices.append((scale, other) if in_doubt else (scale,))
    return [shape._replace(scales=scales) for scales in islice(product(*choices), _MAX_ROUNDINGS)]
