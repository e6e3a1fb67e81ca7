"""Times each kernel against its reference, through the modules that a user calls."""

from collections.abc import Iterator
from functools import partial

import torch

import ngp
from ngp.native.training import Batch, ErrorSums, LossWeights, PixelPool, Priors
from ngp.nn import SparseAdam
from ngp.ops.training.draw_rays import draw_rays
from ngp.ops.training.error_map import update_error_map
from ngp.ops.training.photo_loss import photo_loss
from ngp.ops.volume.occupancy import occupancy_clearance, occupancy_probes
from ngp.ops.volume.resize import resize
from scripts.gpu_check.timing import Bench, Work, there_and_back, training

Cases = Iterator[tuple[str, Work]]


def both_ways(title: str, forward: Work, *leaves: torch.Tensor) -> Cases:
    yield f"{title}, forward", torch.no_grad()(forward)
    yield f"{title}, forward and backward", there_and_back(forward, *leaves)


def field_cases(bench: Bench) -> Cases:
    field, *rays = bench.fog()
    grid, mlp = field.grid, field.sample_mlp
    points = torch.rand(bench.n_items, 3, device=bench.device)
    moving, features = points.clone().requires_grad_(), grid(points).detach()
    yield from both_ways("Hash grid, by the points", lambda: grid(moving), moving)
    yield "Hash grid with its table's Adam", training(grid, lambda: grid(points), SparseAdam)
    yield from both_ways("MLP 32-64-16", lambda: mlp(features), mlp.weights)
    yield from both_ways("Harmonics", lambda: ngp.nn.SphericalHarmonics()(moving), moving)
    features.grad = torch.randn_like(features)
    yield "Adam, dense", SparseAdam([features]).step

    def march() -> ngp.volume.Samples:
        return ngp.volume.march(*rays, field.occupancy, step=field.step)

    yield "March", march
    samples = march()
    densities = torch.rand_like(samples.arcs, requires_grad=True)
    yield from both_ways(
        "Composite",
        lambda: ngp.volume.composite(samples, densities, samples.points).color,
        densities,
    )
    yield from both_ways("Fused path", lambda: field(*rays).color, *field.weights())
    yield "Fused path with Adam", training(field, lambda: field(*rays).color, SparseAdam)

    side = 4 if bench.tiny else 256
    camera = ngp.Cameras.look_at(
        [[0, -3, 0]], [0, 0, 0], [0, 0, 1], width=side, height=side, fov_y_degrees=40
    )
    scene = ngp.Scene(field, ngp.Bounds([0, 0, 0], 1), camera)
    yield f"Frame of {side} x {side}", lambda: scene.render(camera)
    occupied = torch.rand_like(field.occupancy.density) < 0.01
    yield "Occupancy clearance", lambda: occupancy_clearance(occupied, 24)
    yield "Occupancy probes", lambda: occupancy_probes(field.occupancy.clearance, 0, 0.1, 0, 0)


def picture_cases(bench: Bench) -> Cases:
    side, n_rays = (8, 8) if bench.tiny else (1024, bench.n_items // 8)
    with bench.device:
        camera = torch.tensor(
            [[*torch.eye(3, 4).flatten().tolist(), *[side] * 4, *[0] * 7, side, side]]
        )
        pixels = torch.randint(256, (side * side, 4), dtype=torch.uint8)
        pool = PixelPool(
            camera, torch.tensor([[0, 0]]), pixels, torch.rand(side * side // 64), 1, 8
        )
        color, opacity = torch.rand(n_rays, 3, requires_grad=True), torch.rand(n_rays)
        picture = torch.rand(side // 2, side // 2, 3)
    draw = partial(draw_rays, pool, n_rays, 0, 1, opacity[0].double(), 0.02)
    yield "Draw rays", draw
    rays, priors = draw(), Priors(pool.cameras, pool.starts)
    rendered, batch = (color, opacity, opacity, opacity), Batch.of(rays)
    loss = partial(photo_loss, LossWeights(0.01), priors, batch, rendered)
    yield "Loss", there_and_back(lambda: loss()[0], color)
    noted = ErrorSums(pool.errors), 0.4, pool.cameras, batch, rays.slots, loss()[1]
    yield "Error map", partial(update_error_map, *noted)
    yield "Resize", lambda: resize(picture, side, side)


def mesh_cases(bench: Bench) -> Cases:
    side, level = (8, 0) if bench.tiny else (256, 4)
    camera = ngp.Cameras.look_at(
        [0, 0, 3], [0, 0, 0], [0, 1, 0], width=side, height=side, fov_y_degrees=50
    )
    ball, light = ngp.mesh.icosphere(level).to(bench.device), ngp.mesh.PointLight([1, 2, 3])
    ball.vertices.requires_grad_()
    for title, soft in (("Hard mesh", None), ("Soft mesh", ngp.mesh.Soft())):
        yield from both_ways(
            title, partial(ngp.mesh.render, ball, camera, light=light, soft=soft), ball.vertices
        )


def main(bench: Bench) -> None:
    bench.heading("Reference")
    for title, work in (*field_cases(bench), *picture_cases(bench), *mesh_cases(bench)):
        with ngp.ops.use_backend("cuda"):
            ours = bench.milliseconds(work)
        with ngp.ops.use_backend("reference"):
            bench.compare(title, ours, bench.milliseconds(work))
