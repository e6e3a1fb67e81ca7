"""Trains nerfstudio's own field, sampler and renderers on our tinycudann and nerfacc.

Its whole models need torchvision and downloaded weights, so install only what these parts import:

    pip install --target nerfstudio_parts --no-deps nerfstudio==1.1.5 jaxtyping wadler-lindig \\
        viser msgspec websockets zstandard imageio tqdm requests tensorboard protobuf absl-py
    PYTHONPATH=nerfstudio_parts python scripts/check_nerfstudio.py

The scene is a ball whose colours are its normals. It exits with 1 unless the loss falls.
"""

import argparse
import sys
from statistics import mean

import torch
from torch import Tensor
from torch.nn.functional import mse_loss, normalize

import ngp

STEP, RADIUS = 0.04, 0.6


def ball_rays(n: int) -> tuple[Tensor, Tensor, Tensor]:
    """Origins, directions, and the colours that they see against white."""
    origins = 3 * normalize(torch.randn(n, 3))
    directions = normalize(0.5 * torch.randn(n, 3) - origins)
    nearest = origins - (origins * directions).sum(dim=1, keepdim=True) * directions
    half_chord = (RADIUS**2 - nearest.square().sum(dim=1, keepdim=True)).sqrt()
    colors = (nearest - half_chord * directions) / RADIUS / 2 + 0.5
    return origins, directions, colors.nan_to_num(1)


def train(n_steps: int, n_rays: int) -> list[float]:
    ngp.compat.install()
    import nerfacc
    from nerfstudio.cameras.rays import RayBundle
    from nerfstudio.field_components.field_heads import FieldHeadNames
    from nerfstudio.fields.nerfacto_field import NerfactoField
    from nerfstudio.model_components import renderers
    from nerfstudio.model_components.ray_samplers import VolumetricSampler

    box = torch.tensor([[-1.0] * 3, [1.0] * 3])
    field = NerfactoField(box, num_images=1, implementation="tcnn")
    assert isinstance(field.mlp_base.model, ngp.compat.tinycudann.NetworkWithInputEncoding)
    grid = nerfacc.OccGridEstimator(box.flatten(), resolution=32)
    sampler = VolumetricSampler(grid, field.density_fn)
    optimizer = torch.optim.Adam(field.parameters(), lr=1e-2, eps=1e-15, fused=True)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)

    losses = []
    for step in range(n_steps):
        grid.update_every_n_steps(step, lambda points: field.density_fn(points) * STEP)
        origins, directions, targets = ball_rays(n_rays)
        zeros = torch.zeros(n_rays, 1)
        bundle = RayBundle(origins, directions, pixel_area=zeros, camera_indices=zeros.long())
        samples, rays = sampler(bundle, render_step_size=STEP)
        outputs = field(samples)
        weights = nerfacc.render_weight_from_density(
            samples.frustums.starts[:, 0],
            samples.frustums.ends[:, 0],
            outputs[FieldHeadNames.DENSITY][:, 0],
            packed_info=nerfacc.pack_info(rays, n_rays),
        )[0][:, None]
        packing = {"weights": weights, "ray_indices": rays, "num_rays": n_rays}
        colors = renderers.RGBRenderer("white")(rgb=outputs[FieldHeadNames.RGB], **packing)
        opacity = renderers.AccumulationRenderer()(**packing)
        depth = renderers.DepthRenderer("expected")(ray_samples=samples, **packing)

        loss = mse_loss(colors, targets)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
        if step % 10 == 0 or step == n_steps - 1:
            hit = (targets < 1).any(dim=1)
            print(
                f"step {step:3}: loss {losses[-1]:.5f}, {len(rays):,} samples; on the ball, "
                f"opacity {opacity[hit].mean():.2f} and depth {depth[hit].mean():.2f}"
            )
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rays", type=int, default=1024)
    options = parser.parse_args()
    torch.manual_seed(0)
    losses = train(options.steps, options.rays)
    first, last = mean(losses[:5]), mean(losses[-5:])
    print(f"The mean loss of five steps went from {first:.5f} to {last:.5f}.")
    sys.exit(0 if last < first / 2 else 1)
