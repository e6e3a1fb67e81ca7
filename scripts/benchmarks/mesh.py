"""Time the mesh renderer beside PyTorch3D, its growth with the number of faces, and whole fits.

    python scripts/benchmarks/mesh.py TEXTURED.obj [--peer PYTHON] [--fits]

PYTHON is an interpreter that can import the real PyTorch3D. Both run mesh_jobs.py, each job in a
new process, on as many threads as this one has.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

import ngp
from ngp.mesh import Mesh, PointLight, render

JOBS = Path(__file__).with_name("mesh_jobs.py")
OURS = [sys.executable, "-m", "ngp.compat"]


def run(python: list[str], job: str, mesh: Path, repeats: int) -> dict[str, float]:
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [*python, str(JOBS), job, str(mesh), str(repeats)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout
    return json.loads(output.splitlines()[-1])


def bumpy_torus(n_faces: int) -> Mesh:
    n = round((n_faces / 2) ** 0.5)
    u, v = torch.cartesian_prod(*[torch.arange(n) * 2 * torch.pi / n] * 2).T
    tube = 0.4 + 0.02 * (12 * u).sin() * (9 * v).sin()
    ring = 1 + tube * v.cos()
    vertices = torch.stack([ring * u.cos(), tube * v.sin(), ring * u.sin()], dim=1)
    a = torch.arange(n * n).view(n, n)
    b, c, d = a.roll(-1, 1), a.roll((-1, -1), (0, 1)), a.roll(-1, 0)
    return Mesh(vertices, torch.stack([a, b, c, a, c, d], dim=2).view(-1, 3), vertices.sigmoid())


def frame_seconds(counts: list[int], repeats: int) -> list[float]:
    """For a lit 1080p picture of each number of faces, the median over turns that they take."""
    camera = ngp.Cameras.look_at(
        [0, 2, 2.4], [0, -0.2, 0], [0, 1, 0], width=1920, height=1080, fov_y_degrees=42
    )
    meshes, times = [bumpy_torus(n) for n in counts], torch.empty(repeats, len(counts))
    for turn in range(repeats):
        for k, mesh in enumerate(meshes):
            start = time.perf_counter()
            render(mesh, camera, light=PointLight([2, 3, 2]))
            times[turn, k] = time.perf_counter() - start
    return times.median(0).values.tolist()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("mesh", type=Path)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--fits", action="store_true", help="also run jobs C and E to their ends")
    options = parser.parse_args()

    for job in ("hard", "camera_step"):
        ours = run(OURS, job, options.mesh, 41)
        print(f"{job}: {ours}")
        if options.peer:
            theirs = run([options.peer], job, options.mesh, 1)
            print(f"  PyTorch3D: {theirs}, {theirs['seconds'] / ours['seconds']:.0f} times as long")
    print(f"large_texture: {run(OURS, 'large_texture', options.mesh, 11)}")
    few, many = frame_seconds([100_000, 1_000_000], 9)
    print(f"1080p: {few:.3f} s for 100,000 faces, {many:.3f} s for a million")
    for job, n_steps in (("camera_fit", 200), ("shape_fit", 2000)) if options.fits else ():
        print(f"{job}: {run(OURS, job, options.mesh, n_steps)}")


if __name__ == "__main__":
    main()
