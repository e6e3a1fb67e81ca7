"""Image quality as the NeRF literature reports it."""

import math

import torch
from torch import Tensor

from ngp.errors import InputError

# The constants of Wang et al. 2004, "Image quality assessment", for values in 0..1.
_WINDOW = 11
_SIGMA = 1.5
_C1 = 0.01**2
_C2 = 0.03**2

# Keeps the score of identical images finite, so that means and JSON stay meaningful.
_MIN_SQUARED_ERROR = 1e-10


def psnr(image: Tensor, target: Tensor, usable: Tensor | None = None) -> float:
    """Peak signal-to-noise ratio in dB, at most 100, of two [H, W, C] images with values 0..1.

    Given `usable` [H, W] bool, only those pixels count.
    """
    _check_pair(image, target)
    errors = image - target if usable is None else (image - target)[usable]
    squared_error = errors.square().mean(dtype=torch.float64).item()
    return -10 * math.log10(max(squared_error, _MIN_SQUARED_ERROR))


def ssim(image: Tensor, target: Tensor, usable: Tensor | None = None) -> float:
    """Structural similarity of two [H, W, C] images with values 0..1.

    The mean is over the channels and over all 11 x 11 Gaussian windows (sigma 1.5) that lie wholly
    inside the image. The window is narrowed for an image that is smaller than that. Given
    `usable` [H, W] bool, other pixels are blanked, and a window counts by its share of usable ones.
    """
    _check_pair(image, target)
    shares = None
    if usable is not None:
        image, target, shares = (
            image * usable[..., None],
            target * usable[..., None],
            _blur(usable.double()),
        )
    scores = []
    for x, y in zip(image.unbind(-1), target.unbind(-1), strict=True):
        x, y = x.double(), y.double()
        mean_x, mean_y = _blur(x), _blur(y)
        squares, product = mean_x.square() + mean_y.square(), mean_x * mean_y
        variances, covariance = _blur(x * x + y * y) - squares, _blur(x * y) - product
        luminance = (2 * product + _C1) / (squares + _C1)
        structure = (2 * covariance + _C2) / (variances + _C2)
        weights = 1 if shares is None else shares / shares.mean()
        scores.append((luminance * structure * weights).mean().item())
    return sum(scores) / len(scores)


def _blur(plane: Tensor) -> Tensor:
    """Separable Gaussian as shifted sums, which on a CPU beats a one-channel convolution."""
    for axis in (0, 1):
        n_taps = min(_WINDOW, plane.shape[axis])
        weights = [math.exp(-0.5 * ((i - (n_taps - 1) / 2) / _SIGMA) ** 2) for i in range(n_taps)]
        length = plane.shape[axis] - n_taps + 1
        blurred = torch.zeros_like(plane.narrow(axis, 0, length))
        for i, weight in enumerate(weights):
            blurred.add_(plane.narrow(axis, i, length), alpha=weight / sum(weights))
        plane = blurred
    return plane


def _check_pair(image: Tensor, target: Tensor) -> None:
    if image.ndim != 3 or image.shape != target.shape or image.numel() == 0:
        raise InputError(
            "image and target must have the same, non-empty shape [H, W, C], "
            f"not {list(image.shape)} and {list(target.shape)}."
        )
    if not (image.is_floating_point() and target.is_floating_point()):
        raise InputError(
            f"image and target must be floats in 0..1, not {image.dtype} and {target.dtype}."
        )
