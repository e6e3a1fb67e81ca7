"""A batch of training rays, drawn where the error is."""

import torch
from torch import Tensor

from ngp.maths.lens import pixel_directions
from ngp.maths.random import random_bits, random_unit, scale_below, scramble
from ngp.native.training import PixelPool, RayBatch

_RAYS_PER_SWEEP = 256
_MAX_TRIES = 128 * _RAYS_PER_SWEEP


def draw_rays(
    pool: PixelPool, n_rays: int, seed: int, footprint: int, error_scale: Tensor, min_pdf: float
) -> RayBatch:
    """Sweep the slots, accept each patch with its error as the pdf, and take a pixel of it."""
    device, size, n_patches = pool.pixels.device, pool.patch_size, len(pool.errors)
    sweep_keys = random_bits(seed, torch.arange(0, n_rays, _RAYS_PER_SWEEP, device=device))[:, None]
    tries = torch.arange(_MAX_TRIES + _RAYS_PER_SWEEP, device=device)
    slots = (scale_below(scramble(sweep_keys), n_patches) + tries) % n_patches
    pdf = (pool.errors[slots] * error_scale.float()).nan_to_num(0).clamp(min_pdf, 1)
    accepted = (random_unit(sweep_keys, tries + 1) < pdf) | (tries >= _MAX_TRIES)
    accepted &= accepted.cumsum(dim=1) <= _RAYS_PER_SWEEP
    slots, pdf = slots[accepted][:n_rays], pdf[accepted][:n_rays]
    keys = random_bits(~sweep_keys, tries[:_RAYS_PER_SWEEP]).view(-1, 1)[:n_rays]

    patches = slots * pool.patch_stride % n_patches
    images = torch.searchsorted(pool.starts[:, 1].contiguous(), patches, right=True) - 1
    cameras, (first_pixels, first_patches) = pool.cameras[images], pool.starts[images].T
    sizes, in_image = cameras[:, -2:].long(), patches - first_patches
    n_columns = -(-sizes[:, 0] // size)
    corners = torch.stack([in_image % n_columns, in_image // n_columns], dim=1) * size
    draws = torch.arange(8, device=device)
    xy = corners + scale_below(random_bits(keys, draws[:2]), (sizes - corners).clamp_max(size))

    sides = sizes.amin(dim=1, keepdim=True).clamp_max(footprint)
    xy = (xy - sides // 2).clamp_min(0).minimum(sizes - sides)
    rows, columns = torch.cartesian_prod(*[torch.arange(footprint, device=device)] * 2).T
    inside = (rows < sides) & (columns < sides)
    places = (xy[:, 1:] + rows) * sizes[:, :1] + xy[:, :1] + columns
    pixels = (first_pixels[:, None] + places) * inside
    if pool.usable is not None:
        pdf = pdf.where((pool.usable[pixels] | ~inside).all(dim=1), torch.inf)
    rgba = pool.pixels[pixels].float() / 255
    shares = rgba[..., 3] * inside / sides**2
    color, alpha = (shares[..., None] * rgba[..., :3]).sum(dim=1), shares.sum(dim=1, keepdim=True)

    backgrounds, middles = random_unit(keys, draws[4:7]), xy + 0.5 * sides
    return RayBatch(
        origins=cameras[:, 3:12:4].contiguous(),
        directions=pixel_directions(cameras, middles),
        jitter=random_unit(keys[:, 0], 7),
        backgrounds=backgrounds,
        targets=color + (1 - alpha) * backgrounds,
        pdf=pdf,
        slots=slots,
        images=images,
        places=middles,
    )
