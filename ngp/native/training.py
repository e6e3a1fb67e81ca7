"""The compound arguments of the kernels that draw training rays, score them and keep count."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ngp.native import header
from ngp.native.structs import Live

# As in include/photo_loss.h.
SURFACE, EITHER, BACKDROP = 0.0, 1.0, 2.0  # what a window shows
OUTLINE_SIDE, REGIONS_SIDE = 128, 20
INSIDE_OUTLINE = 2
NEARNESS_REACH = 24.0
RENDERED = "color", "opacity", "depth", "distortion"  # of a ray, as the loss takes them

# As in include/error_map.h.
SATURATED = 0.98  # A brighter value may be clipped, and tells nothing about a gain.

# As in include/count_step.h.
RAYS_MULTIPLE, FEWEST_SAMPLES_PER_RAY = 64, 2


class PixelPool(NamedTuple):
    """The training pixels, and the error of each square patch of them."""

    cameras: Tensor  # [N, 25] float32 rows of the struct Camera
    starts: Tensor  # [N, 2] int64: each image's first pixel and first patch
    pixels: Tensor  # [P, 4] uint8
    errors: Tensor  # [n_patches] float32, by slot
    patch_stride: int  # slot k is patch k * patch_stride modulo n_patches
    patch_size: int
    usable: Tensor | None = None  # [P] bool


class RayBatch(NamedTuple):
    """R training rays.

    Attributes:
        origins: [R, 3].
        directions: [R, 3], of unit length.
        jitter: [R] in [0, 1), which shifts each ray's samples.
        backgrounds: [R, 3] random colours, which force the field to learn opacity.
        targets: [R, 3] the pixels over those colours.
        pdf: [R] each ray's probability density, relative to the likeliest. It is infinite for a
            ray that stands for a masked pixel.
        slots: [R] int64, where the error of each ray's patch is kept.
        images: [R] int64, each ray's photo.
        places: [R, 2] where in its photo each ray is, in pixel coordinates.

    Internal: the constructor, `pdf`, `slots`.
    """

    origins: Tensor
    directions: Tensor
    jitter: Tensor
    backgrounds: Tensor
    targets: Tensor
    pdf: Tensor
    slots: Tensor
    images: Tensor
    places: Tensor


class Batch(NamedTuple):
    """The part of a `RayBatch` that is scored."""

    directions: Tensor
    backgrounds: Tensor
    targets: Tensor
    pdf: Tensor
    images: Tensor
    places: Tensor

    @classmethod
    def of(cls, rays: RayBatch) -> "Batch":
        return cls(*(getattr(rays, name) for name in cls._fields))


class Priors(NamedTuple):
    """What is known of the photos besides their colours. include/photo_loss.h explains it."""

    cameras: Tensor
    starts: Tensor
    windows: Tensor | None = None
    maps: Tensor | None = None
    outlines: Tensor | None = None
    gains: Tensor | None = None
    outlier_limits: Tensor | None = None
    depths: Tensor | None = None
    depth_scale: float = 1.0
    backdrop_is_sky: bool = False


class LossWeights(NamedTuple):
    distortion_weight: float = 0.0
    nearness_weight: float = 0.0
    depth_weight: float = 0.0
    field_first: bool = False


class RayScores(NamedTuple):
    """The columns of rows [R, 10] of the struct RayScore."""

    error: Tensor
    residual: Tensor
    color: Tensor
    opacity: Tensor
    depth: Tensor
    is_matched: Tensor

    @classmethod
    def of(cls, rows: Tensor) -> "RayScores":
        return cls(rows[:, 0], rows[:, 1:4], rows[:, 4:7], *rows[:, 7:].unbind(1))


class ErrorSums(NamedTuple):
    """What keeps a batch's errors. include/error_map.h explains it."""

    errors: Tensor
    is_wanted: Tensor | None = None
    regions: Tensor | None = None
    exposures: Tensor | None = None


def objective(
    batch: Batch,
    priors: Priors,
    weights: LossWeights,
    backdrop: Tensor | None,
    **n_rays: Live,
) -> dict[str, Any]:
    """The members of the struct Objective."""
    members = {"batch": batch._asdict() | n_rays, "priors": priors, **weights._asdict()}
    return members | {"backdrop": backdrop, "d_backdrop": backdrop is not None}


@cache
def count_names() -> tuple[str, ...]:
    """The members of the struct Counts."""
    return tuple(member.name for member in header.declaration("Counts").members)


def counts_of(device: torch.device, **values: float) -> Tensor:
    """The struct Counts. What is not given is 0."""
    row = [values.get(name, 0.0) for name in count_names()]
    return torch.tensor(row, dtype=torch.float64, device=device)
