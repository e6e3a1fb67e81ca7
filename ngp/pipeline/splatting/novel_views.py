"""Views between the photos. They keep splats from learning a few photos by heart."""

from dataclasses import replace

import torch
from torch import Tensor

from ngp.geometry import Cameras
from ngp.geometry.lie import SE3, SO3

_N_NEIGHBOURS = 3
_MOST_CAMERAS = 1000
_JITTER = 0.2  # of the distance between the two cameras
_ZOOM = 0.85  # Splats must reach a little past the outermost photos, as the field does.
_POINTS_A_GAP = 8


def novel_cameras(cameras: Cameras, n: int, generator: torch.Generator) -> Cameras:
    """`n` cameras, each somewhere near the way from one of `cameras` to a neighbour."""
    cameras, pairs = _neighbours(cameras)
    pairs = pairs[torch.randperm(max(n, len(pairs)), generator=generator)[:n] % len(pairs)]
    first, second = cameras.world_from_camera[pairs].unbind(1)
    shares = torch.rand(n, 1, generator=generator).double()
    start, end = SO3.quaternion(first[:, :3, :3]), SO3.quaternion(second[:, :3, :3])
    end = torch.where((start * end).sum(dim=1, keepdim=True) < 0, -end, end)
    gaps = second[:, :3, 3] - first[:, :3, 3]
    jitter = _JITTER * gaps.norm(dim=1, keepdim=True) * torch.randn(n, 3, generator=generator)
    eyes = first[:, :3, 3] + shares * gaps + jitter
    poses = torch.cat([SO3.from_quaternion(start.lerp(end, shares)), eyes[..., None]], dim=2)
    cameras = cameras[pairs[:, 0]]
    intrinsics = cameras.intrinsics * cameras.intrinsics.new_tensor([_ZOOM, _ZOOM, 1, 1])
    return replace(cameras, world_from_camera=SE3.matrix(poses), intrinsics=intrinsics)


def path_points(cameras: Cameras) -> Tensor:
    """[P, 3], on the ways from each camera to its neighbours."""
    cameras, pairs = _neighbours(cameras)
    shares = torch.linspace(0, 1, _POINTS_A_GAP + 1, dtype=torch.float64)[:, None, None]
    first, second = cameras.centers[pairs].unbind(1)
    return first.lerp(second, shares).flatten(0, 1)


def _neighbours(cameras: Cameras) -> tuple[Cameras, Tensor]:
    """Some of them, and the numbers [P, 2] of those that are near each other and look alike."""
    cameras = cameras[:: len(cameras) // _MOST_CAMERAS + 1]
    eyes = cameras.centers - cameras.centers.mean(dim=0)
    eyes = eyes / eyes.norm(dim=1).median().clamp_min(1e-12)
    features = torch.cat([eyes, cameras.world_from_camera[:, :3, 2]], dim=1)
    apart = torch.cdist(features, features).fill_diagonal_(torch.inf)
    others = apart.topk(min(_N_NEIGHBOURS, len(cameras)), largest=False).indices
    own = torch.arange(len(cameras))[:, None].expand_as(others)
    return cameras, torch.stack([own, others], dim=2).flatten(0, 1)
