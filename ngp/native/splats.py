"""The splat kernels' arguments, as named tuples. The headers in include/ explain the members."""

from typing import NamedTuple

from torch import Tensor

# The rules of the reference renderer of 3DGS.
BLUR = 0.3
LEAST_ALPHA, MOST_ALPHA = 1 / 255, 0.99
MIN_TRANSMITTANCE = 1e-4

# An overlap of a splat with a tile takes 8 bytes, and 57 with gradients.
MAX_OVERLAPS = 1 << 27


class Gaussians(NamedTuple):
    positions: Tensor
    log_scales: Tensor
    rotations: Tensor
    opacity_logits: Tensor
    harmonics: Tensor


class SplatView(NamedTuple):
    camera: Tensor  # [25], the struct Camera
    lens_radius: float = 0.0
    blur: float = BLUR
    near: float = 0.0


class SplatLayers(NamedTuple):
    footprints: Tensor
    depths: Tensor
    height: int
    width: int
    min_transmittance: float = MIN_TRANSMITTANCE
    max_overlaps: int = MAX_OVERLAPS


class SplatTarget(NamedTuple):
    """A photo, and how `CompareSplats` weighs it."""

    photo: Tensor
    weights: Tensor | None
    gains: Tensor
    background: Tensor
    knee: float
    scale: float


class SplatRule(NamedTuple):
    position_rate: float
    scale_rate: float
    rotation_rate: float
    opacity_rate: float
    color_rate: float
    harmonics_rate: float
    beta1: float
    beta2: float
    epsilon: float
    area_cost: float
    least_scale: float
    most_scale: float
