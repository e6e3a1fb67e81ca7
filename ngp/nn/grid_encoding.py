"""The multiresolution grid encoding of Mueller et al. (2022), in our layout and tiny-cuda-nn's."""

import math
import warnings
from collections.abc import Callable
from itertools import islice, product
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ngp.errors import InputError, NgpWarning
from ngp.native.grid_encoding import INTERPOLATIONS, GridShape
from ngp.native.memory import large_empty
from ngp.ops.checks import as_rows, check_choice, check_integer, check_storage
from ngp.ops.network.factored_gradient import n_points
from ngp.ops.network.grid_encoding import grid_encoding

INITIAL_RANGE = 1e-4
_MAX_RESOLUTION = 2**24  # what a float32 coordinate can tell apart
_MAX_VALUES = 2**32
_MAX_ROUNDINGS = 256  # every choice for eight doubtful levels


class _GridEncoding(nn.Module):
    def __init__(
        self, shape: GridShape, dtype: torch.dtype, generator: torch.Generator | None
    ) -> None:
        super().__init__()
        self.shape, paired = shape, shape.layout == "paired"
        table = large_empty(
            (shape.n_entries, shape.n_features) if paired else (shape.n_values,), dtype
        )
        table.uniform_(-INITIAL_RANGE, INITIAL_RANGE, generator=generator)
        self.table = nn.Parameter(table.to(torch.get_default_device()))

    @property
    def n_outputs(self) -> int:
        return self.shape.n_outputs

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.shape._asdict().items())


class HashGrid(_GridEncoding):
    """Maps points [..., n_dims] to learned features [..., n_levels * n_features].

    Points are clamped to the box, and NaN counts as its lower side. Points and table get gradients.

    Args:
        n_dims: 2, 3 or 4.
        n_levels: The levels' resolutions grow geometrically, from `base_resolution` cells along
            the box to `finest_resolution`.
        n_features: 1, 2, 4 or 8 for each level.
        log2_table_size: A level with more vertices than this shares entries by hashing.
        box: [2, n_dims], the lower and upper corner; the unit cube by default. It is copied and
            detached, so it never carries a graph from one batch to the next.
        dtype: How the table is stored. Train a float16 table with `SparseAdam`.
        sparse_gradient: Leave the table's gradient in the factored form that `SparseAdam` applies
            without a pass over the whole table. It turns dense when anything else reads it.
        generator: The source of the initial values; torch's own by default.

    Attributes:
        table: The one parameter, [n_entries, n_features], level after level.

    Internal: `shape`.
    """

    box: Tensor | None

    def __init__(
        self,
        n_dims: int = 3,
        *,
        n_levels: int = 8,
        n_features: int = 4,
        log2_table_size: int = 18,
        base_resolution: int = 16,
        finest_resolution: int = 1024,
        box: Tensor | list[list[float]] | None = None,
        dtype: torch.dtype = torch.float32,
        sparse_gradient: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        check_choice("n_features", n_features, (1, 2, 4, 8))
        check_storage(dtype)
        n_levels = check_integer("n_levels", n_levels, 1, 128)
        base = check_integer("base_resolution", base_resolution, 1, _MAX_RESOLUTION)
        finest = check_integer("finest_resolution", finest_resolution, base, _MAX_RESOLUTION)
        growth = (finest / base) ** (1 / max(1, n_levels - 1))
        shape = GridShape.paired(
            check_integer("n_dims", n_dims, 2, 4),
            int(n_features),
            check_integer("log2_table_size", log2_table_size, 4, 28),
            [round(base * growth**level) for level in range(n_levels)],
        )
        super().__init__(shape, dtype, generator)
        self.sparse_gradient = sparse_gradient
        self.register_buffer("box", None if box is None else _checked_box(box, n_dims))

    @property
    def n_active_levels(self) -> int:
        """Levels past this many give zeros and cost nothing. Set it to train coarse to fine."""
        return self.shape.n_active_levels

    @n_active_levels.setter
    def n_active_levels(self, n: int) -> None:
        n = check_integer("n_active_levels", n, 1, len(self.shape.scales))
        self.shape = self.shape._replace(n_active_levels=n)

    @property
    def n_gradient_points(self) -> int | None:
        """How many points the table's factored gradient holds; None if it is absent or dense.

        After backward through a radiance field, these are the samples that were trained.
        """
        return n_points(self.table.grad)

    def forward(self, points: Tensor) -> Tensor:
        if self.box is None:
            rows = as_rows("points", points, self.shape.n_dims, self.table)
        else:
            # Float64 points are moved first, or a far-off box would cost them their digits.
            rows = as_rows("points", points, self.shape.n_dims, self.table, keep_double=True)
            low, high = self.box.to(rows.dtype)
            rows = as_rows("points", (rows - low) / (high - low), self.shape.n_dims, self.table)
        (features,) = grid_encoding(self.shape, rows, self.table, self.sparse_gradient)
        return features if points.ndim == 2 else features.view(*points.shape[:-1], self.n_outputs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # The box follows the module to a device, but a cast would round it.
        box = self.box
        super()._apply(fn, recurse)
        if box is not None and self.box is not None and self.box.dtype != box.dtype:
            self.box = box.to(self.box.device)
        return self


class Lattice(_GridEncoding):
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

    Attributes:
        table: The one flat parameter.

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
        shape = tiny_cuda_nn_shape(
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
        super().__init__(shape, torch.float32, generator)

    def forward(self, points: Tensor) -> Tensor:
        rows = as_rows("points", points, self.shape.n_dims, self.table)
        features, _ = grid_encoding(self.shape, rows, self.table.to(rows.dtype))
        return features.view(*points.shape[:-1], self.n_outputs)


def tiny_cuda_nn_shape(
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
) -> GridShape:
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
    size = min(base**n_dims if layout == "tiled" else size, 2**31)
    shape = GridShape(
        n_dims, int(n_features), layout, interpolation, size, scales, n_levels, legacy_strides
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


def roundings_of(shape: GridShape) -> list[GridShape]:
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


def _checked_box(box: Tensor | list[list[float]], n_dims: int) -> Tensor:
    if not isinstance(box, Tensor):
        box = torch.stack([torch.as_tensor(corner, dtype=torch.float64) for corner in box])
    box = box.detach().to(torch.float64, copy=True)
    if box.shape != (2, n_dims) or not (box.isfinite().all() and (box[0] < box[1]).all()):
        raise InputError(
            f"box must be a lower and a higher finite corner, [2, {n_dims}], got {box.tolist()}"
        )
    return box
