"""pytorch3d.renderer.blending. The functions take dense colours [N, H, W, K, 3], and give RGBA."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.pytorch3d.renderer.fragments import Fragments, packed, pixels_per_unit
from ngp.geometry.arrays import as_float64
from ngp.mesh import Fragments as Packed
from ngp.mesh.blending import Shares, hard_shares, over_background, soft_alpha, soft_shares

__all__ = ["BlendParams", "hard_rgb_blend", "sigmoid_alpha_blend", "softmax_rgb_blend"]


class BlendParams(NamedTuple):
    """Any object with these members will do. If it has a `background_image`, that is used."""

    sigma: float = 1e-4
    gamma: float = 1e-4
    background_color: Tensor | Sequence[float] = (1.0, 1.0, 1.0)


def hard_rgb_blend(colors: Tensor, fragments: Fragments, blend_params: BlendParams) -> Tensor:
    hits = packed(fragments)
    return _blend(colors, hits, hard_shares(hits), blend_params)


def softmax_rgb_blend(
    colors: Tensor,
    fragments: Fragments,
    blend_params: BlendParams,
    znear: Any = 1.0,
    zfar: Any = 100,
) -> Tensor:
    hits = packed(fragments)
    return _blend(colors, hits, softmax_shares(hits, blend_params, znear, zfar), blend_params)


def sigmoid_alpha_blend(colors: Tensor, fragments: Fragments, blend_params: BlendParams) -> Tensor:
    return torch.cat([colors[..., 0, :], coverage(packed(fragments), blend_params)], dim=-1)


def coverage(hits: Packed, params: BlendParams) -> Tensor:
    """Alpha [N, H, W, 1]."""
    return soft_alpha(hits, params.sigma * pixels_per_unit(hits.shape) ** 2)


def softmax_shares(hits: Packed, params: BlendParams, znear: Any, zfar: Any) -> Shares:
    near, far = (as_float64("znear and zfar", x).to(hits.depths.device) for x in (znear, zfar))
    return soft_shares(
        hits, params.sigma * pixels_per_unit(hits.shape) ** 2, params.gamma * (far - near), far
    )


def background_of(params: Any) -> Any:
    picture = getattr(params, "background_image", None)
    return params.background_color if picture is None else picture[..., :3]


def _blend(colors: Tensor, hits: Packed, shares: Shares, params: BlendParams) -> Tensor:
    rgba = pad(colors.flatten(0, 2)[hits.pixels, hits.layers()], (0, 1), value=1)
    rgba = rgba if shares.weights is None else rgba * shares.weights[:, None]
    layer = rgba.new_zeros(len(hits.offsets) - 1, 4).index_add(0, hits.pixels, rgba)
    return over_background(layer.view(*hits.shape, 4), shares.alpha, background_of(params))
