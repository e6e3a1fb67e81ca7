"""Volume rendering. Everything here but visibility has derivatives of every order."""

from collections.abc import Callable

import torch
from torch import Tensor

from ngp.compat.nerfacc.pack import offsets_from
from ngp.errors import InputError
from ngp.volume import attenuate, product_before

Shader = Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor]]


def rendering(
    t_starts: Tensor,
    t_ends: Tensor,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    rgb_sigma_fn: Shader | None = None,
    rgb_alpha_fn: Shader | None = None,
    render_bkgd: Tensor | None = None,
    expected_depths: bool = True,
) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
    """Colours [R, C], opacities [R, 1], depths [R, 1], and what was found for each sample."""
    if (shade := rgb_sigma_fn or rgb_alpha_fn) is None:
        raise InputError("rendering needs rgb_sigma_fn or rgb_alpha_fn")
    rgbs, amounts = shade(t_starts, t_ends, ray_indices)
    if amounts.shape != t_starts.shape:
        raise InputError(
            f"densities or alphas must have shape {list(t_starts.shape)}, got {list(amounts.shape)}"
        )
    if rgb_sigma_fn is not None:
        weights, trans, alphas = render_weight_from_density(
            t_starts, t_ends, amounts, None, ray_indices, n_rays
        )
        extras = {"sigmas": amounts, "alphas": alphas}
    else:
        weights, trans = render_weight_from_alpha(amounts, None, ray_indices, n_rays)
        extras = {"alphas": amounts}
    colors, opacities, depths = (
        accumulate_along_rays(weights, values, ray_indices, n_rays)
        for values in (rgbs, None, (t_starts + t_ends)[..., None] / 2)
    )
    if expected_depths:
        depths = depths / opacities.clamp_min(torch.finfo(rgbs.dtype).eps)
    if render_bkgd is not None:
        colors = colors + render_bkgd * (1 - opacities)
    return colors, opacities, depths, {"weights": weights, "trans": trans, "rgbs": rgbs, **extras}


def render_transmittance_from_alpha(
    alphas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> Tensor:
    trans = product_before(1 - alphas, offsets_from(packed_info, ray_indices, n_rays))
    return trans if prefix_trans is None else trans * prefix_trans


def render_transmittance_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    offsets = offsets_from(packed_info, ray_indices, n_rays)
    lengths = t_ends - t_starts
    if offsets is None:
        sigmas, lengths = torch.broadcast_tensors(sigmas, lengths)
    trans, alphas = attenuate(sigmas, lengths, offsets)
    return trans if prefix_trans is None else trans * prefix_trans, alphas


def render_weight_from_alpha(
    alphas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    trans = render_transmittance_from_alpha(alphas, packed_info, ray_indices, n_rays, prefix_trans)
    return trans * alphas, trans


def render_weight_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    trans, alphas = render_transmittance_from_density(
        t_starts, t_ends, sigmas, packed_info, ray_indices, n_rays, prefix_trans
    )
    return trans * alphas, trans, alphas


@torch.no_grad()
def render_visibility_from_alpha(
    alphas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    early_stop_eps: float = 1e-4,
    alpha_thre: float = 0.0,
    prefix_trans: Tensor | None = None,
) -> Tensor:
    trans = render_transmittance_from_alpha(alphas, packed_info, ray_indices, n_rays, prefix_trans)
    return _visible(trans, alphas, early_stop_eps, alpha_thre)


@torch.no_grad()
def render_visibility_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    early_stop_eps: float = 1e-4,
    alpha_thre: float = 0.0,
    prefix_trans: Tensor | None = None,
) -> Tensor:
    trans, alphas = render_transmittance_from_density(
        t_starts, t_ends, sigmas, packed_info, ray_indices, n_rays, prefix_trans
    )
    return _visible(trans, alphas, early_stop_eps, alpha_thre)


def accumulate_along_rays(
    weights: Tensor,
    values: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
) -> Tensor:
    """Each ray's weighted sum [R, D] of `values` [..., D], or its sum [R, 1] of `weights`."""
    terms = _terms(weights, values, ray_indices)
    if ray_indices is None:
        return terms.sum(dim=-2)
    if n_rays is None:
        raise InputError("n_rays must be given with ray_indices")
    return terms.new_zeros(n_rays, terms.shape[1]).index_add_(0, ray_indices, terms)


def accumulate_along_rays_(
    weights: Tensor,
    values: Tensor | None = None,
    ray_indices: Tensor | None = None,
    outputs: Tensor | None = None,
) -> None:
    """Add those sums to `outputs`."""
    if outputs is None:
        raise InputError("accumulate_along_rays_ needs the outputs to add to")
    terms = _terms(weights, values, ray_indices).to(outputs.dtype)
    if ray_indices is None:
        outputs.add_(terms.sum(dim=-2))
    else:
        outputs.index_add_(0, ray_indices, terms)


def _terms(weights: Tensor, values: Tensor | None, ray_indices: Tensor | None) -> Tensor:
    shape = list(weights.shape)
    if ray_indices is not None and (weights.ndim != 1 or ray_indices.shape != weights.shape):
        raise InputError(
            f"weights and ray_indices must both be [S], got {shape} and {list(ray_indices.shape)}"
        )
    if values is not None and values.shape[:-1] != weights.shape:
        raise InputError(f"values must be {shape} + [D] like the weights, got {list(values.shape)}")
    return weights[..., None] if values is None else weights[..., None] * values


def _visible(trans: Tensor, alphas: Tensor, least_trans: float, least_alpha: float) -> Tensor:
    lit = trans >= least_trans
    return lit & (alphas >= least_alpha) if least_alpha > 0 else lit
