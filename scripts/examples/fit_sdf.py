"""Fit a signed distance field to a closed mesh, sphere-trace it, and extract a mesh again.

It needs trimesh. The score is the intersection over union of the two solids.
"""

import argparse
import time
from pathlib import Path

import torch
import trimesh
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from ngp import Box
from ngp.fields import MeshDistance, SignedDistanceField, sphere_trace
from ngp.mesh import marching_cubes


def fit(mesh: trimesh.Trimesh, seconds: float, n_points: int = 500_000) -> SignedDistanceField:
    """The time that the targets take counts towards `seconds`."""
    deadline = time.perf_counter() + seconds
    distance = MeshDistance(torch.tensor(mesh.vertices), torch.tensor(mesh.faces))
    points = distance.training_points(n_points)
    targets, field = distance(points), SignedDistanceField(distance.box)
    left = max(deadline - time.perf_counter(), seconds / 10)
    n_steps = len(field.fit(points, targets, seconds=left, eikonal_weight=0.05))
    print(f"{n_steps} steps in the {left:.1f} s that the targets left")
    return field


@torch.no_grad()
def intersection_over_union(
    field: SignedDistanceField, mesh: trimesh.Trimesh, n_lines: int = 16384
) -> float:
    """At random points on lines along z. One is inside if the mesh crosses its line an odd number
    of times below it, which is exact and owes nothing to the training targets."""
    corners = torch.tensor(mesh.triangles)
    # Each triangle's barycentric coordinates, as linear functions of (x, y, 1).
    flat = torch.cat([corners[..., :2], torch.ones_like(corners[..., :1])], dim=2)
    upright = flat.det().abs() < 1e-14 * mesh.area
    barycentric, heights = flat[~upright].inverse(), corners[~upright, :, 2]
    both = either = 0
    for _ in range(n_lines // 256):
        parts = torch.rand(256, 64, 3, dtype=torch.float64)
        parts[..., :2] = parts[:, :1, :2]
        points = torch.lerp(*field.box, parts)
        weights = torch.einsum(
            "lk,tkc->clt", points[:, 0].index_fill(1, torch.tensor(2), 1), barycentric
        )
        lines, faces = (weights.amin(dim=0) >= 0).nonzero().T
        crossings = (weights[:, lines, faces].T * heights[faces]).sum(dim=1, keepdim=True)
        n_below = torch.zeros(256, 64).index_add(
            0, lines, (crossings < points[lines, :, 2]).float()
        )
        truth, learned = n_below % 2 == 1, field(points) < 0
        both, either = both + (truth & learned).sum(), either + (truth | learned).sum()
    return float(both / either)


@torch.no_grad()
def picture(field: SignedDistanceField, size: int = 512) -> Tensor:
    """[size, size, 3] uint8: the normals, seen along parallel rays with y up."""
    forward = normalize(torch.tensor([-1.0, -0.4, 0.7]), dim=0)
    right = normalize(torch.linalg.cross(forward, torch.tensor([0.0, 1, 0])), dim=0)
    axes = torch.stack([torch.linalg.cross(forward, right), right])
    side, across = (field.box[1] - field.box[0]).max(), torch.linspace(-0.6, 0.6, size)
    origins = (
        field.box.mean(dim=0)
        + side * (torch.cartesian_prod(across, across) @ axes - forward).double()
    )
    depths = sphere_trace(field, origins, forward.expand_as(origins), field.box)
    hit, colors = depths.isfinite(), torch.ones(size * size, 3)
    colors[hit] = (
        normalize(field.slopes(origins[hit] + depths[hit, None] * forward)).float() / 2 + 0.5
    )
    return (255 * colors).byte().view(size, size, 3)


def extract(field: SignedDistanceField, resolution: int = 192) -> trimesh.Trimesh:
    mesh = marching_cubes(field.sample(resolution), box=Box.between(*field.box))
    return trimesh.Trimesh(mesh.vertices, mesh.faces)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mesh", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--out", type=Path, default=Path("runs/fit_sdf"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    mesh = trimesh.load_mesh(options.mesh)
    field = fit(mesh, options.seconds)
    print(f"IoU {intersection_over_union(field, mesh):.4f}")
    Image.fromarray(picture(field).numpy()).save(options.out / "normals.png")
    (again := extract(field)).export(options.out / "mesh.ply")
    print(f"The extracted mesh has {again.volume / abs(mesh.volume):.2%} of the original's volume.")
