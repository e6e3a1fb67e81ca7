"""Splats from files and to files."""

import os
import warnings
from pathlib import Path

import numpy as np
import torch

from ngp.errors import InputError, NgpWarning
from ngp.io.files.atomic import write_atomically
from ngp.io.files.limits import MAX_SPLATS, check_count, check_file_size
from ngp.io.meshes.source import read_bytes
from ngp.io.splats import ply, spz
from ngp.splats import Splats
from ngp.splats.splats import DC, tensors_of

SPLAT_SUFFIXES = (".ply", ".spz")

_N_START_BYTES = 4096
_LARGEST_LOG = 80.0  # Some tools store the logarithm of 0, or the logit of 1.
# A row of a .splat file, the format of antimatter15's viewer.
_ROW = np.dtype([("position", "<3f4"), ("scale", "<3f4"), ("rgba", "4u1"), ("rotation", "4u1")])


def read_splats(path: str | os.PathLike[str]) -> Splats:
    """The splats of a PLY, SPZ (version 2 to 4) or .splat file, on the CPU.

    They are float32, but for positions that a PLY file has as doubles. An SPZ file's y and z change
    sign, which gives the frame of the PLY file that it was made from. Splats with a value that is
    not a number are left out, with an `NgpWarning`.

    Raises:
        InputError: The file is damaged, holds something else, or is too large for the memory.
    """
    path = Path(path).expanduser()
    splats = _decode(path)
    splats = splats.replace(
        log_scales=splats.log_scales.clamp(min=-_LARGEST_LOG),
        opacity_logits=splats.opacity_logits.clamp(-_LARGEST_LOG, _LARGEST_LOG),
    )
    finite = _are_finite(splats)
    if not finite.any():
        raise InputError(f"{path} holds no splats{' with finite values' * bool(len(splats))}.")
    if finite.all():
        return splats
    message = f"{path}: left out {int((~finite).sum()):,} splats with values that are not finite."
    warnings.warn(message, NgpWarning, stacklevel=2)
    return splats[finite]


def write_splats(path: str | os.PathLike[str], splats: Splats) -> None:
    """Write a PLY file, which is exact, or an SPZ file of at most 29 bytes a splat, atomically.

    Raises:
        InputError: There are no splats, a value is not finite, or SPZ cannot hold the scene because
            it is far from the origin or in extreme units.
    """
    if (suffix := Path(path).suffix.lower()) not in SPLAT_SUFFIXES:
        raise InputError(f"{path} is not the name of a splat file: those end in .ply or .spz.")
    splats = storable(splats, path)
    write_atomically(path, ply.encode(splats) if suffix == ".ply" else spz.encode(splats, path))


def holds_splats(path: Path) -> bool:
    """Whether a file is meant to, by its name and a PLY file's header."""
    if path.suffix.lower() != ".ply":
        return path.suffix.lower() in SPLAT_SUFFIXES
    with path.open("rb") as file:
        return b"f_dc_0" in file.read(_N_START_BYTES)


def storable(splats: Splats, path: object) -> Splats:
    """`splats` on the CPU and without gradients, if a file can hold them."""
    if not isinstance(splats, Splats):
        raise TypeError(f"splats must be an ngp.splats.Splats, got {type(splats).__name__}")
    if not len(splats):
        raise InputError(f"Cannot write {path}: there are no splats.")
    splats = Splats(*(tensor.detach().cpu() for tensor in tensors_of(splats)))
    if not (finite := _are_finite(splats)).all():
        raise InputError(f"Cannot write {path}: splat {int(finite.byte().argmin())} is not finite.")
    return splats


def _decode(path: Path) -> Splats:
    """By the content, where that tells."""
    try:
        with path.open("rb") as file:
            start = file.read(_N_START_BYTES)
        if path.suffix.lower() == ".splat":
            return _decode_rows(path)
        if start.startswith((spz.MAGIC, spz.GZIP_MAGIC)):
            check_file_size(path)
            return spz.decode(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    looks_like_ply = b"ply" in start[:32].replace(b"\0", b"").lower()
    if not (looks_like_ply or start.startswith(b"version https://git-lfs")):
        raise InputError(f"{path} is not a PLY, SPZ or .splat file, or its start is damaged.")
    check_count(ply.declared_count(start), f"splats in {path}", MAX_SPLATS)
    check_file_size(path)
    return ply.decode(read_bytes(path), path)


def _decode_rows(path: Path) -> Splats:
    n_rows, n_left = divmod(path.stat().st_size, _ROW.itemsize)
    if n_left:
        raise InputError(f"{path} is cut off or damaged: a splat takes {_ROW.itemsize} bytes.")
    check_count(n_rows, f"splats in {path}", MAX_SPLATS)
    check_file_size(path)
    rows = np.fromfile(path, _ROW)
    positions, scales, rgba, rotations = (
        torch.from_numpy(rows[name].astype(np.float32)) for name in _ROW.names or ()
    )
    harmonics = (rgba[:, None, :3] / 255 - 0.5) / DC
    return Splats(
        positions, scales.log(), rotations / 128 - 1, (rgba[:, 3] / 255).logit(), harmonics
    )


def _are_finite(splats: Splats) -> torch.Tensor:
    rows = (tensor[..., None].flatten(1).isfinite().all(dim=1) for tensor in tensors_of(splats))
    return torch.stack(list(rows)).all(dim=0)
