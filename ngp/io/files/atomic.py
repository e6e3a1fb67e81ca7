"""Writing files so that they are whole or untouched, and finding out early if that will work."""

import glob
import os
import secrets
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from ngp.errors import InputError

_N_TOKEN_BYTES = 4
_LONGEST_NAME = 200  # bytes, which leaves room for an ending within the usual 255
_ACL = "system.posix_acl_access"
# Windows cannot rename onto a file that is open. Virus scanners and indexers soon let go of one.
_IN_USE_CODES = (5, 32)  # ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION
_IN_USE_PAUSES = (0.01, 0.04, 0.15, 0.3, 0.5, 1.0)  # in seconds


class FileInUseError(InputError):
    """Another program keeps a file open, and the system therefore will not replace it."""


class PendingFile(NamedTuple):
    """A finished temporary file, and the file that it is to replace."""

    partial: Path
    target: Path


_finished: ContextVar[list[PendingFile] | None] = ContextVar("finished", default=None)


@contextmanager
def all_or_none() -> Iterator[list[PendingFile]]:
    """The block's atomic writes replace their files only once all of them have succeeded.

    Yields the list that they are added to. A block inside another is a part of that one.
    """
    if (finished := _finished.get()) is not None:
        yield finished
        return
    token = _finished.set(finished := [])
    try:
        yield finished
        try:
            _rename(finished)
        except KeyboardInterrupt:  # Stopping half way would mix old files and new.
            _rename([file for file in finished if file.partial.exists()])
            raise
    finally:
        _finished.reset(token)
        for partial, _ in finished:
            with suppress(OSError):
                partial.unlink()


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces `path` if the block ends normally.

    Missing folders are created, and a file that is replaced hands on its permissions. On any
    failure the old file stays and the temporary one goes; an `OSError`, such as a full disk,
    becomes an `InputError` that names `path`.
    """
    finished = _finished.get()
    with naming_write_errors(path):
        target = _prepare(path)
        partial = _partial_beside(target)
        partial.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                _copy_permissions(target, partial)
            if finished is None:
                _when_free(partial.replace, target)
            else:
                finished.append(PendingFile(partial, target))
        except BaseException:
            with suppress(OSError):
                partial.unlink()
            raise


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace the file at `path` by `data`, with the guarantees of `atomic_path`."""
    with atomic_path(path) as partial:
        partial.write_bytes(data)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Create the folder of the file `path`, or raise `InputError` if that cannot be written."""
    with naming_write_errors(path):
        target = _prepare(path)
        _create_and_remove(_partial_beside(target))
        _check_free(target)


def check_writable_folder(path: str | os.PathLike[str]) -> None:
    """Create the folder `path`, or raise `InputError` if files cannot be written into it."""
    with naming_write_errors(path):
        _make_folder(Path(path))
        _create_and_remove(_partial_beside(Path(path, "probe")))


def remove_partial_files(path: Path, *, is_pattern: bool = False) -> None:
    """Remove what killed writers of `path` left behind. The caller must hold its lock."""
    start = hidden_beside(Path(os.path.realpath(path)), "")
    name = start.name if is_pattern else glob.escape(start.name)
    for leftover in start.parent.glob(f"{name}{'[0-9a-f]' * 2 * _N_TOKEN_BYTES}.partial"):
        with suppress(OSError):
            leftover.unlink()


def hidden_beside(file: Path, ending: str) -> Path:
    """.NAME.ending, shortened where that would be too long for a name."""
    name = os.fsencode(file.name)
    short = file.name if len(name) <= _LONGEST_NAME else f"{file.name[:32]}{zlib.crc32(name):08x}"
    return file.with_name(f".{short}.{ending}")


@contextmanager
def naming_write_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns an `OSError` of the block into an `InputError` about writing `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Choose a place that is writable and has free space."
        ) from error


def _rename(finished: list[PendingFile]) -> None:
    for _, target in finished:
        with naming_write_errors(target):
            _check_free(target)
    for partial, target in finished:
        with naming_write_errors(target):
            _when_free(partial.replace, target)


def _check_free(file: Path) -> None:
    """Renaming a file onto itself changes nothing, and fails if the file is in use."""
    with suppress(FileNotFoundError):
        _when_free(file.rename, file)


def _when_free(rename_to: Callable[[Path], object], target: Path) -> None:
    for pause in (0, *_IN_USE_PAUSES):
        time.sleep(pause)
        try:
            rename_to(target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE_CODES:
                raise
    raise FileInUseError(
        f"Cannot write {target}: another program has it open. Close that, or choose another name."
    )


def _partial_beside(file: Path) -> Path:
    return hidden_beside(file, f"{secrets.token_hex(_N_TOKEN_BYTES)}.partial")


def _create_and_remove(file: Path) -> None:
    """`tempfile` would try names without end in a folder that Windows refuses to write."""
    file.touch(exist_ok=False)
    file.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """As far as the system has them, and lets this user set them."""
    status = old.stat()
    for owner in (status.st_uid, -1):
        with suppress(OSError, AttributeError):
            os.chown(new, owner, status.st_gid)
    with suppress(OSError, AttributeError):
        os.setxattr(new, _ACL, os.getxattr(old, _ACL))
    with suppress(OSError):
        new.chmod(stat.S_IMODE(status.st_mode))


def _prepare(path: str | os.PathLike[str]) -> Path:
    # Renaming onto a link would replace the link, not the file that it stands for.
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        kind = "a folder" if target.is_dir() else "a device or a pipe"
        raise InputError(f"Cannot write {path}: it is {kind}. Give the name of a file.")
    if sys.platform == "win32" and target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
    _make_folder(target.parent)
    return target


def _make_folder(folder: Path) -> None:
    for ancestor in (folder, *folder.parents):
        if ancestor.exists() and not ancestor.is_dir():
            raise NotADirectoryError(f"{ancestor} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
