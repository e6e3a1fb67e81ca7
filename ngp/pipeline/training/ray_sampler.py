"""Draws training rays, more of them where the picture is still wrong, and scores their renders."""

import math
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.bounds import Bounds, training_rows
from ngp.io.datasets.photos import Photos
from ngp.native.inputs import PixelPool, RayBatch
from ngp.ops.checks import as_input, check_integer
from ngp.ops.core.backend import checked_device
from ngp.ops.training.draw_rays import draw_rays
from ngp.ops.training.error_map import update_error_map
from ngp.ops.training.photo_loss import photo_loss
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.training.framing import PATCH_SIZE, Framing, covered_patches, frame_scene
from ngp.pipeline.training.pixel_layers import depth_loss, leave_out_masked, plausible_depths
from ngp.pipeline.training.pose_refiner import PoseRefiner
from ngp.pipeline.training.running_errors import RunningErrors
from ngp.volume import Composited, OccupancyGrid

__all__ = ["RaySampler"]

_FIRST_ERROR = 0.1  # of a patch that holds anything, until a ray has been there
_ERROR_RENEWAL = 0.4  # the say that one ray has in its patch's error
_ERROR_CAP = 1.75  # patches beyond this many times the batches' mean error are all equally likely
_MIN_CHANCE = 0.02  # keeps an eye on patches that are already right
_HUBER_KNEE = 0.2
_SEED_PER_RANK = 0x632BE5AB


