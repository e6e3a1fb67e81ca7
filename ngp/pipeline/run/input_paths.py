"""Where a run's dataset is, and the photos or the video that it was made from.

Paths name people and their clients, so the checkpoint, which is for sharing, holds none. They are
in a file beside it, and in memory in `Scene.provenance`.
"""

import json
import os
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from ngp.errors import NgpWarning
from ngp.io.files.atomic import write_atomically
from ngp.io.paths import absolute_path, exists

PATH_KEYS = ("dataset", "capture")  # of `Scene.provenance`

_SUFFIX = ".inputs.json"
INPUTS_NAME = f"checkpoint{_SUFFIX}"

_FORMAT, _FORMAT_VERSION = "fused-ngp-inputs", 1
_N_SAMPLED_FILES, _N_SAMPLED_BYTES = 16, 1 << 16
_N_LEVELS_SEARCHED = 3


def write_inputs(checkpoint: Path, provenance: dict[str, Any]) -> None:
    """Keep the paths in `provenance` beside `checkpoint`. Another program's file there stays."""
    file = checkpoint.with_suffix(_SUFFIX)
    inputs = {
        key: _record(absolute_path(provenance[key]), absolute_path(file.parent))
        for key in PATH_KEYS
        if key in provenance
    }
    if os.path.lexists(file):
        if _read(file) is None:
            message = f"{file} is not ours to replace, so {checkpoint} will not find its dataset."
            warnings.warn(message, NgpWarning, stacklevel=3)
            return
    elif not inputs:
        return
    document = {"format": _FORMAT, "format_version": _FORMAT_VERSION, **inputs}
    write_atomically(file, f"{json.dumps(document, indent=2)}\n".encode())


def find_inputs(checkpoint: Path, provenance: dict[str, Any]) -> dict[str, str]:
    """The paths for the `provenance` that `checkpoint` holds: where each input is, or last was."""
    checkpoint = absolute_path(checkpoint)
    if "dataset" in provenance:  # Up to format 2, the checkpoint itself holds the path.
        path, own = Path(provenance["dataset"]), checkpoint.with_name("scene")
        is_own = path.name == own.name and exists(own / "poses.json")
        places = [own, path] if is_own else [path, *_nearby(path, checkpoint.parent)]
        return {"dataset": str(next(filter(exists, places), path))}
    # A link to a checkpoint finds the inputs of its target, and a copy in the run those of the run.
    for file in (checkpoint, checkpoint.resolve(), checkpoint.with_name("checkpoint")):
        if stored := _read(file.with_suffix(_SUFFIX)):
            with suppress(KeyError, TypeError, ValueError):
                return {k: str(_find(stored[k], file.parent)) for k in PATH_KEYS if k in stored}
    return {}


def _read(file: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        stored: dict[str, Any] = json.loads(file.read_bytes())
        if (stored["format"], stored["format_version"]) == (_FORMAT, _FORMAT_VERSION):
            return stored
    return None


def _record(path: Path, folder: Path) -> dict[str, Any]:
    try:
        relative = Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another drive
        relative = str(path)
    return {"path": str(path), "relative_path": relative, "fingerprint": _fingerprint(path)}


def _find(record: dict[str, Any], folder: Path) -> Path:
    path = Path(record["path"])
    moved_along = [absolute_path(f / record["relative_path"]) for f in (folder, folder.resolve())]
    places = list(filter(exists, [*moved_along, path]))
    for place in places or filter(exists, _nearby(path, folder)):
        if _fingerprint(place) == record["fingerprint"]:
            return path if exists(path) and place.samefile(path) else place
    # It has changed. A dataset outside the run is likelier to have stayed than to have come along.
    is_outside = record["relative_path"].startswith("..")
    return places[-1 if is_outside else 0] if places else path


def _nearby(path: Path, folder: Path) -> list[Path]:
    """What has the last one or two parts of `path`, in `folder` or a little above it."""
    bases = [folder, *folder.parents][: 1 + _N_LEVELS_SEARCHED]
    return [base.joinpath(*path.parts[-n:]) for n in (2, 1) for base in bases]


def _fingerprint(path: Path) -> str:
    """Tells a file or a folder from another of the same name, by how its first few files begin."""
    crc = 0
    for file in islice(_files_in(path), _N_SAMPLED_FILES):
        with suppress(OSError), file.open("rb") as stream:
            crc = zlib.crc32(stream.read(_N_SAMPLED_BYTES), crc)
    return f"{crc:08x}"


def _files_in(path: Path) -> Iterator[Path]:
    if os.path.isfile(path):
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if "checkpoint.safetensors" in names:  # A run inside its dataset changes with every save.
            folders.clear()
            continue
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, files)
