"""The multiresolution hash encoding of Mueller et al. (2022)."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from ngp.errors import InputError
from ngp.native.inputs import GridShape
from ngp.native.memory import large_empty
from ngp.ops.checks import as_rows, check_choice, check_integer, check_storage
from ngp.ops.network.factored_gradient import n_points
from ngp.ops.network.hash_grid import hash_grid

_INITIAL_RANGE = 1e-4
_MAX_RESOLUTION = 2**24  # what a float32 coordinate can tell apart


class HashGrid(nn.Module):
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
        super().__init__()
        check_choice("n_features", n_features, (1, 2, 4, 8))
        check_storage(dtype)
        n_levels = check_integer("n_levels", n_levels, 1, 128)
        base = check_integer("base_resolution", base_resolution, 1, _MAX_RESOLUTION)
        finest = check_integer("finest_resolution", finest_resolution, base, _MAX_RESOLUTION)
        growth = (finest / base) ** (1 / max(1, n_levels - 1))
        self.shape = GridShape(
            check_integer("n_dims", n_dims, 2, 4),
            int(n_features),
            check_integer("log2_table_size", log2_table_size, 4, 28),
            tuple(round(base * growth**level) for level in range(n_levels)),
            n_active_levels=n_levels,
        )
        self.sparse_gradient = sparse_gradient
        table = large_empty((self.shape.n_entries, self.shape.n_features), dtype)
        table.uniform_(-_INITIAL_RANGE, _INITIAL_RANGE, generator=generator)
        self.table = nn.Parameter(table.to(torch.get_default_device()))
        self.register_buffer("box", None if box is None else _checked_box(box, n_dims))

    @property
    def n_outputs(self) -> int:
        return self.shape.n_outputs

    @property
    def n_active_levels(self) -> int:
        """Levels past this many give zeros and cost nothing. Set it to train coarse to fine."""
        return self.shape.n_active_levels

    @n_active_levels.setter
    def n_active_levels(self, n: int) -> None:
        n = check_integer("n_active_levels", n, 1, len(self.shape.resolutions))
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
        features = hash_grid(self.shape, rows, self.table, self.sparse_gradient)
        return features if points.ndim == 2 else features.view(*points.shape[:-1], self.n_outputs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # The box follows the module to a device, but a cast would round it.
        box = self.box
        super()._apply(fn, recurse)
        if box is not None and self.box is not None and self.box.dtype != box.dtype:
            self.box = box.to(self.box.device)
        return self

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.shape._asdict().items())


def _checked_box(box: Tensor | list[list[float]], n_dims: int) -> Tensor:
    if not isinstance(box, Tensor):
        box = torch.stack([torch.as_tensor(corner, dtype=torch.float64) for corner in box])
    box = box.detach().to(torch.float64, copy=True)
    if box.shape != (2, n_dims) or not (box.isfinite().all() and (box[0] < box[1]).all()):
        raise InputError(
            f"box must be a lower and a higher finite corner, [2, {n_dims}], got {box.tolist()}"
        )
    return box
