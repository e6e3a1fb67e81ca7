"""The trainer's framing, error map and loss in one object, for a training loop of one's own."""

from typing import Any

import torch
from torch import Tensor

from ngp.geometry.bounds import Bounds
from ngp.io.datasets.photos import Photos
from ngp.native.training import Batch, ErrorSums, LossWeights, RayBatch
from ngp.ops.checks import as_input, check_integer
from ngp.ops.core.backend import checked_device
from ngp.ops.training.count_step import count_step
from ngp.ops.training.photo_loss import photo_loss
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.training.error_map import ErrorMap
from ngp.pipeline.training.framing import Framing, covered_patches, frame_scene, n_covered_pixels
from ngp.pipeline.training.priors import gather_priors
from ngp.volume import Composited, OccupancyGrid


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
        device, photos = checked_device(device), PhotoShare.of(photos)
        covered = covered_patches(photos)
        self._framing = (
            Framing(bounds) if bounds else frame_scene(photos, covered, rough_poses, points)
        )
        self.bounds, self.n_pixels = self._framing.bounds, n_covered_pixels(covered)
        self._error_map = ErrorMap(photos, covered, self.bounds, seed, device)
        self._priors = gather_priors(self._error_map.pool, photos, self.bounds)

    @property
    def psnr(self) -> float:
        return self._error_map.counts.psnr

    def carve(self, grid: OccupancyGrid) -> None:
        """Forbid the cells of a grid over the found bounds that silhouettes show to be empty."""
        self._framing.carve(grid)

    def draw(self, n_rays: int, *, footprint: int = 1) -> RayBatch:
        """The next batch: `origins`, `directions` and `jitter` to render, and what `loss` needs.

        Each ray's target is the mean of a square of pixels, `footprint` a side, around it.
        """
        footprint = check_integer("footprint", footprint, 1, 64)
        n_rays = check_integer("n_rays", n_rays, 0, 2**31 - 1)
        return self._error_map.draw(n_rays, footprint)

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
        depth = as_input("rendered.depth", rendered.depth, like.shape[:1], like)
        weights = LossWeights(distortion_weight, depth_weight=depth_weight)
        checked, error_map = (color, opacity, depth, distortion), self._error_map
        loss, scores = photo_loss(weights, self._priors, Batch.of(batch), checked)
        sums = error_map.note(ErrorSums(error_map.pool.errors), batch, scores)
        count_step(error_map.counts.row, len(scores), 1, 0.0, 0.0, loss.detach(), None, sums)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """All that the next batches depend on, besides the photos and the bounds."""
        return self._error_map.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._error_map.load_state_dict(state)
