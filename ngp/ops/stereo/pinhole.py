"""Undistorted views, as the rows that the kernels of native/include/pinhole.h take."""

import torch
from torch import Tensor

from ngp.ops.core.self_test import Random


def pinhole_rows(world_from_camera: Tensor, intrinsics: Tensor) -> Tensor:
    """[V, 16] float32 from poses [V, 4, 4] and (fx, fy, cx, cy) [V, 4]."""
    turns = world_from_camera[:, :3, :3].mT
    poses = torch.cat([turns, -turns @ world_from_camera[:, :3, 3:]], dim=2)
    return torch.cat([poses.flatten(1), intrinsics], dim=1).detach().float()


def random_pinholes(n_views: int, normal: Random) -> Tensor:
    """For tests: views of about 12 x 10 pixels, which see the origin from 5 units away."""
    usual = torch.tensor([1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 5, 11, 12, 6, 5])
    return usual + 0.1 * normal(n_views, 16)
