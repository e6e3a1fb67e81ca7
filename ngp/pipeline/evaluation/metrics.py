"""Image quality as the NeRF literature reports it."""

import math
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.io.datasets.views import map_on_threads

_WINDOW = 11  # as in Wang et al. 2004, "Image quality assessment"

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
    inside the image. An image that is smaller than that is mirrored at its edges. Given `usable`
    [H, W] bool, other pixels are blanked, and a window counts by its share of usable ones.
    """
    from scipy.ndimage import gaussian_filter
    from skimage.metrics import structural_similarity

    _check_pair(image, target)
    mask = torch.ones(image.shape[:2]) if usable is None else usable.cpu()
    x, y = ((z.detach().cpu().double() * mask[..., None]).numpy() for z in (image, target))
    margin = (min(_WINDOW, *mask.shape) - 1) // 2
    inside = tuple(slice(margin, side - margin) for side in mask.shape)
    shares = None if usable is None else gaussian_filter(mask.double().numpy(), 1.5, truncate=3.5)
    options = {"data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}

    def of_channel(i: int) -> float:
        _, scores = structural_similarity(
            x[..., i], y[..., i], win_size=2 * margin + 1, full=True, **options
        )
        return float(np.average(scores[inside], weights=None if shares is None else shares[inside]))

    return fmean(map_on_threads(of_channel, range(image.shape[-1])))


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
