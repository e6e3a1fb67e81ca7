"""The first splats: where the field stops the pictures' rays, and a far shell for the sky."""

import math

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize, pad

from ngp.errors import InputError
from ngp.geometry import Bounds, Cameras
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.splatting.targets import Target, has_sky
from ngp.splats import Splats
from ngp.volume import Sampling

SKY_RADIUS = 80.0  # in the normalised frame, where a field ends at 64

_MOST_VIEWS = 100
# A ray stops at its median depth. Its mean depth would be in mid-air at every edge.
_TO_MEDIAN = Sampling(min_transmittance=0.45, min_alpha=0.01)
_HIT = 0.3  # the opacity from which a ray has met something
_FLAT_SHARE = 0.5  # of the rays, which ignore where a picture has detail
_N_NEIGHBOURS = 3
_SIZE, _MOST_SIZE = 0.55, 3.0  # of the distance to those, and of the usual size in pixels
_OPACITY = 0.6
_SHELL_SIZE, _SHELL_OPACITY = 0.8, 0.99  # of the distance between its splats
_MOST_SHELL_VIEWS, _SHELL_CELLS = 24, 16


@torch.no_grad()
def seed(scene: SceneBase, targets: list[Target], n: int, generator: torch.Generator) -> Splats:
    """Up to `n` round splats in the normalised frame. Neighbours are close in memory too."""
    from scipy.spatial import KDTree

    targets = targets[:: math.ceil(len(targets) / min(n, _MOST_VIEWS))]
    found = [_hits(scene, target, n // len(targets), generator) for target in targets]
    points, colors, pixel_sizes = (torch.cat(column) for column in zip(*found, strict=True))
    if not len(points):
        raise InputError(
            "The field has no surface to put splats on. Train it for longer, or take a larger box."
        )
    tree = KDTree(points.numpy(), balanced_tree=False)
    order = torch.from_numpy(tree.indices)
    distances, _ = tree.query(points[order], _N_NEIGHBOURS + 1, workers=torch.get_num_threads())
    sizes = _SIZE * torch.from_numpy(distances[:, 1:]).mean(dim=1).float() / pixel_sizes[order]
    # A stray point has no neighbours, and would hide everything.
    sizes = sizes.nan_to_num(posinf=1.0).clamp_min(0.3)
    sizes = sizes.clamp_max(_MOST_SIZE * sizes.median()) * pixel_sizes[order]
    return Splats.from_points(points[order], colors[order], sizes, opacity=_OPACITY)


@torch.no_grad()
def shell(scene: SceneBase, targets: list[Target], n: int) -> Splats:
    """`n` splats that close a sphere all round.

    In each direction they have the colours that the pictures which look that way have there, or
    that the scene's backdrop has in those.
    """
    heights = 1 - (2 * torch.arange(n) + 1) / n
    angles, radii = torch.arange(n) * math.pi * (3 - math.sqrt(5)), (1 - heights**2).sqrt()
    directions = torch.stack([radii * angles.cos(), radii * angles.sin(), heights], dim=1)
    targets = targets[:: math.ceil(len(targets) / _MOST_SHELL_VIEWS)]
    cameras = Cameras.concatenate([target.camera for target in targets])
    # No picture tells what is outside its frame, so there the nearest of its edges stands in.
    pixels, depths = cameras.project(cameras.centers[:, None] + directions)
    pixels = (
        torch.where(depths[..., None] > 0, pixels, 0).clamp_min(0).minimum(cameras.sizes[:, None])
    )
    seen = cameras.rays(pixels)[1].float()
    if scene.backdrop:
        views = scene.backdrop.views(cameras, Bounds([0.0] * 3, 1.0)).repeat_interleave(n, dim=0)
        found = scene.backdrop(views, seen.flatten(0, 1).to(views)).cpu().view(-1, n, 3)
    else:
        found = torch.stack([*map(_usual_colors, targets, pixels / cameras.sizes[:, None])])
    weights = (30 * (seen * directions).sum(dim=2)).softmax(dim=0)
    colors = (weights[..., None] * found).sum(dim=0)
    return Splats.from_points(
        SKY_RADIUS * directions, colors, shell_size(n), opacity=_SHELL_OPACITY
    )


def shell_size(n: int) -> float:
    """Of each of a shell's `n` splats, in the normalised frame."""
    return _SHELL_SIZE * SKY_RADIUS * math.sqrt(4 * math.pi / max(n, 1))


def _usual_colors(target: Target, places: Tensor) -> Tensor:
    """[P, 3] over white, around `places` [P, 2] that run from 0 to 1 across the picture."""
    rgba = adaptive_avg_pool2d(target.pixels.cpu().permute(2, 0, 1) / 255, _SHELL_CELLS)
    columns, rows = (places * _SHELL_CELLS).long().clamp_max(_SHELL_CELLS - 1).T
    return (1 + rgba[3] * (rgba[:3] - 1))[:, rows, columns].T


def _hits(
    scene: SceneBase, target: Target, n_rays: int, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Points [P, 3] that a picture shows, their colours, and how long a pixel is at each."""
    rgba, width = target.pixels.cpu(), target.pixels.shape[1]
    chosen = _spread(rgba, target.weights, n_rays, generator)
    places = torch.stack([chosen % width, chosen // width], dim=1)
    places = places + torch.rand(places.shape, generator=generator)
    origins, directions = (rays[0].float().contiguous() for rays in target.camera.rays(places))
    seen = scene.field(origins.to(scene.device), directions.to(scene.device), sampling=_TO_MEDIAN)
    is_hit = seen.opacity.cpu() > _HIT
    far = 0.9 * SKY_RADIUS * normalize(origins + SKY_RADIUS * directions, dim=1)
    points = torch.where(is_hit[:, None], origins + seen.depth.cpu()[:, None] * directions, far)
    colors = rgba.flatten(0, 1)[chosen, :3] / (255 * target.gains.cpu())
    pixel_sizes = (points - origins).norm(dim=1) / float(target.camera.intrinsics[0, :2].mean())
    is_kept = is_hit | has_sky(scene)
    return points[is_kept], colors[is_kept], pixel_sizes[is_kept]


def _spread(rgba: Tensor, weights: Tensor | None, n: int, generator: torch.Generator) -> Tensor:
    """The numbers of up to `n` of a picture's opaque pixels, more of them where it has detail."""
    grey = rgba[..., 1].float()
    across, down = grey.diff(dim=1).abs_(), grey.diff(dim=0).abs_()
    detail = pad(across, (0, 1)).add_(pad(down, (0, 0, 0, 1))).sqrt_()
    counts = rgba[..., 3] > 127 if weights is None else (rgba[..., 3] > 127) & (weights.cpu() > 0)
    usual = float((detail * counts).sum() / counts.sum().clamp_min(1)) + 1e-3
    running = (detail.lerp_(torch.tensor(usual), _FLAT_SHARE) * counts).flatten().double().cumsum(0)
    n = min(n, int(counts.sum()))
    marks = (torch.arange(n) + torch.rand(n, generator=generator).double()) * running[-1] / n
    return torch.searchsorted(running, marks).clamp_max_(len(running) - 1)
