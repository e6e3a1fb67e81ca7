"""The rule that every writer follows: a command touches only what is its own.

It replaces the file that it was told to write, unless that is one of its inputs, and side files
that it can tell it wrote. It claims its output before the work, so that a second command is refused
at once, and writes through `ngp.io.files.atomic`, so that old output stays whole until the new is.
"""

import errno
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path

from ngp.errors import InputError
from ngp.io.files.atomic import (
    all_or_none,
    check_writable,
    check_writable_folder,
    hidden_beside,
    naming_write_errors,
    remove_partial_files,
    write_atomically,
)

_LOCK_ENDING = "ngp-lock"
_LOCK_SECONDS = 0.5  # Long enough for another process to update a small file.
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)  # as some network file systems answer
_LARGEST_SIDE_FILE = 1 << 30
_N_PNG_END_BYTES = 12

_claimed_files: ContextVar[tuple[Path, ...]] = ContextVar("claimed_files", default=())


@contextmanager
def claim_file(
    path: str | os.PathLike[str], inputs: Iterable[Path] = (), *, wait: bool = False
) -> Iterator[None]:
    """Hold the file `path` for the block, which may claim it again.

    Raises:
        InputError: It cannot be written or is one of `inputs`; or, unless the call is to `wait`,
            another process holds it.
    """
    target = _real(path)
    check_not_inputs([Path(path)], inputs)
    if target in _claimed_files.get():
        yield
        return
    with _removing_unused(target.parent):
        check_writable(path)
        with _locked(hidden_beside(target, _LOCK_ENDING), path, wait):
            remove_partial_files(target)
            token = _claimed_files.set((*_claimed_files.get(), target))
            try:
                yield
            finally:
                _claimed_files.reset(token)


@contextmanager
def claim_new_file(path: Path) -> Iterator[None]:
    """`claim_file` for a name that the program chose because it was free, and that must stay so."""

    def check_free() -> None:
        if os.path.lexists(path):
            raise InputError(f"Another process has written {path} meanwhile. Try again.")

    with claim_file(path), all_or_none():
        check_free()
        yield
        check_free()


@contextmanager
def claim_folder(folder: Path, contents: str = "folder") -> Iterator[None]:
    """Create `folder` and hold it for the block. If it was new and stays empty, it goes again.

    Claims for different `contents`, such as a run and frames, do not exclude each other.
    """
    with _removing_unused(_real(folder)):
        check_writable_folder(folder)
        with _locked(hidden_beside(folder / contents, _LOCK_ENDING), folder, wait=False):
            yield


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise `InputError` if an output is an input, under whichever name or link.

    `inputs` may be dear to list. They are looked at only if an output exists.
    """
    existing = {identity: path for path in outputs if (identity := _identity(path))}
    for source in inputs if existing else ():
        if (identity := _identity(source)) and (output := existing.get(identity)):
            alias = "" if os.path.abspath(output) == os.path.abspath(source) else f"{source}, "
            raise InputError(
                f"Cannot write {output}: that is {alias}an input, which is never replaced. "
                "Choose another name."
            )


def first_free(stem: str, is_free: Callable[[str], bool]) -> str:
    """The first of stem, stem-2, stem-3, ... that `is_free`."""
    return next(filter(is_free, (stem if n == 1 else f"{stem}-{n}" for n in count(1))))


def write_side_file(path: Path, data: bytes, role: str) -> None:
    """Write a PNG or MTL file that the user did not name, signed with its `role` and a checksum."""
    write_atomically(path, _signed(data, path.suffix, role))


def may_write_side_file(path: Path, role: str) -> bool:
    """Whether `path` is free, or is still just as `write_side_file` left it for that `role`."""
    if not os.path.lexists(path):
        return True
    try:
        if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST_SIDE_FILE:
            return False
        data = path.read_bytes()
    except OSError:
        return False
    body, end = _split(data, path.suffix)
    unsigned = body[: -len(_signature(b"", path.suffix, role))] + end
    return data == _signed(unsigned, path.suffix, role)


def _signed(data: bytes, suffix: str, role: str) -> bytes:
    body, end = _split(data, suffix)
    return body + _signature(data, suffix, role) + end


def _split(data: bytes, suffix: str) -> tuple[bytes, bytes]:
    """What comes before the signature, and what after: a PNG's IEND chunk."""
    return (data[:-_N_PNG_END_BYTES], data[-_N_PNG_END_BYTES:]) if suffix == ".png" else (data, b"")


def _signature(data: bytes, suffix: str, role: str) -> bytes:
    text = b"fused-ngp %08x" % zlib.crc32(data, zlib.crc32(os.fsencode(role)))
    if suffix != ".png":
        return b"# %s\n" % text
    chunk = b"tEXtSoftware\0" + text
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))


def _real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = _real(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


@contextmanager
def _locked(file: Path, output: str | os.PathLike[str], wait: bool) -> Iterator[None]:
    """The lock is the kernel's, so it ends with its process, even where a kill leaves the file."""
    from filelock import FileLock, Timeout

    lock = FileLock(file, timeout=-1 if wait else _LOCK_SECONDS)
    with naming_write_errors(output):
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"Another process is writing {output}. Wait for it, or choose another name."
            ) from error
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
    try:
        yield
    finally:
        # While it is still held: a waiter that gets the lock of a removed file tries again.
        with suppress(OSError):
            file.unlink()
        lock.release()


@contextmanager
def _removing_unused(folder: Path) -> Iterator[None]:
    """Removes those of `folder` and its parents that the block creates and leaves empty."""
    missing = [one for one in (folder, *folder.parents) if not os.path.lexists(one)]
    try:
        yield
    finally:
        for one in missing:
            with suppress(OSError):
                one.rmdir()
