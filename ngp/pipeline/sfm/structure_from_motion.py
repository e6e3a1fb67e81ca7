"""Camera poses and sparse points from pictures, by COLMAP in a process of its own.

COLMAP aborts its process on some errors, and on macOS its OpenMP cannot live beside torch's.
"""

import json
import math
import os
import signal
import subprocess
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch

from ngp.errors import InputError, NgpError
from ngp.io.datasets.colmap_files import read_cameras, read_images, read_points
from ngp.io.images.exif_lens import Lens
from ngp.pipeline.processes import kill
from ngp.pipeline.progress import ProgressBar
from ngp.pipeline.sfm import colmap_worker

_SPARE_BYTES = 1 << 25  # With less room than this after a failure, the disk is taken for its cause.
_N_LOG_LINES = 40


class Picture(NamedTuple):
    """A file in the work folder's `images`. Its mask, if it has one, is `masks`/NAME.png."""

    name: str
    size: tuple[int, int]
    lens: Lens = Lens()
    has_mask: bool = False


def require_pycolmap() -> None:
    if find_spec("pycolmap") is None:
        raise InputError(
            'Estimating poses needs the package pycolmap: pip install "fused-ngp[poses]". '
            "It has no wheel for Linux on Arm."
        )


def reconstruct(pictures: Sequence[Picture], work: Path, *, progress: bool) -> dict[str, str]:
    """Place the `pictures`, and write the largest model to `work`/sparse/0.

    Returns, by name, why each picture that is not in that model is not. Raises `OSError` if the
    disk is full.
    """
    job = {
        "names": [picture.name for picture in pictures],
        "cameras": _cameras(pictures),
        "n_threads": torch.get_num_threads(),
    }
    reasons = _run_worker(job, work, progress)
    if (model := work / "sparse" / "0").exists():
        try:  # COLMAP does not check that what it writes arrives.
            read_cameras(model / "cameras.bin")
            read_images(model / "images.bin")
            read_points(model / "points3D.bin")
        except InputError as error:
            _fail(work, str(error))
    return reasons


def _cameras(pictures: Sequence[Picture]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for picture in pictures:
        groups[picture.size, picture.lens].append(picture)
    return [
        {
            "size": size,
            "focal": lens.focal * math.hypot(*size),
            "plain": [picture.name for picture in group if not picture.has_mask],
            "masked": [picture.name for picture in group if picture.has_mask],
        }
        for (size, lens), group in groups.items()
    ]


def _worker_command() -> tuple[list[str], dict[str, str]]:
    """With its environment. As a top-level package it imports nothing of ours, and so no torch."""
    path = os.pathsep.join(map(os.path.abspath, [*sys.path, os.path.dirname(__file__)]))
    # It matches several pairs at once, so each matrix product gets one thread.
    environment = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
    return [sys.executable, "-P", "-m", "colmap_worker"], environment


def _run_worker(job: dict[str, Any], work: Path, progress: bool) -> dict[str, str]:
    command, environment = _worker_command()
    log: deque[str] = deque(maxlen=_N_LOG_LINES)
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, cwd=work, env=environment
    ) as worker:
        assert worker.stdin is not None and worker.stdout is not None
        try:
            with suppress(OSError):  # Its output tells why it has ended.
                worker.stdin.write(json.dumps(job).encode() + b"\n")
                worker.stdin.flush()
            reasons = _follow(worker.stdout, log, progress)
            code = worker.wait()
        finally:
            kill(worker)
            with suppress(OSError):
                worker.stdin.close()
    if reasons is None:
        _fail(work, _cause(code, log))
    return reasons


def _follow(lines: Iterable[bytes], log: deque[str], progress: bool) -> dict[str, str] | None:
    """Show the worker's progress and keep its other output in `log`. Returns its result."""
    stage, reasons = None, None
    with ExitStack() as bars:
        for line in (line.decode(errors="replace").strip() for line in lines):
            if not line.startswith(colmap_worker.MARK):
                log.extend(filter(None, [line]))
                continue
            message = json.loads(line.removeprefix(colmap_worker.MARK))
            if "reasons" in message:
                reasons = message["reasons"]
                continue
            if message["stage"] != stage:
                bars.close()
                stage = message["stage"]
                bar = bars.enter_context(ProgressBar(stage, enabled=progress))
            if message["done"]:
                bar.update(message["done"])
    return reasons


def _cause(code: int, log: Sequence[str]) -> str:
    if os.name == "posix" and code == -signal.SIGKILL:
        return "it was killed, perhaps for lack of memory. Use fewer pictures"
    # After an abort, the cause is followed by the addresses of a stack trace.
    told = [line for line in log if not line.startswith(("@", "***", "PC: @"))]
    return told[-1] if told else f"it ended with code {code}"


def _fail(work: Path, cause: str) -> NoReturn:
    """COLMAP's words for a full disk are many and obscure, so the disk is asked first."""
    with (work / "spare").open("wb") as spare:
        spare.write(os.urandom(_SPARE_BYTES))
        spare.flush()
        os.fsync(spare.fileno())
    raise NgpError(f"COLMAP failed: {cause.rstrip('.')}.")
