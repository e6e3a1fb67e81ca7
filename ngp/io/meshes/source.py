"""A mesh file that is being read, and the files that it names."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from torch import Tensor

from ngp.errors import InputError
from ngp.io.files.limits import check_expansion
from ngp.io.files.repairs import Repairs
from ngp.io.images.codec import read_header, read_image
from ngp.io.paths import PathResolver, normalize_path

_T = TypeVar("_T")

MISSING_TEXTURES = "did without textures that are missing"
BYTES_PER_TEXEL = 16  # Three floats, and the decoded bytes that they are made from.


class Source:
    """A mesh file that is being read: the files beside it, and the memory that they ask for."""

    def __init__(self, path: Path, n_bytes: int) -> None:
        self.path, self.repairs = path, Repairs(path)
        self.n_stored, self._n_reserved = n_bytes, 0
        self._images: dict[Path | None, Tensor | None] = {None: None}
        self._resolvers: dict[Path, PathResolver] = {}

    def reserve(self, n_bytes: int, what: str) -> None:
        """To be called before memory is taken on the word of a count in the file."""
        self._n_reserved += n_bytes
        check_expansion(f"{self.path}: with {what} it", self._n_reserved, self.n_stored)

    def find(self, listed: str, folder: Path | None = None) -> Path | None:
        """A file that it names, also where that was moved beside it or into `textures`."""
        folder = folder or self.path.parent
        resolver = self._resolvers.setdefault(folder, PathResolver(folder, self.repairs))
        name = normalize_path(listed.strip('"'))
        if os.path.isabs(name) and os.path.isfile(name):
            return Path(name)
        parts = re.sub(r"^([A-Za-z]:)?/", "", name).split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        tried = [*tails, f"textures/{parts[-1]}"] if parts[-1] else []
        return next(filter(None, map(resolver.find, tried)), None)

    def find_texture(self, listed: str, folder: Path | None = None) -> Path | None:
        if (found := self.find(listed, folder)) is None:
            self.repairs.note(MISSING_TEXTURES, listed)
        return found

    def texture(self, path: Path | None) -> Tensor | None:
        """[H, W, 3] floats, or None with a note."""
        if path is not None and path not in self._images:
            self._images[path] = None
            if header := self._try(read_header, path):
                width, height = header.size
                self.n_stored += path.stat().st_size
                self.reserve(width * height * BYTES_PER_TEXEL, f"the {width}x{height} {path.name}")
                if (image := self._try(read_image, path)) is not None:
                    self._images[path] = image[..., :3] / 255
        return self._images[path]

    def _try(self, read: Callable[[Path], _T], path: Path) -> _T | None:
        try:
            return read(path)
        except InputError as error:
            self.repairs.note("did without textures that cannot be read", str(error))
            return None


def read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    if data.startswith((b"\x1f\x8b\x08", b"PK\x03\x04")):
        raise InputError(f"{path} is a gzip or ZIP archive. Unpack it first.")
    return data
