"""Launches the distance transform, one axis at a time."""

import torch

from ngp.cuda.launch import launch
from ngp.native import structs
from ngp.native.structs import Filled


def occupancy_clearance(args: Filled) -> None:
    source = (~args.given["occupied"]).to(torch.uint8).mul_(args.reach)
    target = args.given["clearance"]
    for axis in range(3):
        launch(structs.Spread(stride=args.resolution**axis, source=source, target=target))
        source, target = target, source
