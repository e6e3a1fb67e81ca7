"""A radiance field for tinycudann and nerfacc, trained twice: as for a GPU, and in plain float32.

    python -m ngp.compat instant_ngp_program.py DATASET DOWNSCALE STEPS

It prints both PSNRs on the test views. As in nerfacc's example, the loss is never unscaled.
"""

import sys
from contextlib import nullcontext

import nerfacc
import tinycudann
import torch
from torch import nn

import ngp

HALF_SIDE, STEP, N_RAYS = 1.5, 0.05, 256
GRID = {"otype": "HashGrid", "n_levels": 6, "log2_hashmap_size": 14, "per_level_scale": 1.5}
MLP = {"otype": "FullyFusedMLP", "n_neurons": 32, "n_hidden_layers": 1}


class Field(nn.Module):
    def __init__(self, **precision):
        super().__init__()
        self.geometry = tinycudann.NetworkWithInputEncoding(3, 8, GRID, MLP, **precision)
        self.harmonics = tinycudann.Encoding(3, {"otype": "SphericalHarmonics"}, **precision)
        self.color = tinycudann.Network(7 + 16, 3, MLP, **precision)

    def density(self, points):
        outputs = self.geometry(points / (2 * HALF_SIDE) + 0.5).to(points)
        return (outputs[:, 0] - 1).clamp_max(10).exp(), outputs[:, 1:]

    def forward(self, points, directions):
        density, features = self.density(points)
        inputs = torch.cat([features, self.harmonics((directions + 1) / 2)], dim=1)
        return self.color(inputs).to(points).sigmoid(), density


def rays_and_colors(views, device):
    photos = views.load()
    rgba = torch.stack([photos.image(i) for i in range(len(photos.cameras))]) / 255
    on_white = rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:]
    return [x.reshape(-1, 3).float().to(device) for x in (*photos.cameras.rays(), on_white)]


def render(field, estimator, origins, directions):
    def points(starts, ends, rays):
        return origins[rays] + directions[rays] * (starts + ends)[:, None] / 2

    rays, starts, ends = estimator.sampling(
        origins,
        directions,
        sigma_fn=lambda *samples: field.density(points(*samples))[0],
        render_step_size=STEP,
        stratified=field.training,
    )
    return nerfacc.rendering(
        starts,
        ends,
        rays,
        len(origins),
        rgb_sigma_fn=lambda *samples: field(points(*samples), directions[samples[2]]),
        render_bkgd=torch.ones(3, device=origins.device),
    )[0]


def psnr_after(dataset, n_steps, for_gpu):
    torch.manual_seed(0)
    device = "cuda:0" if for_gpu else "cpu"
    field = Field().to(device) if for_gpu else Field(dtype=torch.float32)
    box = torch.tensor([-HALF_SIDE] * 3 + [HALF_SIDE] * 3, device=device)
    estimator = nerfacc.OccGridEstimator(box, resolution=24).to(device)
    optimizer = torch.optim.Adam(field.parameters(), lr=2e-2, eps=1e-15)
    scaler = torch.cuda.amp.GradScaler(2**10) if for_gpu else None
    origins, directions, colors = rays_and_colors(dataset.train, device)
    for step in range(n_steps):
        estimator.update_every_n_steps(step, lambda x: STEP * field.density(x)[0][:, None])
        chosen = torch.randint(len(colors), (N_RAYS,), device=device)
        with torch.autocast("cuda") if for_gpu else nullcontext():
            pixels = render(field, estimator, origins[chosen], directions[chosen])
            loss = nn.functional.smooth_l1_loss(pixels, colors[chosen])
        optimizer.zero_grad()
        (scaler.scale(loss) if for_gpu else loss).backward()
        optimizer.step()

    origins, directions, colors = rays_and_colors(dataset.test, device)
    with torch.no_grad():
        batches = zip(origins.split(8192), directions.split(8192), strict=True)
        pixels = torch.cat([render(field.eval(), estimator, *rays) for rays in batches])
    return -10 * (pixels - colors).square().mean().log10().item()


if __name__ == "__main__":
    dataset = ngp.load_dataset(sys.argv[1], downscale=int(sys.argv[2]))
    print(*(psnr_after(dataset, int(sys.argv[3]), for_gpu) for for_gpu in (True, False)))
