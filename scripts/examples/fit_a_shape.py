"""Fit a sphere's shape and colours to 20 pictures of a mesh, two in each step.

    python scripts/examples/fit_a_shape.py [MESH] [--out FILE.png]

The picture shows the mesh above the result.
"""

import argparse
import math
import time

import torch
from fit_a_camera import in_unit_cube, pebble
from torch import Tensor

import ngp
from ngp import mesh as meshes
from ngp.mesh import Mesh, PointLight, Soft, render

LIGHT = PointLight([0, 0, -3])


def cameras_around(n: int, size: int) -> ngp.Cameras:
    height, angle = torch.linspace(-0.8, 0.8, n), torch.arange(n) * math.pi * (3 - 5**0.5)
    eyes = torch.stack([angle.sin(), height.tan(), angle.cos()], dim=1) * height.cos()[:, None]
    return ngp.Cameras.look_at(
        2.7 * eyes, [0, 0, 0], [0, 1, 0], width=size, height=size, fov_y_degrees=60
    )


def fit(target: Mesh, size: int = 128, level: int = 4, n_steps: int = 2000) -> Mesh:
    torch.manual_seed(0)
    cameras, soft = (
        cameras_around(20, size),
        Soft(sigma=(size / 200) ** 2, n_layers=50, softness=0.01),
    )
    photos = render(target, cameras, light=LIGHT, soft=soft)
    sphere = meshes.icosphere(level)
    vertices = sphere.vertices.clone().requires_grad_()
    colors = torch.full_like(vertices, 0.5, requires_grad=True)
    optimizer = torch.optim.SGD(
        [{"params": vertices}, {"params": colors, "lr": 10.0}], lr=1.0, momentum=0.9
    )
    mesh = Mesh(vertices, sphere.faces, colors)  # It holds the tensors, and so follows the steps.
    for _ in range(n_steps):
        views = torch.randperm(len(cameras))[:2]
        errors = (render(mesh, cameras[views], light=LIGHT, soft=soft) - photos[views]).square()
        loss = errors[..., :3].mean() + errors[..., 3].mean() + meshes.edge_loss(mesh)
        loss = loss + meshes.laplacian_loss(mesh) + 0.01 * meshes.normal_consistency_loss(mesh)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return mesh


def distance(a: Mesh, b: Mesh) -> float:
    """The root mean square distance between two surfaces."""
    clouds = (meshes.sample_surface(mesh, 20_000)[0] for mesh in (a, b))
    return (meshes.chamfer_distance(*clouds) / 2).sqrt().item()


def side_by_side(a: Mesh, b: Mesh) -> Tensor:
    rows = [render(mesh, cameras_around(4, 256), light=LIGHT, antialias=True) for mesh in (a, b)]
    return torch.cat([torch.cat(list(row), dim=1) for row in rows])[..., :3]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mesh", nargs="?")
    parser.add_argument("--out", default="fit_a_shape.png")
    options = parser.parse_args()
    target = in_unit_cube(ngp.io.read_mesh(options.mesh) if options.mesh else pebble())
    start = time.perf_counter()
    fitted = fit(target)
    print(f"{time.perf_counter() - start:.0f} s; distance {distance(target, fitted):.3f}")
    ngp.io.write_image(options.out, side_by_side(target, fitted))
