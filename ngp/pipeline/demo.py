"""The whole pipeline on the scene that ships with the package."""

import hashlib
import json
import os
import warnings
from pathlib import Path

import torch

from ngp.errors import InputError, NgpWarning
from ngp.io.files.atomic import write_atomically
from ngp.io.files.json_file import read_json
from ngp.io.files.outputs import claim_file
from ngp.mesh.extraction.baking import why_no_atlas
from ngp.pipeline.bundled import DEMO_SCENE
from ngp.pipeline.evaluation.scoring import Scores, evaluate
from ngp.pipeline.export import export
from ngp.pipeline.run.checkpoint import is_run, load_with_version
from ngp.pipeline.run.folder import PREVIEW_NAME, VIDEO_NAME
from ngp.pipeline.run.results import RESULTS_NAME, read_results, record_scores
from ngp.pipeline.run.resume import DEFAULT_SECONDS, STATE_NAME
from ngp.pipeline.train import train
from ngp.pipeline.video.camera_paths import camera_path
from ngp.pipeline.video.frames import write_frames

DEMO_FOLDER = Path("runs/demo")
MESH_NAME = "mesh.glb"

# Marks a demo. It has digests of the video and the mesh, to tell them from the user's own.
_RECORD_NAME = ".demo.json"
_FIRST_RECORDED_VERSION = 3  # of the checkpoint. A demo with an older one left no record.


def run_demo(
    out: str | os.PathLike[str] = DEMO_FOLDER,
    *,
    seconds: float = DEFAULT_SECONDS,
    n_frames: int | None = None,
    device: torch.device | str = "cpu",
    progress: bool = True,
) -> Scores:
    """Train the demo scene into the run folder `out`, add orbit.mp4 and mesh.glb, and score it.

    An earlier demo in `out` is replaced. Any other run or file is not.
    """
    folder = Path(out).expanduser()
    video, mesh, record = (folder / name for name in (VIDEO_NAME, MESH_NAME, _RECORD_NAME))
    with claim_file(video), claim_file(mesh):
        _check_nothing_is_lost(folder)

        def note_outputs() -> None:
            digests = {file.name: _digest(file) for file in (video, mesh) if file.exists()}
            write_atomically(record, json.dumps(digests).encode())

        scene = train(
            DEMO_SCENE,
            out,
            seconds=seconds,
            device=device,
            overwrite=True,
            progress=progress,
            on_step=lambda trainer: note_outputs() if trainer.n_steps == 1 else None,
        )
        write_frames(scene, camera_path(scene, n_frames=n_frames), video, progress=progress)
        note_outputs()
        if reason := why_no_atlas():
            warnings.warn(f"The demo has no mesh. {reason}", NgpWarning, stacklevel=2)
        else:
            export(scene, mesh, progress=progress)
        note_outputs()
    scores = evaluate(scene, progress=progress)
    record_scores(out, scene, scores)
    return scores


def _check_nothing_is_lost(folder: Path) -> None:
    record, is_unrecorded = folder / _RECORD_NAME, False
    if is_run(folder):
        scene, version = load_with_version(folder, torch.device("cpu"))
        # Only the path's tail is compared, since the package may have moved or been installed anew.
        if Path(scene.provenance.get("dataset", "")).parts[-2:] != DEMO_SCENE.parts[-2:]:
            raise InputError(f"{folder} holds a run of another dataset. Choose another folder.")
        is_unrecorded = not record.exists()
        if is_unrecorded and version >= _FIRST_RECORDED_VERSION:
            raise InputError(f"{folder} holds a run that is not a demo. Choose another folder.")
    digests = read_json(record) if record.exists() else {}
    is_own = {
        STATE_NAME: is_run(folder),
        PREVIEW_NAME: is_run(folder),
        RESULTS_NAME: bool(read_results(folder)),
        _RECORD_NAME: digests.keys() <= {VIDEO_NAME, MESH_NAME},
    }
    for file in (folder / VIDEO_NAME, folder / MESH_NAME):
        is_plain = file.is_file() and not file.is_symlink()
        is_own[file.name] = is_plain and (is_unrecorded or digests.get(file.name) == _digest(file))
    for name, may_go in is_own.items():
        if not may_go and os.path.lexists(folder / name):
            raise InputError(
                f"The demo would replace {folder / name}, which is not from an earlier demo. "
                "Move it, or choose another folder."
            )


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
