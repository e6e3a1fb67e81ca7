"""The launcher of the traverse kernel."""

import math
from functools import partial

import torch
from torch import Tensor

from ngp.native import abi, structs
from ngp.native.inputs import Cascade
from ngp.native.memory import allocator
from ngp.ops.launchers.launch import launch


def traverse(
    cascade: Cascade, origins: Tensor, directions: Tensor, nears: Tensor, fars: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    empty = allocator(origins)
    offsets = empty(origins.shape[0] + 1, dtype=torch.int64).zero_()
    args = partial(
        abi.Traverse,
        **cascade._asdict(),
        **dict(zip(("n_boxes", "n_x", "n_y", "n_z"), cascade.occupied.shape, strict=True)),
        growth=math.log1p(cascade.cone),
        rays=structs.rays(origins, directions, None),
        nears=nears,
        fars=fars,
        offsets=offsets,
    )
    launch(args(n_samples=0))
    n = int(offsets.cumsum_(0)[-1])
    starts, ends = empty(n), empty(n)
    if n:
        launch(args(n_samples=n, starts=starts, ends=ends))
    return offsets, starts, ends
