"""Training a scene's backdrop along with its field."""

import torch
from torch import Tensor

from ngp.geometry import Bounds, Cameras
from ngp.native.inputs import RayBatch
from ngp.pipeline.scene.backdrop import Backdrop
from ngp.pipeline.training.priors import BACKDROP, SURFACE
from ngp.volume import Composited

# Losses on the opacity of a ray that surely shows the backdrop, and of one that has its colour.
_SURE_WEIGHT, _ALIKE_WEIGHT = 0.01, 0.001
_ALIKE = 0.06
# The rim of a round object stands still in the photos too, so at first only the field may learn it.
_FIELD_FIRST = 0.25


class BackdropFit:
    def __init__(self, backdrop: Backdrop, cameras: Cameras, bounds: Bounds) -> None:
        self._backdrop, self._views = backdrop, backdrop.views(cameras, bounds)

    def composite(
        self, batch: RayBatch, rendered: Composited, labels: Tensor, progress: float
    ) -> tuple[RayBatch, Composited, Tensor]:
        """The batch and its render with the backdrop behind it, and a loss on matter before that.

        Rays that surely meet a surface keep their random backgrounds, which make it opaque.
        """
        shows, is_sure = (labels != SURFACE) & batch.pdf.isfinite(), labels == BACKDROP
        # Choosing rays saves a CPU work, but would make the host wait for a GPU.
        rays = (
            shows.nonzero()[:, 0] if shows.is_cpu else torch.arange(len(shows), device=shows.device)
        )
        views = self._views.index_select(0, batch.images.index_select(0, rays))
        chosen = self._backdrop(views, batch.directions.index_select(0, rays))
        colors = torch.zeros_like(batch.targets).index_copy(0, rays, chosen)
        if progress < _FIELD_FIRST:
            colors = colors.where(is_sure[:, None], colors.detach())

        errors = (colors.detach() - batch.targets).square().sum(dim=1)
        alike = _ALIKE_WEIGHT * errors.mul_(-1 / (3 * _ALIKE**2)).exp_()
        loss = (rendered.opacity * (torch.where(is_sure, _SURE_WEIGHT, alike) * shows)).mean()
        light = ((1 - rendered.opacity) * shows)[:, None]
        batch = batch._replace(backgrounds=batch.backgrounds * ~shows[:, None])
        return batch, rendered._replace(color=rendered.color.addcmul(light, colors)), loss
