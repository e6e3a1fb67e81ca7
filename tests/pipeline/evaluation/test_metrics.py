import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio

from ngp.errors import InputError
from ngp.pipeline.evaluation.metrics import psnr, ssim


def noisy_pair(height, width, noise):
    generator = torch.Generator().manual_seed(0)
    target = torch.rand(height, width, 3, generator=generator).cumsum(0).cumsum(1).sin() / 2 + 0.5
    image = target + noise * torch.randn(target.shape, generator=generator)
    return image.clamp(0, 1), target


def ssim_of_one_window(x, y):
    """Equation 13 of Wang et al. 2004, for two [11, 11, C] images."""
    weights = (-0.5 * ((torch.arange(11).double() - 5) / 1.5) ** 2).softmax(0)

    def mean(values):
        return torch.einsum("i,j,ijc->c", weights, weights, values)

    x, y = x.double(), y.double()
    squares, product = mean(x) ** 2 + mean(y) ** 2, mean(x) * mean(y)
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (mean(x * y) - product) + 0.03**2) / (mean(x * x + y * y) - squares + 0.03**2)
    return float((luminance * structure).mean())


@pytest.mark.parametrize("noise", [0.01, 0.3])
def test_scores_are_those_of_the_literature(noise):
    image, target = noisy_pair(11, 14, noise)
    windows = [ssim_of_one_window(image[:, i : i + 11], target[:, i : i + 11]) for i in range(4)]
    # SSIM is computed in float64 on both sides; PSNR squares its errors in float32.
    assert ssim(image, target) == pytest.approx(sum(windows) / 4, abs=1e-9)
    arrays = image.double().numpy(), target.double().numpy()
    assert psnr(image, target) == pytest.approx(peak_signal_noise_ratio(*arrays, data_range=1))


@pytest.mark.parametrize("size", [(1, 1), (6, 8), (16, 16)])
def test_identical_images_of_any_size_get_the_best_finite_scores(size):
    image, target = noisy_pair(*size, noise=0.2)
    assert psnr(target, target) == pytest.approx(100)
    assert ssim(target, target) == pytest.approx(1)
    assert ssim(image, target) < 1


@pytest.mark.parametrize("metric", [psnr, ssim])
def test_images_that_would_broadcast_or_are_integers_are_refused(metric):
    image = torch.zeros(12, 12, 3)
    with pytest.raises(InputError, match="shape"):
        metric(image, image[..., :1])
    with pytest.raises(InputError, match="uint8"):
        metric(image, image.byte())
