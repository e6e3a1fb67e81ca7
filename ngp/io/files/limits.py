"""The largest datasets that are read, and how much memory photos and meshes may take."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

from ngp.errors import InputError

MAX_FRAMES = 100_000  # of a camera path, since frame numbers have five digits
MAX_IMAGES = 100_000
MAX_POINTS = 100_000_000
MAX_SPLATS = 50_000_000
N_POINTS_KEPT = 50_000  # Points only tell where the scene is, so more would add nothing.

_VARIABLE = "NGP_MEMORY_GB"
_SHARE_OF_MACHINE = 0.75
# A file may take this much, and this many times its size more. Real meshes and JPEG textures do.
_FREE_BYTES, _EXPANSION = 600e6, 256
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_count(count: int, what: str, limit: int) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} are over the limit of {limit:,}. Use a part of them.")


def check_n_frames(n_frames: int | None) -> None:
    if n_frames is not None and not 1 <= n_frames <= MAX_FRAMES:
        raise InputError(f"The number of frames must be from 1 to {MAX_FRAMES}, not {n_frames}.")


def check_fits(what: str, n_bytes: int, downscale: int) -> None:
    """Refuse photos that take `n_bytes` at this `downscale`, if that is over the budget."""
    if n_bytes > (budget := _budget()):
        enough = math.ceil(downscale * math.sqrt(n_bytes / budget))
        raise InputError(
            f"{what} need {n_bytes / 1e9:.3g} GB of memory, over the budget of {budget / 1e9:.3g} "
            f"GB. Use --downscale {enough}, or set a larger budget in {_VARIABLE}."
        )


def check_file_size(path: Path) -> None:
    """Refuse a file that is read whole, if it does not fit the budget with what is made of it."""
    if 3 * (n_bytes := os.path.getsize(path)) > (budget := _budget()):
        raise InputError(
            f"{path} has {n_bytes / 1e9:.3g} GB, and reading it takes three times that, over the "
            f"budget of {budget / 1e9:.3g} GB. Reduce it, or set a larger budget in {_VARIABLE}."
        )


def check_expansion(subject: str, n_bytes: int, n_stored: int) -> None:
    """Refuse files of `n_stored` bytes that take `n_bytes` once read, if that is out of scale."""
    budget = _budget() if os.environ.get(_VARIABLE) else _FREE_BYTES + _EXPANSION * n_stored
    if n_bytes > budget:
        raise InputError(
            f"{subject} needs {n_bytes / 1e9:.3g} GB of memory, over the limit of "
            f"{budget / 1e9:.3g} GB for {n_stored:,} bytes on disk. Reduce it, or if it is meant "
            f"to be so large, set a budget in {_VARIABLE}."
        )


def _budget() -> float:
    if text := os.environ.get(_VARIABLE):
        with suppress(ValueError):
            if float(text) >= 1e-9:
                return float(text) * 1e9
        raise InputError(f"{_VARIABLE} must be a positive number such as 1.5, not {text!r}.")
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return _SHARE_OF_MACHINE * min(limits)
