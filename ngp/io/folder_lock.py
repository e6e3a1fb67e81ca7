"""Keeping two processes from writing into one folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ngp.errors import InputError
from ngp.io.atomic import check_writable_folder

__all__ = ["locked_folder"]


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Create `folder` and hold it for the block. If it was new and stays empty, it goes again.

    The lock is the kernel's and leaves no file, so it ends with its process, however that ends.
    """
    import fcntl

    is_new = not os.path.lexists(folder)
    check_writable_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            is_new = False
            raise InputError(
                f"Another process is writing {folder}. Wait for it, or choose another folder."
            ) from error
        except OSError:
            pass  # Some network file systems have no locks.
        yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        os.close(descriptor)
