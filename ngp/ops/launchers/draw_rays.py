"""The launcher of the draw_rays kernel."""

import torch
from torch import Tensor

from ngp.native import abi
from ngp.native.inputs import PixelPool, RayBatch
from ngp.native.memory import allocator
from ngp.ops.launchers.launch import launch


def draw_rays(
    pool: PixelPool, n_rays: int, seed: int, footprint: int, error_scale: float, min_chance: float
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    empty = allocator(pool.cameras)
    batch = RayBatch(
        origins=empty(n_rays, 3),
        directions=empty(n_rays, 3),
        jitter=empty(n_rays),
        backgrounds=empty(n_rays, 3),
        targets=empty(n_rays, 3),
        pdf=empty(n_rays),
        slots=empty(n_rays, dtype=torch.int64),
        images=empty(n_rays, dtype=torch.int64),
        places=empty(n_rays, 2),
    )
    launch(
        abi.DrawRays(
            n_images=pool.cameras.shape[0],
            n_pixels=pool.pixels.shape[0],
            n_patches=pool.errors.shape[0],
            n_rays=n_rays,
            seed=seed,
            footprint=footprint,
            error_scale=error_scale,
            min_chance=min_chance,
            **pool._asdict(),
            **batch._asdict(),
        )
    )
    return batch
