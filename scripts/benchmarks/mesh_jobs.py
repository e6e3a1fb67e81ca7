"""Jobs written for PyTorch3D, which mesh.py runs on it and on our front end. Each prints JSON.

    python -m ngp.compat scripts/benchmarks/mesh_jobs.py JOB MESH.obj [REPEATS]

The mesh must have a texture. This file also runs on the Python 3.9 of PyTorch3D's environment.
"""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from pytorch3d import loss as losses
from pytorch3d import renderer as p3d
from pytorch3d.io import load_objs_as_meshes
from pytorch3d.ops import sample_points_from_meshes
from pytorch3d.structures import Meshes
from pytorch3d.utils import ico_sphere
from torch import Tensor

BLUR = math.log(1 / 1e-4 - 1) * 1e-4
LIGHTS = p3d.PointLights(location=[[0.0, 0.0, -3.0]])
TRUE_EYE, FIRST_EYE = torch.tensor([[1.4, 0.6, -2.2]]), torch.tensor([[2.1, 1.3, -1.9]])


def load(path: str, texture_side: int = 0) -> Meshes:
    """The mesh in the cube [-1, 1]^3."""
    mesh = load_objs_as_meshes([path])
    centered = mesh.verts_packed() - mesh.verts_packed().mean(0)
    textures = mesh.textures
    if texture_side:
        maps = torch.nn.functional.interpolate(textures.maps_padded().movedim(3, 1), texture_side)
        maps = maps.movedim(1, 3).contiguous().requires_grad_()
        textures = p3d.TexturesUV(maps, textures.faces_uvs_list(), textures.verts_uvs_list())
    return Meshes([centered / centered.abs().max()], mesh.faces_list(), textures)


def renderer(size: int, n_layers: int, **settings: bool) -> p3d.MeshRenderer:
    """Phong's shading: hard with one layer, and soft with more."""
    soft, cameras = n_layers > 1, p3d.FoVPerspectiveCameras()
    raster = p3d.RasterizationSettings(size, BLUR * soft, n_layers, **settings)
    shader = (p3d.SoftPhongShader if soft else p3d.HardPhongShader)(cameras=cameras, lights=LIGHTS)
    return p3d.MeshRenderer(p3d.MeshRasterizer(cameras, raster), shader)


def seen_from(eye: Tensor) -> dict[str, Tensor]:
    rotation = p3d.look_at_rotation(eye)
    return {"R": rotation, "T": -(eye[:, None] @ rotation)[:, 0]}


def timed(step: Callable[[], Tensor], repeats: int) -> dict[str, float]:
    """The median time, and the mean of the picture, by which to see that both drew the same."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        picture = step()
        times.append(time.perf_counter() - start)
    return {"seconds": sorted(times)[len(times) // 2], "mean": picture.mean().item()}


def hard(path: str, repeats: int) -> dict[str, float]:
    mesh, render, pose = load(path), renderer(512, 1), seen_from(TRUE_EYE)
    return timed(lambda: render(mesh, **pose), repeats)


def camera_step(path: str, repeats: int, texture_side: int = 0) -> dict[str, float]:
    """Job C, forward and backward."""
    mesh, render, eye = (
        load(path, texture_side),
        renderer(256, 100),
        FIRST_EYE.clone().requires_grad_(),
    )

    def step() -> Tensor:
        picture = render(mesh, **seen_from(eye))
        (picture - 0.5).square().sum().backward()
        return picture

    before = memory_mb("VmRSS")
    return timed(step, repeats) | {"added_mb": memory_mb("VmHWM") - before}


def memory_mb(key: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) / 1024


def large_texture(path: str, repeats: int) -> dict[str, float]:
    """Job C with a texture of 2048 x 2048, which gets a gradient too."""
    return camera_step(path, repeats, 2048)


def camera_fit(path: str, n_steps: int) -> dict[str, float]:
    """Job C to its end."""
    mesh, render, eye = load(path), renderer(256, 100), FIRST_EYE.clone().requires_grad_()
    target, start = render(mesh, **seen_from(TRUE_EYE)), time.perf_counter()
    optimizer = torch.optim.Adam([eye], lr=0.05)
    for _ in range(n_steps):
        optimizer.zero_grad()
        (render(mesh, **seen_from(eye)) - target).square().sum().backward()
        optimizer.step()
    errors = [(x - TRUE_EYE).norm().item() for x in (FIRST_EYE, eye)]
    return {"seconds": time.perf_counter() - start, "first_error": errors[0], "error": errors[1]}


def shape_fit(path: str, n_steps: int) -> dict[str, float]:
    """Job E: a sphere's shape and colours from 20 pictures, two in each step."""
    torch.manual_seed(0)
    mesh, sphere = load(path), ico_sphere(4)
    R, T = p3d.look_at_view_transform(
        2.7, torch.linspace(0, 360, 20), torch.linspace(-180, 180, 20)
    )
    cameras = [p3d.FoVPerspectiveCameras(R=R[[k]], T=T[[k]]) for k in range(20)]
    render = renderer(128, 50, perspective_correct=False)
    targets = [render(mesh, cameras=camera) for camera in cameras]

    offsets = torch.zeros_like(sphere.verts_packed()).requires_grad_()
    colors = torch.full((1, len(offsets), 3), 0.5, requires_grad=True)
    optimizer, start = torch.optim.SGD([offsets, colors], lr=1.0, momentum=0.9), time.perf_counter()
    for _ in range(n_steps):
        fitted = sphere.offset_verts(offsets)
        fitted.textures = p3d.TexturesVertex(colors)
        loss = losses.mesh_edge_loss(fitted) + losses.mesh_laplacian_smoothing(fitted)
        loss = loss + 0.01 * losses.mesh_normal_consistency(fitted)
        for k in torch.randperm(20)[:2].tolist():
            errors = (render(fitted, cameras=cameras[k]) - targets[k]).square()
            loss = loss + (errors[..., :3].mean() + errors[..., 3].mean()) / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    seconds = time.perf_counter() - start

    found = torch.cat([render(fitted, cameras=camera)[..., 3] for camera in cameras]) > 0.5
    wanted = torch.cat(targets)[..., 3] > 0.5
    clouds = (sample_points_from_meshes(x, 50_000) for x in (fitted, mesh))
    return {
        "seconds": seconds,
        "silhouette_iou": ((found & wanted).sum() / (found | wanted).sum()).item(),
        "rms_distance": (losses.chamfer_distance(*clouds)[0] / 2).sqrt().item(),
    }


if __name__ == "__main__":
    job = {x.__name__: x for x in (hard, camera_step, large_texture, camera_fit, shape_fit)}[
        sys.argv[1]
    ]
    print(json.dumps(job(sys.argv[2], int(sys.argv[3]) if len(sys.argv) > 3 else 1)))
