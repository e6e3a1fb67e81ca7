"""A batch of training rays, drawn where the error is."""

import torch
from torch import Tensor

from ngp.native.inputs import PixelPool, RayBatch
from ngp.reference.lens import pixel_directions
from ngp.reference.random import random_below, random_bits, random_unit

_MAX_TRIES = 64


def draw_rays(
    pool: PixelPool, n_rays: int, seed: int, error_scale: float, min_chance: float
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Try uniform pixels for each ray, until one stands with its patch's error as the chance."""
    device, size = pool.pixels.device, pool.patch_size
    rays = torch.arange(n_rays, device=device)
    keys = random_bits(random_bits(seed, rays[:, None]), torch.arange(_MAX_TRIES).to(rays) + 1)
    images = random_below(keys, 0, len(pool.cameras))
    widths, heights = pool.cameras[:, -2:].long()[images].unbind(-1)
    x, y = random_below(keys, 1, widths), random_below(keys, 2, heights)
    pixels = pool.starts[images, 0] + y * widths + x
    patches = pool.starts[images, 1] + y // size * -(-widths // size) + x // size
    chances = (pool.errors[patches] * error_scale).nan_to_num(0).clamp(min_chance, 1)
    stands = random_unit(keys, 3) < chances
    stands[:, -1] = True
    first = (rays, stands.byte().argmax(dim=1))

    cameras, key = pool.cameras[images[first]], keys[first]
    rgba = pool.pixels[pixels[first]].float() / 255
    backgrounds = random_unit(key[:, None], torch.arange(4, 7, device=device))
    return RayBatch(
        origins=cameras[:, 3:12:4].contiguous(),
        directions=pixel_directions(cameras, torch.stack([x[first], y[first]], dim=1).float() + 0.5),
        jitter=random_unit(key, 7),
        backgrounds=backgrounds,
        targets=backgrounds.lerp(rgba[:, :3], rgba[:, 3:]),
        chances=chances[first],
        patches=patches[first],
    )
