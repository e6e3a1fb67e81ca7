"""What stereo says about each training ray: where it ends, and whether it may show the backdrop."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from ngp.geometry import Cameras
from ngp.native.inputs import RayBatch
from ngp.volume import Composited

SURFACE, EITHER, BACKDROP = 0.0, 1.0, 2.0  # what a pixel shows

_FAR = 24.0  # Beyond this, a distance counts by its inverse and not by its logarithm.
_KNEE = 0.05


def nearness(inverse_distances: Tensor) -> Tensor:
    return (inverse_distances + 1 / _FAR).log()


class RayPriors(NamedTuple):
    """[R] each: the range of a ray's `nearness`, the weight of that, and what it shows."""

    highest: Tensor
    lowest: Tensor
    weights: Tensor
    labels: Tensor

    def depth_loss(self, batch: RayBatch, rendered: Composited) -> Tensor:
        """How far rays end outside their ranges. Texture outweighs it, and blankness cannot."""
        found = nearness(1 / rendered.depth.clamp_min(1e-3))
        weights = self.weights * rendered.opacity.detach() * batch.pdf.isfinite()
        wanted = found.detach().clamp(self.lowest, self.highest)
        return (weights * smooth_l1_loss(found, wanted, reduction="none", beta=_KNEE)).mean()


class PriorMaps:
    """`maps` [V, h, w, 4] with the fields of `RayPriors`, and which `views` [N] the photos have."""

    def __init__(self, maps: Tensor, views: Tensor, cameras: Cameras, device: torch.device) -> None:
        self._height, self._width = maps.shape[1:3]
        self._rows = maps.flatten(0, 2).float().to(device)
        scales = cameras.sizes.new_tensor([self._width, self._height]) / cameras.sizes
        self._scales = scales.float().to(device)
        self._starts = (views * self._height * self._width).to(device)

    def labels(self) -> Tensor:
        """[N, h, w], what each photo shows."""
        cells = torch.arange(self._height * self._width, device=self._starts.device)
        return self._rows[self._starts[:, None] + cells, 3].view(-1, self._height, self._width)

    def at(self, batch: RayBatch) -> RayPriors:
        columns, rows = (batch.places * self._scales.index_select(0, batch.images)).long().unbind(1)
        cells = self._starts.index_select(0, batch.images) + rows * self._width + columns
        return RayPriors(*self._rows.index_select(0, cells).unbind(1))
