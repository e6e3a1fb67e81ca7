import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ngp.errors import InputError
from ngp.pipeline.evaluation.metrics import psnr, ssim


def noisy_pair(height, width, noise):
    generator = torch.Generator().manual_seed(0)
    target = torch.rand(height, width, 3, generator=generator).cumsum(0).cumsum(1).sin() / 2 + 0.5
    image = target + noise * torch.randn(target.shape, generator=generator)
    return image.clamp(0, 1), target


@pytest.mark.parametrize("size", [(11, 11), (37, 64)])
@pytest.mark.parametrize("noise", [0.01, 0.3])
def test_scores_equal_those_of_scikit_image(size, noise):
    image, target = noisy_pair(*size, noise)
    arrays = image.double().numpy(), target.double().numpy()
    expected_ssim = structural_similarity(
        *arrays, data_range=1, channel_axis=-1, gaussian_weights=True, use_sample_covariance=False
    )
    # SSIM is computed in float64 on both sides; PSNR squares its errors in float32.
    assert ssim(image, target) == pytest.approx(expected_ssim, abs=1e-9)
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
