"""Splats while they are being fitted: a step on one picture, and pruning and splitting."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ngp.geometry.lie import SO3
from ngp.native.splats import BLUR, Gaussians, SplatLayers, SplatRule, SplatTarget
from ngp.ops.raster.project_splats import project_splats
from ngp.ops.raster.rasterize_splats import compare_splats
from ngp.ops.training.update_splats import new_moments, update_splats
from ngp.pipeline.splatting.seeding import SKY_RADIUS
from ngp.pipeline.splatting.targets import Target
from ngp.splats import Splats
from ngp.splats.splats import tensors_of

_KNEE = 0.04  # Larger errors count only linearly, so that a passer-by leaves little trace.
_MIN_TRANSMITTANCE = 5e-3  # What lies behind costs time, and changes a pixel by under a level.
_LEAST_OPACITY = 0.02
_LEAST_WEIGHT = 0.3  # in pixels, over a pass through all pictures
# The halves of a splat lie so many deviations to either side, and keep its mean and its variance.
_SPLIT_OFFSET = 0.7
_CLEARANCE = 8.0  # in deviations. Nearer a camera, a splat covers its picture even from the side.
_NEAR = 0.2  # to the cameras, in the normalised frame
_ERROR_POWER = 2.0  # Higher puts more of the new splats where the errors are largest.


class SplatOptimizer:
    """Owns `splats`, which are in the normalised frame, and changes them in place."""

    def __init__(self, splats: Splats, generator: torch.Generator) -> None:
        self._generator = generator
        self._splats = Gaussians(*(tensor.contiguous() for tensor in tensors_of(splats)))
        self._moments = new_moments(self._splats)
        self._uses = self._moments.new_zeros(len(splats), 2)  # as FootprintUse, in footprint.h
        self._n_updates = torch.zeros_like(self._uses[:, 0])  # each one's, when those sums began

    @property
    def splats(self) -> Splats:
        return Splats(*self._splats)

    def __len__(self) -> int:
        return len(self._uses)

    @torch.no_grad()
    def step(self, target: Target, rule: SplatRule) -> Tensor:
        """Returns the mean squared error before it. A random background makes opacity count."""
        height, width, _ = target.pixels.shape
        footprints, depths = project_splats(self._splats, target.view)
        layers = SplatLayers(footprints, depths, height, width, _MIN_TRANSMITTANCE)
        background = torch.rand(3, generator=self._generator).to(depths)
        wanted = SplatTarget(
            target.pixels, target.weights, target.gains, background, _KNEE, target.weight
        )
        sums, squared_error = compare_splats(layers, wanted)
        rule = rule._replace(most_scale=rule.most_scale * max(width, height))
        update_splats(target.view, rule, footprints, sums, self._splats, self._moments, self._uses)
        return squared_error / (3 * width * height)

    def resample(self, n: int, n_passes: float) -> None:
        """Drop idle splats, and split those with the largest errors until there are up to `n`.

        `n_passes` through the pictures have been made since the last call. After less than one, a
        splat that has not shown may still be needed.
        """
        splats, (weights, errors) = self.splats, self._uses.unbind(1)
        is_kept = splats.opacities > _LEAST_OPACITY
        if n_passes >= 1:
            is_sky = splats.positions.norm(dim=1) > 0.95 * SKY_RADIUS
            is_kept &= (weights > _LEAST_WEIGHT * n_passes) | is_sky
        is_kept |= ~is_kept.any()
        # Plain sums would starve the surroundings, which few pictures show.
        errors = errors / (self._moments[:, -1] - self._n_updates).clamp_min(1).sqrt()
        # A draw without replacement, by Efraimidis and Spirakis's keys.
        noise = torch.empty(len(self)).exponential_(generator=self._generator).to(errors)
        keys = errors**_ERROR_POWER * is_kept / noise
        n_split = max(0, min(n - int(is_kept.sum()), int((keys > 0).sum()) // 2))
        copies = is_kept.long().index_fill_(0, keys.topk(n_split, sorted=False).indices, 2)
        sources = torch.repeat_interleave(copies)
        self._splats = Gaussians(*(tensor.index_select(0, sources) for tensor in self._splats))
        self._moments = self._moments.index_select(0, sources)
        self._uses = self._uses.new_zeros(len(sources), 2)
        self._split((copies.cumsum(0) - 2)[copies == 2])
        self._n_updates = self._moments[:, -1].clone()

    def clear(self, eyes: Tensor, is_stray: Tensor) -> None:
        """Free the view from `eyes` [P, 3]: of the splats near them, shrink all and hide strays."""
        from scipy.spatial import KDTree

        positions, log_scales, _, logits, _ = self._splats
        found, _ = KDTree(eyes.numpy()).query(positions.cpu().numpy(), distance_upper_bound=_NEAR)
        distances = torch.from_numpy(found).to(log_scales)
        log_scales.clamp_(max=(distances[:, None] / _CLEARANCE + 1e-9).log())
        logits.masked_fill_(is_stray & distances.isfinite(), math.log(_LEAST_OPACITY / 2))

    def raise_degree(self, degree: int) -> None:
        self._splats = self._splats._replace(harmonics=self.splats.with_degree(degree).harmonics)

    def keep_blur(self, targets: list[Target], factor: float) -> None:
        """Grow each splat by the blur that it loses in pictures `factor` times as fine as these.

        Otherwise gaps would open between them. The nearest camera tells how large a pixel is.
        """
        from scipy.spatial import KDTree

        if factor <= 1:
            return
        eyes = torch.cat([target.camera.centers for target in targets])
        focals = torch.stack([target.camera.intrinsics[0, :2].mean() for target in targets])
        distances, nearest = KDTree(eyes.numpy()).query(self._splats.positions.cpu().numpy())
        pixels = (torch.from_numpy(distances) / focals[nearest]).to(self._moments)
        lost = BLUR * (1 - factor**-2) * pixels[:, None] ** 2
        self._splats.log_scales.mul_(2).exp_().add_(lost).log_().div_(2)

    def _split(self, firsts: Tensor) -> None:
        """Move the copies at `firsts` and after them apart, along their longest axis."""
        positions, log_scales, rotations, logits, _ = self._splats
        log_sizes, longest = log_scales[firsts].max(dim=1)
        along = one_hot(longest, 3)
        axes = SO3.from_quaternion(rotations[firsts])
        offsets = (axes * along[:, None]).sum(dim=2) * _SPLIT_OFFSET * log_sizes.exp()[:, None]
        narrowing = math.sqrt(1 - _SPLIT_OFFSET**2)
        opacities = 1 - (-logits[firsts]).sigmoid() ** (0.5 / narrowing)
        for halves, side in ((firsts, -1), (firsts + 1, 1)):
            positions[halves] += side * offsets
            log_scales[halves] += math.log(narrowing) * along
            logits[halves] = opacities.logit(1e-3)
            self._moments[halves] = 0
