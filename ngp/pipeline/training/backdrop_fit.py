"""Training a scene's backdrop along with its field."""

import torch
from torch import Tensor

from ngp.geometry import Bounds, Cameras
from ngp.native.inputs import RayBatch
from ngp.pipeline.scene.backdrop import Backdrop
from ngp.pipeline.training.priors import BACKDROP, SURFACE
from ngp.volume import Composited

# Losses on the opacity of a ray that surely shows the backdrop, of one that has its colour to
# within a photo's noise, and of one that has about its colour.
_SURE_WEIGHT, _SAME_WEIGHT, _ALIKE_WEIGHT = 0.01, 0.01, 0.001
_SAME, _ALIKE, _UNLIKE = 0.02, 0.06, 0.075  # root mean squares of differences in colour
# The rim of a round object stands still in the photos too, so at first only the field may learn it.
_FIELD_FIRST = 0.25


class BackdropFit:
    def __init__(self, backdrop: Backdrop, cameras: Cameras, bounds: Bounds) -> None:
        self._backdrop, self._views = backdrop, backdrop.views(cameras, bounds)

    def composite(
        self, batch: RayBatch, rendered: Composited, labels: Tensor, progress: float
    ) -> tuple[RayBatch, Composited, Tensor]:
        """The batch and its render with the backdrop behind it, and a loss on matter before that.

        Rays that surely meet a surface keep their random backgrounds, which make it opaque. But
        stereo's windows span small gaps, so a ray of the backdrop's colour is never one of those.
        """
        is_sure, may_show = labels == BACKDROP, labels != SURFACE
        # Most of a scene under a sky is far from it, and may have its colour by chance.
        is_tried = batch.pdf.isfinite() & (may_show | (self._backdrop.config.fixed_to != "world"))
        # Choosing rays saves a CPU work, but would make the host wait for a GPU.
        every = torch.arange(len(labels), device=labels.device)
        rays = every[is_tried] if labels.is_cpu else every
        views = self._views.index_select(0, batch.images.index_select(0, rays))
        chosen = self._backdrop(views, batch.directions.index_select(0, rays))
        colors = torch.zeros_like(batch.targets).index_copy(0, rays, chosen)
        learns = is_sure if progress < _FIELD_FIRST else may_show
        colors = colors.where(learns[:, None], colors.detach())

        errors = (colors.detach() - batch.targets).square().mean(dim=1)
        shows = is_tried & (may_show | (errors < _UNLIKE**2))
        weights = _ALIKE_WEIGHT * (errors / -(_ALIKE**2)).exp_()
        if progress < _FIELD_FIRST:  # Later it would wear away a rim that the backdrop has learned.
            weights += _SAME_WEIGHT * (errors / -(_SAME**2)).exp_()
        loss = (rendered.opacity * (weights.masked_fill_(is_sure, _SURE_WEIGHT) * shows)).mean()
        light = ((1 - rendered.opacity) * shows)[:, None]
        batch = batch._replace(backgrounds=batch.backgrounds * ~shows[:, None])
        return batch, rendered._replace(color=rendered.color.addcmul(light, colors)), loss
