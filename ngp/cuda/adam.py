"""Launches Adam on a factored gradient, which a GPU first sums."""

import torch

from ngp.cuda.hash_grid import scatter
from ngp.cuda.launch import launch
from ngp.native import structs
from ngp.native.grid_encoding import SUM
from ngp.native.structs import Filled


def adam_factored(args: Filled) -> None:
    grid = args.given["grid"]
    table, n = grid.given["table"], grid.n_entries * grid.n_features
    state = {key: args.given["moments"].given[key] for key in ("means", "squares")}
    state |= {"rule": args.given["rule"], "values": table.view(-1)}
    # An atomic adds halves in pairs, which a single feature does not fill.
    if table.dtype != torch.float16 or grid.n_features == 1:
        gradient = table.new_zeros(n, dtype=torch.float32)
        scatter(args, structs.TableSums(floats=gradient))
        launch(structs.AdamDense(gradient=gradient, **state))
        return
    # The entries of a level too coarse to be hashed get so many terms that a half sum would stall.
    n_floats = grid.n_features * sum(x.n_entries for x in grid.shape.levels if x.addressing == SUM)
    zeros = table.new_zeros(n_floats + (n - n_floats) // 2 + 1, dtype=torch.float32)
    halves = zeros[n_floats:-1].view(torch.float16)
    sums = structs.TableSums(floats=zeros[:n_floats], halves=halves, bound=zeros[-1])
    scatter(args, sums)
    launch(structs.AdamScaled(sums=sums, **state))
