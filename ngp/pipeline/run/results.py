"""results.json: what a run is and how it scored, for scripts that should not open a checkpoint."""

import json
import math
import os
import warnings
import zlib
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ngp.errors import InputError, NgpWarning
from ngp.io.files.atomic import write_atomically
from ngp.io.files.outputs import claim_folder
from ngp.io.paths import absolute_path, exists
from ngp.ops import current_backend
from ngp.pipeline.distributed.ranks import current_ranks, own_rank
from ngp.pipeline.evaluation.scoring import Scores
from ngp.pipeline.scene.provenance import has_refined_poses, held_out_cameras
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.training.trainer import Trainer

RESULTS_NAME = "results.json"

_HEADER = {"format": "fused-ngp-results", "format_version": 2}
_SCORED_FILES = "mesh", "splats"  # the conditions that name a file in place of the field


def write_results(folder: Path, trainer: Trainer, budget: tuple[float | None, int | None]) -> None:
    """Describe the run as it stands. Scores of other weights are dropped."""
    scene, earlier = trainer.scene, read_results(folder) or {}
    is_same = _describes(earlier, scene)
    results = {
        **_HEADER,
        **{key: scene.provenance[key] for key in ("dataset", "downscale", "holdout", "seed")},
        "n_train": len(scene.cameras),
        "n_test": len(held_out_cameras(scene)),
        "refined_poses": has_refined_poses(scene),
        "config": scene.provenance["config"],
        "budget": {"seconds": budget[0], "steps": budget[1]},
        "backend": current_backend(scene.device),
        "n_ranks": current_ranks().size,
        "finished": trainer.done,
        "step": scene.step,
        "seconds": scene.seconds,
        "n_samples": trainer.n_samples,
        "training_psnr": trainer.psnr,
        "scores": _with_dataset(earlier, scene)["scores"] if is_same else [],
    }
    _write(folder, results)


def record_scores(
    run: str | os.PathLike[str],
    scene: Scene,
    scores: Scores,
    dataset: str | os.PathLike[str] | None = None,
    *,
    mesh: str | os.PathLike[str] | None = None,
    splats: str | os.PathLike[str] | None = None,
    background: str = "white",
    preview: bool = False,
) -> None:
    """Add `scores` to the results of `run`, as `ngp eval` does.

    The other arguments are those that `evaluate` was given, and earlier scores under the same ones
    are replaced. Nothing happens unless `run` is a folder whose results describe `scene`. If it is
    read-only or being trained, there is a warning.
    """
    folder = Path(run).expanduser()
    if own_rank() or not read_results(folder):
        return
    given = zip(_SCORED_FILES, (mesh, splats), strict=True)
    files = {kind: absolute_path(file) for kind, file in given if file}
    conditions = {
        "dataset": str(absolute_path(dataset)) if dataset else scene.provenance.get("dataset"),
        "background": background,
        "preview": preview,
        **{kind: str(file) for kind, file in files.items()},
        "aligned": scores.aligned,
    }
    figures = {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in asdict(scores).items()
        if key not in conditions
    }
    figures |= {f"{kind}_crc32": _checksum(file) for kind, file in files.items()}
    try:
        with claim_folder(folder):
            if (results := read_results(folder)) and _describes(results, scene):
                results = _with_dataset(results, scene)
                others = [old for old in results["scores"] if old["conditions"] != conditions]
                scored = [*others, {"conditions": conditions, **figures}]
                _write(folder, results | {"scores": scored})
    except InputError as error:
        warnings.warn(f"The scores are not kept in {RESULTS_NAME}. {error}", NgpWarning, 2)


def forget_file_scores(run: str | os.PathLike[str], file: Path) -> None:
    """Drop from the results of `run`, if it is one, the scores of a `file` that was replaced."""
    folder, replaced = Path(run).expanduser(), os.path.realpath(file)

    def is_kept(entry: dict[str, Any]) -> bool:
        return all(os.path.realpath(scored) != replaced for scored in _files_of(entry).values())

    if (results := read_results(folder)) and not all(map(is_kept, results["scores"])):
        # A run that is being trained drops them itself, and a read-only one has their checksums.
        with suppress(InputError), claim_folder(folder):
            if results := read_results(folder):
                _write(folder, results | {"scores": list(filter(is_kept, results["scores"]))})


def read_results(folder: Path) -> dict[str, Any] | None:
    """None if the file is missing, or is not one that fused-ngp wrote up to this release."""
    try:
        results = json.loads((folder / RESULTS_NAME).read_bytes())
        is_ours = results["format"] == _HEADER["format"] and results["format_version"] in (1, 2)
        is_whole = all(isinstance(entry["conditions"], dict) for entry in results["scores"])
    except (OSError, ValueError, AttributeError, KeyError, TypeError, RecursionError):
        return None
    return results if is_ours and is_whole else None


def _describes(results: dict[str, Any], scene: Scene) -> bool:
    return (results.get("step"), results.get("seconds")) == (scene.step, scene.seconds)


def _with_dataset(results: dict[str, Any], scene: Scene) -> dict[str, Any]:
    """The `results`, with their dataset where it is now."""
    former = results.get("dataset")
    moved = {"dataset": scene.provenance.get("dataset", former)}
    scores = [
        x | {"conditions": x["conditions"] | moved}
        if x["conditions"].get("dataset") == former
        else x
        for x in results["scores"]
    ]
    return results | moved | {"scores": scores}


def _files_of(entry: dict[str, Any]) -> dict[str, Path]:
    return {kind: Path(x) for kind in _SCORED_FILES if (x := entry["conditions"].get(kind))}


def _is_stale(entry: dict[str, Any]) -> bool:
    """Whether it is the score of a file whose place another has taken."""
    return any(
        f"{kind}_crc32" in entry and exists(file) and entry[f"{kind}_crc32"] != _checksum(file)
        for kind, file in _files_of(entry).items()
    )


def _checksum(path: Path) -> str:
    beside = (".mtl", ".png") if path.suffix.lower() == ".obj" else ()
    crc = 0
    for file in (path, *map(path.with_suffix, beside)):
        with suppress(OSError):
            crc = zlib.crc32(file.read_bytes(), crc)
    return f"{crc:08x}"


def _write(folder: Path, results: dict[str, Any]) -> None:
    results = results | _HEADER | {"scores": [x for x in results["scores"] if not _is_stale(x)]}
    # NumPy's scalars, which settings may hold, are stored as plain numbers.
    text = json.dumps(results, indent=2, default=lambda scalar: scalar.item())
    write_atomically(folder / RESULTS_NAME, f"{text}\n".encode())
