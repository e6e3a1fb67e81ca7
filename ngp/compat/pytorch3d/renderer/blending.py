"""pytorch3d.renderer.blending. The functions take dense colours [N, H, W, K, C], and add alpha."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.pytorch3d.renderer.fragments import Fragments, packed, pixels_per_unit
from ngp.geometry.arrays import as_float64
from ngp.mesh import Fragments as Packed
from ngp.mesh.renderer.blending import Shares, hard_shares, over_background, soft_alpha, soft_shares

__all__ = ["BlendParams", "hard_rgb_blend", "sigmoid_alpha_blend", "softmax_rgb_blend"]


class BlendParams(NamedTuple):
    """Any object with these members will do. If it has a `background_image`, that is used."""

    sigma: float = 1e-4
    gamma: float = 1e-4
    background_color: Tensor | Sequence[float] = (1.0, 1.0, 1.0)


def hard_rgb_blend(colors: Tensor, fragments: Fragments, blend_params: BlendParams) -> Tensor:
    hits = packed(fragments)
    return blend(colors, hits, hard_shares(hits), blend_params)


def softmax_rgb_blend(
    colors: Tensor,
    fragments: Fragments,
    blend_params: BlendParams,
    znear: Any = 1.0,
    zfar: Any = 100,
) -> Tensor:
    hits = packed(fragments, "zbuf", "dists")
    return blend(colors, hits, softmax_shares(hits, blend_params, znear, zfar), blend_params)


def sigmoid_alpha_blend(colors: Tensor, fragments: Fragments, blend_params: BlendParams) -> Tensor:
    return torch.cat([colors[..., 0, :], coverage(fragments, blend_params)], dim=-1)


def coverage(fragments: Fragments, params: BlendParams) -> Tensor:
    """Alpha [N, H, W, 1]."""
    hits = packed(fragments, "dists")
    return soft_alpha(hits, params.sigma * pixels_per_unit(hits.shape) ** 2)


def softmax_shares(hits: Packed, params: BlendParams, znear: Any, zfar: Any) -> Shares:
    near, far = (as_float64("znear and zfar", x).to(hits.depths.device) for x in (znear, zfar))
    scales = params.sigma * pixels_per_unit(hits.shape) ** 2, params.gamma * (far - near), far
    if type(hits) is Packed or not ((hits.depths.diff() < 0) & (hits.pixels.diff() == 0)).any():
        return soft_shares(hits, *scales)
    # The kernel takes a pixel's fragments from near to far, which a program's own may not be.
    order = hits.depths.argsort()
    order = order[hits.pixels[order].argsort(stable=True)]
    in_order = replace(hits, depths=hits.depths[order], distances=hits.distances[order])
    weights, alpha = soft_shares(in_order, *scales)
    assert weights is not None
    return Shares(weights[order.argsort()], alpha)


def background_of(params: Any, n_channels: int = 3) -> Any:
    picture = getattr(params, "background_image", None)
    return params.background_color if picture is None else picture[..., :n_channels]


def blend(colors: Tensor, hits: Packed, shares: Shares, params: BlendParams) -> Tensor:
    rows = pad(colors.flatten(0, 2)[hits.pixels, hits.layers()], (0, 1), value=1)
    rows = rows if shares.weights is None else rows * shares.weights[:, None]
    layer = rows.new_zeros(len(hits.offsets) - 1, rows.shape[1]).index_add(0, hits.pixels, rows)
    layer, background = layer.unflatten(0, hits.shape), background_of(params, colors.shape[-1])
    if colors.shape[-1] == 3 and layer.dtype == torch.float32:
        return over_background(layer, shares.alpha, background)
    color, share = layer[..., :-1], layer[..., -1:]
    color = color + (1 - share) * as_float64("background_color", background).to(layer)
    return torch.cat([color, share if shares.alpha is None else shares.alpha], dim=-1)
