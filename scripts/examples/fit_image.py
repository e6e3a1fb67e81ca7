"""Fit a hash grid and an MLP to a photo, and write what they have learned."""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ngp.fields import ImageField


def fit_image(photo: Tensor, **budget: float) -> tuple[Tensor, float]:
    """The learned picture, as uint8 like `photo` [H, W, 3], and its PSNR."""
    height, width, _ = photo.shape
    field = ImageField(resolution=max(height, width) // 2)
    n_steps = len(field.fit(photo, **budget))
    picture = (255 * field.render(width=width, height=height).clamp(0, 1)).round().byte()
    psnr = float(-10 * (picture / 255 - photo / 255).square().mean().log10())
    n_weights = sum(weights.numel() for weights in field.parameters())
    print(
        f"{psnr:.2f} dB after {n_steps} steps; {n_weights:,} weights for {photo.numel():,} values"
    )
    return picture, psnr


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--out", type=Path, default=Path("runs/fit_image.png"))
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    photo = torch.from_numpy(np.array(Image.open(options.photo).convert("RGB")))
    Image.fromarray(fit_image(photo, seconds=options.seconds)[0].numpy()).save(options.out)
