"""Launches kernels/lattice.cu."""

from ngp.cuda.compiler import Program
from ngp.cuda.driver import run
from ngp.native.marshal import Filled


def forward(args: Filled) -> None:
    run(_program(args), args, args.n_points * args.lattice.n_levels)


def backward(args: Filled) -> None:
    if args.d_points:
        run(_program(args), args, args.n_points, "LatticeDPoints")
    if args.d_table:
        args.given["d_table"].zero_()
        run(_program(args), args, args.n_points * args.lattice.n_levels, "LatticeDTable")


def _program(args: Filled) -> Program:
    sizes = ("DIMS", args.lattice.n_dims), ("FEATURES", args.lattice.n_features)
    return Program("lattice", (*sizes, ("TANGENTS", int(bool(args.tangents)))))
