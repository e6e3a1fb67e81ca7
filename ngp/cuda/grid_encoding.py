"""Launches kernels/grid_encoding.cu."""

from ngp.cuda.compiler import Program
from ngp.cuda.driver import run
from ngp.cuda.hash_grid import TYPE_NAMES
from ngp.native.structs import Filled


def grid_encoding_forward(args: Filled) -> None:
    run(_program(args), args, args.n_points * args.grid.n_levels)


def grid_encoding_backward(args: Filled) -> None:
    if args.d_points:
        run(_program(args), args, args.n_points, "GridEncodingDPoints")
    if args.d_table:
        args.given["d_table"].zero_()
        run(_program(args), args, args.n_points * args.grid.n_levels, "GridEncodingDTable")


def _program(args: Filled) -> Program:
    sizes = ("DIMS", args.grid.n_dims), ("FEATURES", args.grid.n_features)
    value = "VALUE", TYPE_NAMES[args.grid.storage]
    return Program("grid_encoding", (*sizes, value, ("TANGENTS", int(bool(args.tangents)))))
