"""Footprints, composited front to back, and the loss of that on a photo."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.native.splats import LEAST_ALPHA, MOST_ALPHA, SplatLayers, SplatTarget
from ngp.reference.raster.project_splats import reaches

_TILE_SIDE = 32  # which only bounds the memory


def rasterize_splats(layers: SplatLayers) -> Tensor:
    """Premultiplied RGBA [H, W, 4]."""
    return _draw(layers, [])


def rasterize_splats_backward(layers: SplatLayers, d_picture: Tensor) -> Tensor:
    """[N, 11]: each footprint's gradient, its weight, and its error as in include/footprint.h."""
    footprints = layers.footprints.detach().requires_grad_()
    tiles: list[tuple[Tensor, Tensor, Tensor]] = []
    with torch.enable_grad():
        picture = _draw(layers._replace(footprints=footprints), tiles)
    leaves = [footprints, *(powers for _, powers, _ in tiles)]
    gradient, *d_powers = torch.autograd.grad(picture, leaves, d_picture)
    uses = gradient.new_zeros(len(gradient), 2)
    for (splats, _, weights), d in zip(tiles, d_powers, strict=True):
        uses.index_add_(0, splats, torch.stack([weights.detach(), d.abs()], dim=-1).sum((0, 1)))
    return torch.cat([gradient, uses], dim=1)


def compare_splats(layers: SplatLayers, target: SplatTarget) -> tuple[Tensor, Tensor]:
    """`rasterize_splats_backward` for Charbonnier's loss, and the sum of the squared errors."""
    picture = rasterize_splats(layers).detach().requires_grad_()
    color, alpha = (target.photo.to(picture) / 255).split([3, 1], dim=-1)
    weights = 1 if target.weights is None else target.weights[..., None] / 255
    with torch.enable_grad():
        drawn = target.gains * picture[..., :3] + (1 - picture[..., 3:]) * target.background
        errors = drawn - (alpha * color + (1 - alpha) * target.background)
        errors = torch.where((color == 1) & (alpha == 1), errors.clamp_max(0), errors)
        loss = target.scale * (weights * (errors.square() + target.knee**2).sqrt()).sum()
    sums = rasterize_splats_backward(layers, *torch.autograd.grad(loss, picture))
    return sums, (weights * errors.detach().square()).sum()


def _draw(layers: SplatLayers, tiles: list[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    """Adds each tile's splats [n] to `tiles`, with their log alphas and weights [h, w, n]."""
    order = layers.depths.argsort(stable=True)
    order = order[layers.depths[order] > 0]
    centers, reach = (
        layers.footprints.detach()[order, :2],
        reaches(layers.footprints.detach()[order]),
    )

    def draw_tile(ys: Tensor, xs: Tensor) -> Tensor:
        first, last = torch.stack([xs[[0, -1]], ys[[0, -1]]], dim=1)
        splats = order[((centers + reach >= first) & (centers - reach <= last)).all(1)]
        footprints = layers.footprints[splats]
        x, y, slope, variance_x, variance_y, log_opacity = footprints[:, :6].unbind(1)
        dx, dy = xs[:, None] - x, ys[:, None, None] - y
        powers = log_opacity - ((dx - slope * dy) ** 2 / variance_x + dy**2 / variance_y) / 2
        alphas = powers.exp().clamp_max(MOST_ALPHA) * (powers >= math.log(LEAST_ALPHA))
        light = pad(1 - alphas, (1, 0), value=1).cumprod(-1)[..., :-1]
        weights = alphas * light * (light >= layers.min_transmittance)
        tiles.append((splats, powers, weights))
        return (weights[..., None] * pad(footprints[:, 6:], (0, 1), value=1)).sum(2)

    rows, columns = (
        (torch.arange(n, dtype=reach.dtype, device=reach.device) + 0.5).split(_TILE_SIDE)
        for n in (layers.height, layers.width)
    )
    return torch.cat([torch.cat([draw_tile(ys, xs) for xs in columns], dim=1) for ys in rows])
