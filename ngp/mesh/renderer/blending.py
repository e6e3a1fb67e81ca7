"""How a pixel's fragments and the background share its colour."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.arrays import as_float64
from ngp.mesh.per_image import PerImage, numbers, side_by_side
from ngp.mesh.renderer.fragments import Fragments
from ngp.ops.checks import check_choice
from ngp.ops.core.single_use import guarded
from ngp.ops.raster.backdrop import backdrop
from ngp.ops.raster.blend import blend

# The blur ends where a face's probability of covering a pixel has fallen to this.
_LEAST_CHANCE = 1e-4
_SOFTNESS_OVER_DEPTH = 1 / 256


@dataclass(frozen=True, kw_only=True)
class Soft:
    """Soft rasterization, in which outlines and hidden faces get gradients.

    A face covers a pixel with the probability sigmoid(-distance / sigma), by the fragment's signed
    and squared distance. Alpha is the probability that any does. A face's share of the colour is in
    proportion to its probability times exp(-depth / softness).

    Attributes:
        sigma: In squared pixels.
        n_layers: How many of the nearest faces a pixel keeps, up to 256.
        softness: In the scene's units. By default 1/256 of each image's mean depth.
        far: The background's depth. Faces behind it fade away.
    """

    sigma: float = 1.0
    n_layers: int = 50
    softness: float | None = None
    far: float = math.inf

    def __post_init__(self) -> None:
        for name in ("sigma", "softness", "far"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"{name} must be positive, got {value}")

    @property
    def blur_radius(self) -> float:
        """In pixels, as `RasterSettings` takes it."""
        return math.sqrt(self.sigma * math.log(1 / _LEAST_CHANCE - 1))


class Shares(NamedTuple):
    weights: Tensor | None  # [M], or None if each pixel has one fragment, which takes all
    alpha: Tensor | None  # [N, H, W, 1], or None if it is the sum of the weights


def hard_shares(fragments: Fragments) -> Shares:
    return Shares(
        (fragments.layers() == 0).to(fragments.depths) if fragments.n_layers > 1 else None, None
    )


def soft_shares(
    fragments: Fragments, sigma: PerImage, softness: PerImage | None, far: PerImage
) -> Shares:
    n_images, depths = fragments.shape[0], fragments.depths
    if softness is None:
        counts = fragments.offsets[:: math.prod(fragments.shape[1:])].diff().tolist()
        softness = [_SOFTNESS_OVER_DEPTH * x.mean() for x in depths.detach().split(counts)]
    columns = {"sigma": sigma, "softness": softness, "far": far}
    scales = side_by_side([numbers(name, x, n_images) for name, x in columns.items()], depths)
    weights, clear = blend(
        depths, fragments.distances, fragments.offsets, scales.expand(n_images, 3)
    )
    return Shares(weights, (1 - clear).view(*fragments.shape, 1))


def soft_alpha(fragments: Fragments, sigma: PerImage) -> Tensor:
    """[N, H, W, 1]."""
    alpha = soft_shares(fragments, sigma, 1.0, math.inf).alpha
    assert alpha is not None
    return alpha


def over_background(layer: Tensor, alpha: Tensor | None, background: str | PerImage) -> Tensor:
    """RGBA from `layer` [N, H, W, 4], whose colours are multiplied by its last channel."""
    if isinstance(background, str) and background == "transparent":
        color, share = layer.split([3, 1], dim=-1)
        straight = [color / share.clamp_min(1e-6), share if alpha is None else alpha]
        return guarded(torch.cat(straight, dim=-1), "mesh renderer")
    return backdrop(layer, alpha, _background(background, layer))


def _background(background: str | PerImage, layer: Tensor) -> Tensor:
    """As [1 or N, 1, 1, 3] or [1 or N, H, W, 3]."""
    if isinstance(background, str):
        check_choice("background", background, ("white", "black", "transparent"))
        background = float(background == "white")
    if getattr(background, "ndim", 0) > 2 and "float" not in str(getattr(background, "dtype", "")):
        raise InputError("a background picture must be floats from 0 to 1: divide bytes by 255")
    is_picture = isinstance(background, Tensor) and background.is_floating_point()
    given = background if is_picture else as_float64("background", background)
    assert isinstance(given, Tensor)
    n, height, width, _ = layer.shape
    if given.shape in ((), (3,), (1, 3), (n, 3)):
        return given.to(layer).expand(n, 3)[:, None, None]
    if given.shape in ((height, width, 3), (1, height, width, 3), (n, height, width, 3)):
        return given.to(layer).reshape(-1, height, width, 3)
    raise InputError(
        f"background must be a colour, [3] or [{n}, 3], or a picture, [{height}, {width}, 3] or "
        f"[{n}, {height}, {width}, 3], got {list(given.shape)}"
    )
