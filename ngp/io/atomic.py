"""Writing a file so that it is whole or untouched, and finding out early whether that will work."""

import glob
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ngp.errors import InputError

__all__ = ["atomic_path", "check_writable", "check_writable_folder", "write_atomically"]

_N_TOKEN_BYTES = 4


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces `path` if the block ends normally.

    Missing folders are created. On any failure the old file stays and the temporary one goes;
    an `OSError`, such as a full disk, becomes an `InputError` that names `path`.
    """
    with _naming(path):
        target = _prepare(path)
        partial = target.with_name(_partial_name(target.name, secrets.token_hex(_N_TOKEN_BYTES)))
        try:
            partial.touch(exist_ok=False)
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace the file at `path` by `data`, with the guarantees of `atomic_path`."""
    with atomic_path(path) as partial:
        partial.write_bytes(data)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise `InputError` now if the file `path` could not be written later.

    Creates its folder, and removes what a killed writer of the same file left behind.
    """
    with _naming(path):
        target = _prepare(path)
        with tempfile.TemporaryFile(dir=target.parent):
            pass
        any_token = "[0-9a-f]" * (2 * _N_TOKEN_BYTES)
        for leftover in target.parent.glob(_partial_name(glob.escape(target.name), any_token)):
            leftover.unlink(missing_ok=True)


def check_writable_folder(path: str | os.PathLike[str]) -> None:
    """Create the folder `path`, or raise `InputError` if files cannot be written into it."""
    with _naming(path):
        _make_folder(Path(path))
        with tempfile.TemporaryFile(dir=path):
            pass


def _partial_name(name: str, token: str) -> str:
    return f".{name}.{token}.partial"


def _prepare(path: str | os.PathLike[str]) -> Path:
    # Renaming onto a link would replace the link, not the file that it stands for.
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        kind = "a folder" if target.is_dir() else "a device or a pipe"
        raise InputError(f"Cannot write {path}: it is {kind}. Give the name of a file.")
    _make_folder(target.parent)
    return target


def _make_folder(folder: Path) -> None:
    for ancestor in (folder, *folder.parents):
        if ancestor.exists() and not ancestor.is_dir():
            raise NotADirectoryError(f"{ancestor} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Choose a place that is writable and has free space."
        ) from error
