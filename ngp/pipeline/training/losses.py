"""How far a batch's render is from its photos, and from their depth maps."""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from ngp.errors import NgpWarning
from ngp.geometry import Bounds
from ngp.io.datasets.photos import Photos
from ngp.native.inputs import RayBatch
from ngp.ops.training.photo_loss import photo_loss
from ngp.pipeline.training.error_map import ErrorMap, uploaded
from ngp.volume import Composited

_HUBER_KNEE = 0.2
_OUTLIER_ERROR = 0.02
_DEPTH_KNEE = 0.02  # of the relative error
_MOST_DEPTH_RATIO = 30  # Beyond this, depths and poses are in different units.


class PhotoLoss:
    """The loss on rays that `error_map` drew from `photos`. It notes their errors there."""

    def __init__(self, photos: Photos, error_map: ErrorMap, bounds: Bounds) -> None:
        self._error_map, self._radius = error_map, bounds.radius
        depths = _plausible_depths(photos, bounds)
        self._depths = None if depths is None else uploaded(depths, error_map.pool.pixels.device)

    def __call__(
        self,
        batch: RayBatch,
        rendered: Composited,
        distortion_weight: float,
        depth_weight: float,
        outliers: Tensor | None = None,
    ) -> Tensor:
        """The errors of `outliers` [R] draw no more rays."""
        scored = rendered.color, rendered.opacity, rendered.distortion
        loss, errors = photo_loss(batch, *scored, _HUBER_KNEE, distortion_weight)
        self._error_map.note(
            batch, errors if outliers is None else errors.where(~outliers, _OUTLIER_ERROR)
        )
        if self._depths is None or not depth_weight:
            return loss
        return loss + depth_weight * self._depth_loss(self._depths, batch, rendered)

    def _depth_loss(self, depths: Tensor, batch: RayBatch, rendered: Composited) -> Tensor:
        """How far, relatively, rays end from the known `depths` [P] in the dataset's units."""
        pixels = self._error_map.pixel_indices(batch, batch.places[:, None])[:, 0]
        known = depths[pixels] / self._radius
        axes = self._error_map.pool.cameras[batch.images][:, 2:12:4]
        counts = (known > 0) & batch.pdf.isfinite()
        found = rendered.depth * (batch.directions * axes).sum(dim=1)
        logs = torch.where(counts, found / torch.where(counts, known, 1), 1).clamp_min(1e-3).log()
        return smooth_l1_loss(logs, torch.zeros_like(logs), beta=_DEPTH_KNEE)


def _plausible_depths(photos: Photos, bounds: Bounds) -> Tensor | None:
    """The photos' depths, unless they have none or are clearly not in the poses' units."""
    if photos.depths is None:
        return None
    some = photos.depths[:: len(photos.depths) // 10_007 + 1]
    some = some if some.any() else photos.depths  # Sparse maps may slip through the sample.
    if not some.any():
        return None
    usual = float(some[some > 0].median())
    distance = max(
        bounds.radius, float((photos.cameras.centers - bounds.center).norm(dim=1).median())
    )
    if 1 / _MOST_DEPTH_RATIO < usual / distance < _MOST_DEPTH_RATIO:
        return photos.depths
    warnings.warn(
        f"Did without the depth maps: they put the scene {usual:.3g} away, and the poses "
        f'{distance:.3g}. Give the size of a stored 1 as "depth_unit_scale_factor".',
        NgpWarning,
        stacklevel=3,
    )
    return None
