"""A batch of training rays, drawn where the error is."""

from torch import Tensor

from ngp.native.inputs import PixelPool, RayBatch
from ngp.ops.core.backend import is_native
from ngp.ops.core.library import register
from ngp.ops.launchers import draw_rays as launchers
from ngp.reference.training import draw_rays as reference


def _fake(pool: PixelPool, n: int, *_: float) -> tuple[Tensor, ...]:
    new, new_index = pool.cameras.new_empty, pool.starts.new_empty
    rays = new(n, 3), new(n, 3), new(n), new(n, 3), new(n, 3), new(n)
    return *rays, new_index(n), new_index(n), new(n, 2)


_draw_rays = register(launchers.draw_rays, _fake)


def draw_rays(
    pool: PixelPool, n_rays: int, seed: int, footprint: int, error_scale: float, min_chance: float
) -> RayBatch:
    """A pixel's chance goes as its patch's error times `error_scale`, within [min_chance, 1].

    Its ray stands for the square of `footprint` pixels a side around it, moved to fit the photo.
    """
    kernel = _draw_rays if is_native(pool.cameras) else reference.draw_rays
    return RayBatch(*kernel(pool, n_rays, seed, footprint, error_scale, min_chance))
