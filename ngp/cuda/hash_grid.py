"""Launches kernels/hash_grid.cu and kernels/table_gradient.cu."""

from ngp.cuda.compiler import Program
from ngp.cuda.driver import run
from ngp.native import structs
from ngp.native.structs import Filled

TYPE_NAMES = ("float", "Half")  # by `Storage`
_RUN = 8  # points that one thread of the table's gradient takes


def grid_sizes(grid: Filled) -> tuple[str, str]:
    return "GRID", f"{grid.n_dims}, {grid.n_features}, {grid.n_levels}, {TYPE_NAMES[grid.storage]}"


def hash_grid_forward(args: Filled) -> None:
    n_quads = -(-args.grid.n_levels * args.grid.n_features // 4)
    run(Program("hash_grid", (grid_sizes(args.grid),)), args, args.n_points * n_quads)


def hash_grid_d_table(args: Filled) -> None:
    scatter(args, structs.TableSums(floats=args.given["d_table"].zero_().view(-1)))


def scatter(factors: Filled, sums: Filled) -> None:
    """Add the table's gradient, from a struct's `points` and `d_features`, to `sums`."""
    given = {key: x for key, x in factors.given.items() if key in ("grid", "n_points", "points")}
    width = factors.grid.n_levels * factors.grid.n_features
    given["d_features"] = factors.given["d_features"][:, :width].contiguous()
    args = structs.Scatter(sums=sums, **given)
    program = Program("table_gradient", (grid_sizes(args.grid), ("RUN", _RUN)))
    if sums.n_halves:
        run(program, args, args.n_points, "ScatterBound")
    run(program, args, -(-args.n_points // _RUN) * args.grid.n_levels)
