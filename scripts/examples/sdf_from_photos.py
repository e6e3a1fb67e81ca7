"""Reconstruct a signed distance field from photos, in the manner of NeuS (Wang et al. 2021).

python scripts/examples/sdf_from_photos.py [SCENE] --steps 1000 --out surface.ply [--seen]

The photos must be transparent around their object, as those of the demo scene are.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

import ngp

DEMO_SCENE = Path(__file__).resolve().parents[2] / "assets" / "demo"
FIRST_SHARPNESS, LAST_SHARPNESS = 15.0, 150.0  # one over the surface's thickness
EIKONAL_WEIGHT = 0.01
N_LEVELS, N_CELLS = 8, 32  # of the hash grid, and along the occupancy grid


class Surface(nn.Module):
    """A shape and its colours in [-1, 1]^3. It starts as a ball."""

    def __init__(self, resolution: int) -> None:
        super().__init__()
        self.resolution, self.sharpness = resolution, FIRST_SHARPNESS
        self.grid = ngp.nn.HashGrid(
            n_levels=N_LEVELS,
            log2_table_size=15,
            base_resolution=4,
            finest_resolution=resolution,
            box=[[-1, -1, -1], [1, 1, 1]],
        )
        self.geometry = ngp.nn.FusedMLP(self.grid.n_outputs, 1 + 13, activation="softplus")
        self.color = ngp.nn.FusedMLP(13 + 3, 3, output_activation="sigmoid")
        self.occupancy = ngp.volume.OccupancyGrid(N_CELLS)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Signed distances [S], and features [S, 13] for the colour."""
        hidden = self.geometry(self.grid(points))
        return points.norm(dim=1) - 0.5 + hidden[:, 0], hidden[:, 1:]

    @torch.no_grad()
    def sample(self, n: int, reach: float = 1.0) -> Tensor:
        """The distances [n, n, n] on a grid from `-reach` to `reach`."""
        axis = torch.linspace(-reach, reach, n)
        slabs = torch.cartesian_prod(axis, axis, axis).split(n * n)
        return torch.stack([self(points)[0] for points in slabs]).view(n, n, n)

    def update_occupancy(self) -> None:
        """Rays need samples only in the cells that the surface and its blur pass through."""
        distances = self.sample(N_CELLS, reach=1 - 1 / N_CELLS)
        self.occupancy.set_occupied(distances.abs() < 2 / N_CELLS + 4 / self.sharpness)

    def render(
        self, origins: Tensor, directions: Tensor, jitter: Tensor | None = None
    ) -> tuple[ngp.volume.Composited, Tensor]:
        """What R rays gather, and the distance's slopes [S, 3] at their samples."""
        samples = ngp.volume.march(
            origins, directions, self.occupancy, step=2 / self.resolution, jitter=jitter
        )
        points = (2 * samples.points - 1).requires_grad_()
        distances, features = self(points)
        (slopes,) = torch.autograd.grad(distances.sum(), points, create_graph=True)
        colors = self.color(torch.cat([features, normalize(slopes)], dim=1))

        # NeuS's equation 13, from the distances at which a ray enters and leaves each step.
        change = (slopes * directions[samples.ray_indices]).sum(dim=1) * samples.lengths
        enters, leaves = (
            (self.sharpness * (distances + x * change)).sigmoid() for x in (-0.5, 0.5)
        )
        alphas = ((enters - leaves) / (enters + 1e-5)).clamp_min(0)
        return ngp.volume.composite_alphas(samples, alphas, colors), slopes


def fit(sampler: ngp.RaySampler, n_steps: int, resolution: int = 128, n_rays: int = 512) -> Surface:
    """From coarse to fine: the surface sharpens, and the grid's finer levels join in."""
    surface = Surface(resolution)
    optimizer = ngp.nn.SparseAdam(surface.parameters())
    for step in range(n_steps):
        progress = step / n_steps
        surface.sharpness = FIRST_SHARPNESS * (LAST_SHARPNESS / FIRST_SHARPNESS) ** progress
        surface.grid.n_active_levels = min(N_LEVELS, 4 + int(10 * progress))
        optimizer.param_groups[0]["lr"] = 0.01 * min(1, 20 * progress + 0.05, 2.1 - 2 * progress)
        if step % 16 == 0:
            surface.update_occupancy()

        batch = sampler.draw(n_rays)
        rays, slopes = surface.render(batch.origins, batch.directions, batch.jitter)
        loss = sampler.loss(batch, rays) + EIKONAL_WEIGHT * (slopes.norm(dim=1) - 1).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return surface


def box_of(bounds: ngp.Bounds) -> ngp.Box:
    return ngp.Box(bounds.center, [2 * bounds.radius] * 3)


def zero_level(surface: Surface, bounds: ngp.Bounds) -> ngp.mesh.Mesh:
    """A closed mesh in the dataset's frame. Where no photo looked, it is the field's guess."""
    return ngp.mesh.marching_cubes(surface.sample(surface.resolution), box=box_of(bounds))


def seen_part(surface: Surface, bounds: ngp.Bounds, cameras: ngp.Cameras) -> ngp.mesh.Mesh:
    """Only what the `cameras` see, fused from the depths that the field renders for them."""
    cameras, depths = cameras.resized(surface.resolution, surface.resolution), []
    for camera in cameras:
        origins, directions = (x.reshape(-1, 3) for x in camera.rays())
        rays, _ = surface.render(bounds.normalize(origins).float(), directions.float())
        ahead = directions.float() @ camera.world_from_camera[0, :3, 2].float()
        depth = bounds.radius * rays.depth.detach() * ahead
        depths.append(depth.where(rays.opacity > 0.5, torch.inf).view(surface.resolution, -1))
    return ngp.mesh.fuse_depths(
        cameras, torch.stack(depths), box_of(bounds), resolution=surface.resolution
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", nargs="?", default=DEMO_SCENE)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--out", default="surface.ply")
    parser.add_argument("--seen", action="store_true", help="keep only what the photos show")
    options = parser.parse_args()
    torch.manual_seed(0)
    photos = ngp.load_dataset(options.scene).train.load()
    sampler = ngp.RaySampler(photos)
    if sampler.bounds.contracted:
        parser.error("the photos' transparency does not enclose an object")
    surface, bounds = fit(sampler, options.steps), sampler.bounds
    mesh = (
        seen_part(surface, bounds, photos.cameras) if options.seen else zero_level(surface, bounds)
    )
    ngp.io.write_mesh(options.out, mesh)
    print(f"Wrote {options.out}, at a training PSNR of {sampler.psnr:.1f} dB")
