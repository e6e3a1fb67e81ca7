"""Measure the export: its time and memory, held-out PSNR, and the distance to a true surface.

    python scripts/benchmarks/export.py RUN [--truth MESH] [--resolution N]
    python scripts/benchmarks/export.py assets/demo --truth assets/demo/mesh.ply --train 60 --moved

--moved turns the scene, makes it 1,000 times as large, and moves it 5,000,000 units away.
"""

import argparse
import resource
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch

import ngp
from ngp.geometry.lie import SO3
from ngp.mesh import Mesh, render, sample_surface
from ngp.mesh.losses import nearest_points
from ngp.pipeline.evaluation.metrics import psnr
from ngp.pipeline.scene.pictures import photo_picture
from ngp.pipeline.scene.provenance import load_as_trained

TURN = SO3.exp(torch.tensor([0.5, -1.1, 0.8], dtype=torch.float64))


def moved(points: torch.Tensor) -> torch.Tensor:
    return 1000 * points.double() @ TURN.T + torch.tensor([5e6, 4e5, 300], dtype=torch.float64)


def moved_views(views: ngp.io.Views) -> ngp.io.Views:
    poses = views.cameras.world_from_camera.clone()
    poses[:, :3, :3], poses[:, :3, 3] = TURN @ poses[:, :3, :3], moved(views.cameras.centers)
    return replace(views, cameras=replace(views.cameras, world_from_camera=poses))


def mean_distance(start: Mesh, end: Mesh) -> float:
    """To the nearest of two million points on `end`, and so a little more than to its surface."""
    generator = torch.Generator().manual_seed(0)
    queries, _ = sample_surface(start, 50_000, generator=generator)
    points, _ = sample_surface(end, 2_000_000, generator=generator)
    return float((queries - points.to(queries)[nearest_points(queries, points)]).norm(dim=1).mean())


def aliased_psnr(mesh: Mesh, views: ngp.io.Views) -> float:
    pictures = (render(mesh, camera)[0, ..., :3] for camera in views.cameras)
    return fmean(psnr(x, photo_picture(views.image(i), "white")) for i, x in enumerate(pictures))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("source", type=Path, help="a run, or with --train a dataset")
    parser.add_argument("--train", type=float, metavar="SECONDS")
    parser.add_argument("--moved", action="store_true")
    parser.add_argument("--truth", type=Path)
    parser.add_argument("--resolution", type=int)
    parser.add_argument("--refine-steps", type=int)
    parser.add_argument("--out", type=Path, help="keep the mesh in this file")
    args = parser.parse_args()
    if args.moved and not args.train:
        parser.error("--moved needs --train")

    if args.train:
        dataset = ngp.load_dataset(args.source)
        if args.moved:
            dataset = replace(
                dataset, train=moved_views(dataset.train), test=moved_views(dataset.test)
            )
        scene = ngp.train(dataset, seconds=args.train)
    else:
        scene = ngp.load(args.source)
        dataset = load_as_trained(scene, None)
    options = {"resolution": args.resolution, "refine_steps": args.refine_steps}

    def report(out: Path) -> None:
        began = time.perf_counter()
        ngp.export(scene, out, dataset=dataset, **options)
        seconds, peak = (
            time.perf_counter() - began,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        mesh = ngp.io.read_mesh(out)
        print(f"{len(mesh.faces):,} faces, {seconds:.0f} s, peak {peak / 2**20:.2f} GiB")
        print(f"  {ngp.evaluate(scene, dataset, mesh=mesh, progress=False)}")
        if not scene.bounds.contracted:
            print(f"  Without antialiasing {aliased_psnr(mesh, dataset.test):.2f} dB")
        if args.truth:
            truth = ngp.io.read_mesh(args.truth)
            diagonal = float((truth.vertices.amax(0) - truth.vertices.amin(0)).norm())
            if args.moved:
                truth, diagonal = truth.replace(vertices=moved(truth.vertices)), 1000 * diagonal
            there, back = mean_distance(mesh, truth), mean_distance(truth, mesh)
            print(
                f"  Of the diagonal {there / diagonal:.3%} to the truth {back / diagonal:.3%} back"
            )

    with TemporaryDirectory() as folder:
        report(args.out or Path(folder) / "mesh.glb")


if __name__ == "__main__":
    main()
