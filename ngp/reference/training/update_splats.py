"""One step of Adam on the splats that a picture showed, as include/update_splats.h explains."""

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

from ngp.native.splats import Gaussians, SplatRule, SplatView
from ngp.reference.raster.project_splats import (
    harmonics_along,
    in_own_axes,
    rotate,
    sheared,
    through_lens,
)

_MOST_LOGIT, _MOST_CONSTANT, _MOST_HARMONIC = 6.0, 3.3, 0.99


def update_splats(
    view: SplatView, rule: SplatRule, footprints: Tensor, sums: Tensor, *state: Tensor
) -> None:
    """`state` is the five tensors of the splats, their moments and their uses. All are updated."""
    shown = sums[:, 9] > 0
    *parts, moments, uses = (x[shown] for x in state)
    splats, d = Gaussians(*parts), sums[shown]
    rows = in_own_axes(splats.rotations, through_lens(splats.positions, view).jacobians)
    pixel = 1 / rows[:, 0].norm(dim=1, keepdim=True)
    sizes = ((2 * splats.log_scales).exp() + view.blur * pixel**2).sqrt()

    with torch.enable_grad():
        log_scales = splats.log_scales.clone().requires_grad_()
        turns = torch.zeros_like(log_scales, requires_grad=True)
        spans = (rows - cross(turns[:, None], rows)) * log_scales.exp()[:, None]
        shapes = sheared(spans, view.blur)
        areas = (shapes[:, 1] * shapes[:, 2]).sqrt()
        loss = (shapes * d[:, 2:5]).sum() + rule.area_cost * areas.sum()
        d_shape = torch.autograd.grad(loss, (log_scales, turns))
    d_position = (rows * d[:, :2, None]).sum(1) * sizes
    d_logit = d[:, 5:6] * (-splats.opacity_logits[:, None]).sigmoid()
    d_color = torch.where(footprints[shown, 6:] > 0, d[:, 6:9], d[:, 6:9].clamp_max(0))
    gradient = torch.cat([d_position, *d_shape, d_logit, d_color], dim=1)

    means, squares, n_updates = moments.split([13, 13, 1], dim=1)
    n_updates += 1
    means.lerp_(gradient, 1 - rule.beta1)
    squares.lerp_(gradient.square(), (1 / n_updates).clamp_min(1 - rule.beta2))
    scales = -(squares + rule.epsilon**2).rsqrt()
    move, growth, turn, opening, tint = (scales * means).split([3, 3, 3, 1, 3], dim=1)

    rotations = normalize(splats.rotations, dim=1)
    real, axes, half_turn = rotations[:, :1], rotations[:, 1:], rule.rotation_rate / 2 * turn
    spin = -(axes * half_turn).sum(1, keepdim=True), real * half_turn + cross(axes, half_turn)
    constant = splats.harmonics[:, :1] + rule.color_rate * tint[:, None]
    color_step = rule.harmonics_rate * scales[:, 10:] * d_color
    others = splats.harmonics + harmonics_along(splats, view)[..., None] * color_step[:, None]
    harmonics = (
        constant.clamp(-_MOST_CONSTANT, _MOST_CONSTANT),
        others[:, 1:].clamp(-_MOST_HARMONIC, _MOST_HARMONIC),
    )
    least, most = (rule.least_scale * pixel).log(), (rule.most_scale * pixel).log()
    logits = splats.opacity_logits + rule.opacity_rate * opening[:, 0]
    updated = (
        splats.positions + rotate(rotations, rule.position_rate * move * sizes),
        (splats.log_scales + rule.scale_rate * growth).clamp(least, most),
        rotations + torch.cat(spin, dim=1),
        logits.clamp_max(_MOST_LOGIT),
        torch.cat(harmonics, dim=1),
        moments,
        uses + d[:, 9:],
    )
    for tensor, values in zip(state, updated, strict=True):
        tensor[shown] = values
