"""A batch of training rays, drawn where the error is."""

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.training import PixelPool, RayBatch
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import CAMERA, Case, Cases, Random
from ngp.reference.training import draw_rays as reference


@operator
def _draw_rays(
    pool: PixelPool, n_rays: int, seed: int, footprint: int, error_scale: Tensor, min_pdf: float
) -> RayBatch:
    rule = {"footprint": footprint, "error_scale": error_scale, "min_pdf": min_pdf}
    return launch(structs.DrawRays(**pool._asdict(), n_rays=n_rays, seed=seed, **rule))


def draw_rays(
    pool: PixelPool, n_rays: int, seed: int, footprint: int, error_scale: Tensor, min_pdf: float
) -> RayBatch:
    """A pixel's pdf goes as its patch's error times `error_scale` [] float64, within [min_pdf, 1].

    Its ray stands for the square of `footprint` pixels a side around it, moved to fit the photo.
    """
    kernel = _draw_rays if is_native(pool.cameras) else reference.draw_rays
    return RayBatch(*kernel(pool, n_rays, seed, footprint, error_scale, min_pdf))


def self_tests(uniform: Random, normal: Random) -> Cases:
    cameras, pixels = torch.tensor([CAMERA], dtype=torch.float32), (255 * uniform(77, 4)).byte()
    pool = PixelPool(cameras, torch.tensor([[0, 0]]), pixels, uniform(6), 5, 4)
    scale = torch.tensor(0.5, dtype=torch.float64)
    yield Case(_draw_rays, reference.draw_rays, (pool, 300, 1, 2, scale, 0.02))
