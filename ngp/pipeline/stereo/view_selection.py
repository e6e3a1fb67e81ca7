"""Which views to compare each view with, and how its pixels map into them."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.geometry import Cameras

# Degrees between two rays to a point: less tells little of its depth, and more changes its look.
_NARROW, _WIDE = 5, 18
_DEPTHS_IN_SPACINGS = (2.0, 4.0, 8.0, 16.0)


def likely_depths(cameras: Cameras) -> Tensor:
    """[V, 4], from the habit of taking overlapping photos: some steps' length away."""
    forward = cameras.world_from_camera[:, :3, 2]
    apart = torch.cdist(cameras.centers, cameras.centers) * (3 - 2 * forward @ forward.T)
    spacing = apart.fill_diagonal_(torch.inf).topk(2, largest=False).values[:, 1]
    usual = float(spacing.median())
    return spacing.clamp(usual / 2, 3 * usual)[:, None] * spacing.new_tensor(_DEPTHS_IN_SPACINGS)


def choose_sources(cameras: Cameras, depths: Tensor, n: int) -> Tensor:
    """For each view, up to `n` others [V, n] that see its points at `depths` [V, D] best."""
    places = torch.cartesian_prod(*[torch.tensor([0.2, 0.5, 0.8])] * 2) * cameras.sizes[0]
    directions = cameras.rays(places)[1]
    own = (directions[:, :, None] * depths[:, None, :, None]).flatten(1, 2)  # [V, P, 3]
    points = cameras.centers[:, None] + own
    pixels, ahead = cameras.project(points.flatten(0, 1))
    seen = ((pixels > 0) & (pixels < cameras.sizes[0])).all(dim=-1) & (ahead > 0)

    own, others = own.float(), (points - cameras.centers[:, None, None]).float()  # [V, V, P, 3]
    cosines = (normalize(own, dim=-1) * normalize(others, dim=-1)).sum(dim=-1)
    angles, scales = cosines.clamp(-1, 1).acos().rad2deg(), own.norm(dim=-1) / others.norm(dim=-1)
    worth = (angles / _NARROW).clamp_max(1) ** 1.5 / (1 + (angles / _WIDE).square())
    worth *= seen.view_as(worth) * scales.minimum(1 / scales).square()
    scores = worth.nan_to_num_().mean(dim=-1).T.contiguous().fill_diagonal_(-1)
    return scores.topk(min(n, len(cameras) - 1)).indices


def pixel_from_world(cameras: Cameras) -> Tensor:
    """[V, 3, 3] from directions to homogeneous pixels, whose centres are at whole numbers."""
    lenses = torch.eye(3, dtype=torch.float64).repeat(len(cameras), 1, 1)
    lenses[:, :2, :2] = cameras.intrinsics[:, :2].diag_embed()
    lenses[:, :2, 2] = cameras.intrinsics[:, 2:] - 0.5
    return lenses @ cameras.world_from_camera[:, :3, :3].mT


def warps_into(cameras: Cameras, sources: Tensor) -> Tensor:
    """[V, S, 3, 4] from a view's (x, y, 1, inverse depth) to its sources' homogeneous pixels."""
    project = pixel_from_world(cameras)
    baselines = cameras.centers[:, None] - cameras.centers[sources]
    unproject = project.inverse()[:, None].expand(-1, sources.shape[1], -1, -1)
    return (project[sources] @ torch.cat([unproject, baselines[..., None]], dim=-1)).float()


def disparities_per_inverse_depth(cameras: Cameras, sources: Tensor) -> Tensor:
    """[V, S], in pixels."""
    baselines = (cameras.centers[:, None] - cameras.centers[sources]).norm(dim=-1)
    return (baselines.clamp_min(1e-6) * cameras.intrinsics[:, :1]).float()
