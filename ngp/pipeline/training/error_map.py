"""Draws training rays, more of them where the picture is still wrong."""

import math
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d

from ngp.errors import InputError
from ngp.geometry.bounds import Bounds, training_rows
from ngp.native.training import Batch, ErrorSums, PixelPool, RayBatch
from ngp.ops.training.draw_rays import draw_rays
from ngp.ops.training.error_map import update_error_map
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.training.counts import FIRST_ERROR, Counts
from ngp.pipeline.training.framing import PATCH_SIZE

_FIRST_SMALL_ERROR = 3e-4
ERROR_RENEWAL = 0.4  # the say that one ray has in its patch's error
MIN_PDF = 0.02  # keeps an eye on patches that are already right
_SEED_PER_RANK = 0x632BE5AB


class ErrorMap:
    """An error for each patch of the photos, in proportion to which pixels are drawn.

    Args:
        covered: For each of all ranks' photos, the patches that may hold something.

    Attributes:
        pool: The photos, their cameras and the errors, on the device.
        counts: With the running means of the errors.
    """

    def __init__(
        self,
        photos: PhotoShare,
        covered: list[Tensor],
        bounds: Bounds,
        seed: int,
        device: torch.device,
    ) -> None:
        self._photos = photos
        self._n_patches = torch.tensor([mask.numel() for mask in covered])
        # Another rank's photo takes no room in the pool, and so is never drawn.
        sizes = torch.stack([photos.all_cameras.sizes.prod(dim=1), self._n_patches], dim=1)
        sizes *= photos.is_own[:, None]
        flags = torch.cat([covered[i].flatten() for i in photos.is_own.nonzero()[:, 0]])
        stride, patches = _slots(len(flags))
        self.pool = PixelPool(
            cameras=training_rows(photos.all_cameras, bounds).to(device),
            starts=(sizes.cumsum(0) - sizes).to(device),
            pixels=uploaded(photos.pixels.contiguous(), device),
            errors=(flags[patches].float() * FIRST_ERROR).to(device),
            patch_stride=stride,
            patch_size=PATCH_SIZE,
            usable=None if photos.usable is None else uploaded(photos.usable, device),
        )
        self.counts = Counts(device)
        self._random = np.random.default_rng(seed)

    def next_seed(self) -> int:
        return (
            int(self._random.integers(2**32)) + _SEED_PER_RANK * self._photos.ranks.rank
        ) % 2**32

    def draw(self, n_rays: int, footprint: int) -> RayBatch:
        scale = self.counts["next_scale"]
        return draw_rays(self.pool, n_rays, self.next_seed(), footprint, scale, MIN_PDF)

    def note(self, kept: ErrorSums, batch: RayBatch, scores: Tensor) -> Tensor:
        """Take in the `scores` of a batch's rays. Returns the sums that are to be counted."""
        rays = Batch.of(batch), batch.slots, scores
        return update_error_map(kept, ERROR_RENEWAL, self.pool.cameras, *rays)

    def expect_little_of(self, maps: Tensor) -> None:
        """Start with few rays where `maps` [N, h, w] bool, one for each photo, are true."""
        is_hard = slots_touched(self.pool, self._photos, ~maps)
        self.pool.errors.masked_fill_(~is_hard & (self.pool.errors > 0), _FIRST_SMALL_ERROR)

    def state_dict(self) -> dict[str, Any]:
        errors, share = self.pool.errors, self._photos
        if share.ranks.size > 1:  # They are stored as one process would hold them.
            by_photo = _by_patch(errors).split(self._n_patches[share.is_own].tolist())
            gathered = share.ranks.all_gather_object([part.clone() for part in by_photo])
            errors = _by_slot(torch.cat(share.in_order(gathered)))
        random = self._random.bit_generator.state
        return {"errors": errors, "means": self.counts.means(), "random": random}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        errors, share = state["errors"], self._photos
        if share.ranks.size > 1:
            errors = _by_slot(_by_patch(errors)[share.is_own.repeat_interleave(self._n_patches)])
        self.pool.errors.copy_(errors)
        self.counts.restore_means(state["means"])
        self._random.bit_generator.state = state["random"]


def slots_touched(pool: PixelPool, photos: PhotoShare, maps: Tensor) -> Tensor:
    """For each slot, whether its patch meets a true cell of its photo's `maps` [N, h, w]."""
    shapes = (-(-photos.cameras.sizes // pool.patch_size)).flip(1).tolist()
    own = zip(maps.cpu()[photos.is_own, None].float(), shapes, strict=True)
    patches = torch.cat([adaptive_max_pool2d(*pair).flatten() for pair in own]) > 0
    return _by_slot(patches).to(pool.errors.device)


def _slots(n_patches: int) -> tuple[int, Tensor]:
    """The stride from one slot's patch to the next one's, and the patch in each slot."""
    # Multiples of the golden ratio spread any run of slots evenly over the patches.
    stride = next(k for k in count(round(0.618034 * n_patches)) if math.gcd(k, n_patches) == 1)
    return stride, torch.arange(n_patches).mul_(stride).remainder_(n_patches)


def _by_slot(by_patch: Tensor) -> Tensor:
    return by_patch[_slots(len(by_patch))[1]]


def _by_patch(by_slot: Tensor) -> Tensor:
    return torch.empty(len(by_slot)).index_copy_(0, _slots(len(by_slot))[1], by_slot.cpu())


def uploaded(pixels: Tensor, device: torch.device) -> Tensor:
    try:
        return pixels.to(device)
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"The training photos take {pixels.nbytes / 1e9:.3g} GB, more than is free on "
            f"{device}. Shrink them with --downscale, or use --device cpu."
        ) from error
