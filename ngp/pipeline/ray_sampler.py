"""Draws training rays, more of them where the picture is still wrong."""

import numpy as np
import torch
from torch import Tensor

from ngp.geometry.bounds import Bounds, camera_rows
from ngp.io.photos import Photos
from ngp.native.inputs import PixelPool, RayBatch
from ngp.ops.draw_rays import draw_rays
from ngp.pipeline.framing import PATCH_SIZE, covered_patches
from ngp.pipeline.knobs import K


class RaySampler:
    """Keeps an error for each patch of 8 by 8 pixels, and draws pixels in proportion to it.

    The cost of a batch does not depend on the number of photos, which are not copied.
    """

    def __init__(
        self, photos: Photos, bounds: Bounds, *, seed: int = 0, covered: list[Tensor] | None = None
    ) -> None:
        covered = covered or covered_patches(photos)
        counts = torch.tensor([mask.numel() for mask in covered])
        self._mean_error = 0.1
        self._pool = PixelPool(
            cameras=camera_rows(photos.cameras, bounds),
            starts=torch.stack([photos.starts, counts.cumsum(0) - counts], dim=1),
            pixels=photos.pixels.contiguous(),
            errors=torch.cat([mask.flatten() for mask in covered]).float() * K("err0", 0.1),
            patch_size=PATCH_SIZE,
        )
        self._errors = self._pool.errors.numpy()
        self._random = np.random.default_rng(seed)

    def draw(self, n_rays: int) -> RayBatch:
        """The next batch, in the normalised frame."""
        seed = int(self._random.integers(2**32))
        scale = 1 / (K("ceil", 3) * self._mean_error + 1e-6)
        return draw_rays(self._pool, n_rays, seed, scale, K("floor", 0.03))

    def report(self, batch: RayBatch, errors: Tensor) -> None:
        """Take note of the absolute `errors` [R] that the batch's rays came back with."""
        patches, latest = batch.patches.numpy(), errors.detach().numpy()
        former = self._errors[patches]
        self._errors[patches] = former + K("emix", 0.4) * (latest - former)
        self._mean_error += 0.05 * (float(latest.mean()) - self._mean_error)
