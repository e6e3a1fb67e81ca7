"""Launches kernels/encode_backdrop.cu."""

from ngp.cuda.compiler import Program
from ngp.cuda.driver import run
from ngp.cuda.hash_grid import grid_sizes
from ngp.native.structs import Filled


def encode_backdrop(args: Filled) -> None:
    run(Program("encode_backdrop", (grid_sizes(args.grid),)), args, args.n_rays)
