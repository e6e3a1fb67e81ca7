"""The inputs of a backdrop's MLP."""

import torch
from torch import Tensor

from ngp.maths.lens import stereographic
from ngp.native.grid_encoding import GridShape
from ngp.reference.network.grid_encoding import grid_encoding


def encode_backdrop(
    grid: GridShape, table: Tensor, scale: float, views: Tensor, images: Tensor, directions: Tensor
) -> tuple[Tensor, Tensor]:
    places = stereographic(views[images, :9], directions, scale)
    return places, torch.cat([grid_encoding(grid, places, table), views[images, 9:]], dim=1)
