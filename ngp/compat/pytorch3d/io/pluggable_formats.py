"""What a format gives to `IO`, and what the formats share: open files, names, and checks."""

import io
import os
import typing
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ngp.compat.pytorch3d.structures import Meshes, Pointclouds
from ngp.errors import InputError, NgpWarning
from ngp.io.files.atomic import write_atomically
from ngp.io.meshes.conversions import as_array
from ngp.io.meshes.source import Source, read_bytes
from ngp.io.paths import absolute_path

__all__ = ["MeshFormatInterpreter", "PointcloudFormatInterpreter", "endswith"]

File = str | os.PathLike[str] | typing.IO[Any]


class MeshFormatInterpreter:
    """`read` gives None, and `save` False, for a file that is not of its format."""

    def read(self, *args: Any, **kwargs: Any) -> Meshes | None:
        raise NotImplementedError

    def save(self, *args: Any, **kwargs: Any) -> bool:
        raise NotImplementedError


class PointcloudFormatInterpreter:
    """`read` gives None, and `save` False, for a file that is not of its format."""

    def read(self, *args: Any, **kwargs: Any) -> Pointclouds | None:
        raise NotImplementedError

    def save(self, *args: Any, **kwargs: Any) -> bool:
        raise NotImplementedError


def endswith(path: File, suffixes: tuple[str, ...]) -> bool:
    """An open file may be of any format."""
    return not isinstance(path, str | os.PathLike) or os.fspath(path).lower().endswith(suffixes)


def read_file(f: File, path_manager: Any) -> tuple[bytes, Source]:
    if isinstance(f, str | os.PathLike):
        path = absolute_path(path_manager.get_local_path(os.fspath(f)) if path_manager else f)
        data = read_bytes(path)
    else:
        path, data = absolute_path(str(getattr(f, "name", "file"))), f.read()
    data = data.encode(errors="replace") if isinstance(data, str) else data
    return data, Source(path, len(data))


def write_file(f: File, data: bytes, path_manager: Any) -> None:
    if not isinstance(f, str | os.PathLike):
        f.write(data.decode() if isinstance(f, io.TextIOBase) or hasattr(f, "encoding") else data)
    elif path_manager and "://" in os.fspath(f):
        with path_manager.open(os.fspath(f), "wb") as file:
            file.write(data)
    elif os.path.isfile(f) and not os.path.getsize(f):
        Path(f).write_bytes(data)  # A temporary file's maker still has it open, and reads it there.
    else:
        write_atomically(f, data)


def as_table(name: str, values: Tensor | None, width: int = 3) -> NDArray[Any]:
    """[N, width] to be stored. Any empty tensor has no rows."""
    if values is None or not len(values):
        return np.empty((0, width), dtype=np.int64)
    if values.ndim != 2 or values.shape[1] != width:
        raise InputError(f"'{name}' must be empty or [N, {width}], got {list(values.shape)}")
    if not (finite := values.isfinite().all(dim=1)).all():
        raise InputError(
            f"Cannot write: row {int((~finite).nonzero()[0])} of '{name}' is not finite."
        )
    return as_array(values)


def check_indices(indices: NDArray[Any], n_rows: int, lowest: int = 0) -> None:
    if ((indices < lowest) | (indices >= n_rows)).any():
        warn(f"Faces have invalid indices: they must be under {n_rows}, and not negative.")


def warn(message: str) -> None:
    warnings.warn(message, NgpWarning, 3)