class RaySampler:
    """Keeps an error for each patch of 8 by 8 pixels, and draws pixels in proportion to it.

    The cost of a batch does not depend on the number of photos. They are copied only if `device` is
    a GPU, and there neither `draw` nor `loss` makes the host wait. With `rough_poses`, the bounds
    and the carving leave room for cameras that are a degree or so off. Sparse `points`
    [P, 3] help to find the bounds. Masked pixels get no weight.

    Attributes:
        bounds: Those given, or else those found from the photos. Rays are in their frame.
        n_pixels: About how many pixels are not transparent.
        psnr: A running estimate over all training pixels, from the batches scored by `loss`.

    Internal: `running_errors`, `pose_refiner`.
    """

    def __init__(
        self,
        photos: Photos,
        bounds: Bounds | None = None,
        *,
        points: Tensor | None = None,
        seed: int = 0,
        device: torch.device | str = "cpu",
        rough_poses: bool = False,
    ) -> None:
        device = checked_device(device)
        share = self._share = PhotoShare.of(photos)
        own_covered = covered_patches(photos)
        covered = share.in_order(share.ranks.all_gather_object(own_covered))
        if not any(mask.any() for mask in covered):
            raise InputError("Every training photo is wholly transparent. Check their alpha.")
        framing = Framing(bounds, None) if bounds else None
        found = framing or frame_scene(share.outlines(), covered, rough_poses, points)
        self.bounds, self._empty_cells = share.ranks.broadcast(lambda: found)
        self.n_pixels = PATCH_SIZE**2 * sum(int(mask.sum()) for mask in covered)
        self._n_patches = torch.tensor([mask.numel() for mask in covered])
        # Another rank's photo takes no room in the pool, and so is never drawn.
        sizes = torch.stack([share.all_cameras.sizes.prod(dim=1), self._n_patches], dim=1)
        sizes *= share.is_own[:, None]
        flags = torch.cat([mask.flatten() for mask in own_covered])
        stride, patches = _slots(len(flags))
        errors = flags[patches].float() * _FIRST_ERROR
        self._pool = PixelPool(
            cameras=training_rows(share.all_cameras, self.bounds).to(device),
            starts=(sizes.cumsum(0) - sizes).to(device),
            pixels=_uploaded(photos.pixels.contiguous(), device),
            errors=errors.to(device),
            patch_stride=stride,
            patch_size=PATCH_SIZE,
        )
        self._usable, self._depths = (
            None if layer is None else _uploaded(layer, device)
            for layer in (photos.usable, plausible_depths(photos, self.bounds))
        )
        self._running = RunningErrors(_FIRST_ERROR)
        self._random = np.random.default_rng(seed)

    @property
    def psnr(self) -> float:
        return self._running.psnr

    def running_errors(self) -> RunningErrors:
        """The means that `loss` keeps, for a trainer to pool with those of other ranks."""
        return self._running

    def pose_refiner(self) -> PoseRefiner:
        """A refiner of the photos' cameras, whose moves the rays drawn here follow."""
        return PoseRefiner(self._pool, self._share, self.bounds)

    def carve(self, grid: OccupancyGrid) -> None:
        """Forbid the cells of a grid over the found bounds that silhouettes show to be empty."""
        if (empty := self._empty_cells) is not None:
            pooled = torch.nn.functional.adaptive_max_pool3d(
                (~empty)[None].float(), grid.resolution
            )
            grid.forbid((pooled[0] == 0).to(grid.clearance.device))

    def draw(self, n_rays: int, *, footprint: int = 1) -> RayBatch:
        """The next batch: `origins`, `directions` and `jitter` to render, and what `loss` needs.

        Each ray's target is the mean of a square of pixels, `footprint` a side, around it.
        """
        footprint = check_integer("footprint", footprint, 1, 64)
        n_rays = check_integer("n_rays", n_rays, 0, 2**31 - 1)
        seed = (int(self._random.integers(2**32)) + _SEED_PER_RANK * self._share.ranks.rank) % 2**32
        scale = 1 / (_ERROR_CAP * self._running.mean + 1e-6)
        batch = draw_rays(self._pool, n_rays, seed, footprint, scale, _MIN_CHANCE)
        if self._usable is None:
            return batch
        return leave_out_masked(batch, self._pool, self._usable, footprint)

    def loss(
        self,
        batch: RayBatch,
        rendered: Composited,
        *,
        distortion_weight: float = 0.0,
        depth_weight: float = 0.0,
    ) -> Tensor:
        """The Huber loss of a batch's render, plus its distortion and depth error.

        Also notes its errors.
        """
        like = batch.targets
        color = as_input("rendered.color", rendered.color, like.shape, like)
        opacity = as_input("rendered.opacity", rendered.opacity, like.shape[:1], like)
        distortion = as_input("rendered.distortion", rendered.distortion, like.shape[:1], like)
        loss, errors = photo_loss(batch, color, opacity, distortion, _HUBER_KNEE, distortion_weight)
        if self._usable is not None:
            errors = errors * batch.pdf.isfinite()
        if self._depths is not None and depth_weight:
            missed = depth_loss(batch, self._pool, self._depths, self.bounds.radius, rendered)
            loss = loss + depth_weight * missed
        sums = update_error_map(self._pool.errors, _ERROR_RENEWAL, batch, errors)
        self._running.note(errors.shape[0], sums)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """All that the next batches depend on, besides the photos and the bounds."""
        errors, share = self._pool.errors, self._share
        if share.ranks.size > 1:  # They are stored as one process would hold them.
            by_photo = _by_patch(errors).split(self._n_patches[share.is_own].tolist())
            gathered = share.ranks.all_gather_object([part.clone() for part in by_photo])
            errors = _by_slot(torch.cat(share.in_order(gathered)))
        random = self._random.bit_generator.state
        return {"errors": errors, "means": self._running.state(), "random": random}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        errors, share = state["errors"], self._share
        if share.ranks.size > 1:
            errors = _by_slot(_by_patch(errors)[share.is_own.repeat_interleave(self._n_patches)])
        self._pool.errors.copy_(errors)
        self._running.restore(state["means"])
        self._random.bit_generator.state = state["random"]


def _slots(n_patches: int) -> tuple[int, Tensor]:
    """The stride from one slot's patch to the next one's, and the patch in each slot."""
    # Multiples of the golden ratio spread any run of slots evenly over the patches.
    stride = next(k for k in count(round(0.618034 * n_patches)) if math.gcd(k, n_patches) == 1)
    return stride, torch.arange(n_patches).mul_(stride).remainder_(n_patches)


def _by_slot(by_patch: Tensor) -> Tensor:
    return by_patch[_slots(len(by_patch))[1]]


def _by_patch(by_slot: Tensor) -> Tensor:
    return torch.empty(len(by_slot)).index_copy_(0, _slots(len(by_slot))[1], by_slot.cpu())


def _uploaded(pixels: Tensor, device: torch.device) -> Tensor:
    try:
        return pixels.to(device)
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"The training photos take {pixels.nbytes / 1e9:.3g} GB, more than is free on "
            f"{device}. Shrink them with --downscale, or use --device cpu."
        ) from error
