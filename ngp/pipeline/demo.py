"""The whole pipeline on the scene that ships with the package."""

import os
from pathlib import Path

import torch

from ngp.errors import InputError
from ngp.io.atomic import check_writable
from ngp.pipeline.bundled import DEMO_SCENE
from ngp.pipeline.camera_paths import camera_path
from ngp.pipeline.checkpoint import is_run, load
from ngp.pipeline.evaluation import Scores, evaluate
from ngp.pipeline.export import export
from ngp.pipeline.frames import write_frames
from ngp.pipeline.results import RESULTS_NAME, read_results, record_scores
from ngp.pipeline.run_folder import VIDEO_NAME
from ngp.pipeline.training import DEFAULT_SECONDS, train

__all__ = ["DEMO_FOLDER", "MESH_NAME", "run_demo"]

DEMO_FOLDER = Path("runs/demo")
MESH_NAME = "mesh.glb"


def run_demo(
    out: str | os.PathLike[str] = DEMO_FOLDER,
    *,
    seconds: float = DEFAULT_SECONDS,
    n_frames: int | None = None,
    device: torch.device | str = "cpu",
    progress: bool = True,
) -> Scores:
    """Train the demo scene into the run folder `out`, add orbit.mp4 and mesh.glb, and score it.

    An earlier demo in `out` is replaced. A run of any other dataset is not.
    """
    if is_run(out) and not _is_demo(out):
        raise InputError(f"{out} holds a run of another dataset. Choose another folder.")
    folder = Path(out).expanduser()
    video, mesh, results = (folder / name for name in (VIDEO_NAME, MESH_NAME, RESULTS_NAME))
    if os.path.lexists(results) and not read_results(folder):
        raise InputError(f"The demo would replace {results}. Move it, or choose another folder.")
    check_writable(video)
    check_writable(mesh)
    scene = train(
        DEMO_SCENE, out, seconds=seconds, device=device, overwrite=True, progress=progress
    )
    write_frames(scene, camera_path(scene, n_frames=n_frames), video, progress=progress)
    export(scene, mesh, progress=progress)
    scores = evaluate(scene, progress=progress)
    record_scores(out, scene, scores)
    return scores


def _is_demo(run: str | os.PathLike[str]) -> bool:
    # Only the path's tail is compared, since the package may have moved or been installed anew.
    return Path(load(run).provenance.get("dataset", "")).parts[-2:] == DEMO_SCENE.parts[-2:]
