"""Posed images that are still on disk."""

import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ngp.errors import InputError, NgpWarning
from ngp.geometry.cameras import Cameras
from ngp.io.images import BrokenImageError, decode_image
from ngp.io.photos import Photos
from ngp.io.repairs import first_few

__all__ = ["ImageFile", "Views"]

# Each thread holds a few copies of one full-size image, so this bounds the extra memory.
_MAX_THREADS = 8


@dataclass(frozen=True)
class ImageFile:
    """An image's name in its dataset, its place on disk, and the options of `read_image`."""

    name: str
    path: Path
    upright: bool = False
    downscale: int = 1


@dataclass(frozen=True, eq=False, repr=False)
class Views:
    """N image files, and the cameras that describe them as they are loaded."""

    files: tuple[ImageFile, ...]
    cameras: Cameras

    @classmethod
    def concatenate(cls, parts: Sequence["Views"]) -> "Views":
        """The views of all `parts`, in order."""
        files = tuple(file for part in parts for file in part.files)
        return cls(files, Cameras.concatenate(part.cameras for part in parts))

    def __len__(self) -> int:
        return len(self.files)

    def __repr__(self) -> str:
        return f"Views({first_few(self.names)})"

    @property
    def names(self) -> list[str]:
        """The images' paths from the dataset's folder, with forward slashes."""
        return [file.name for file in self.files]

    def select(self, indices: Iterable[int]) -> "Views":
        """The views at `indices`, in that order."""
        indices = list(indices)
        return Views(tuple(self.files[i] for i in indices), self.cameras[indices])

    def sorted(self) -> "Views":
        """The same views, ordered by name as plain text."""
        return self.select(sorted(range(len(self)), key=self.names.__getitem__))

    def downscaled(self, factor: int) -> "Views":
        """The same views through a box filter of `factor` pixels a side.

        Pixels that do not fill a block are cut from the right and the bottom. The origin of pixel
        coordinates stays put, so dividing the intrinsics by `factor` is exact for any size.
        """
        for file, (width, height) in zip(self.files, self.cameras.sizes.tolist(), strict=True):
            if factor > min(width, height):
                raise InputError(
                    f"{file.path} is only {width}x{height}: choose a downscale below {factor}."
                )
        intrinsics, sizes = self.cameras.intrinsics / factor, self.cameras.sizes // factor
        files = tuple(replace(file, downscale=file.downscale * factor) for file in self.files)
        return Views(files, replace(self.cameras, intrinsics=intrinsics, sizes=sizes))

    def image(self, index: int) -> Tensor:
        """Decode one image to uint8 [H, W, 4] RGBA with straight alpha."""
        return torch.from_numpy(self._decode(index).copy())

    def load(self) -> Photos:
        """Decode all images, on threads, into one buffer.

        Images that prove to be damaged are left out with a warning, and so are their cameras:
        use the result's. Over half of them damaged is an `InputError`.
        """
        counts = self.cameras.sizes.prod(dim=1)
        bounds = [0, *counts.cumsum(0).tolist()]
        try:
            pixels = np.empty((bounds[-1], 4), np.uint8)
        except MemoryError as error:
            raise InputError(
                f"{self} need {4 * bounds[-1] / 1e9:.1f} GB of memory. Use a larger downscale."
            ) from error

        def decode_into_place(index: int) -> str | None:
            try:
                pixels[bounds[index] : bounds[index + 1]] = self._decode(index).reshape(-1, 4)
            except BrokenImageError as error:
                return f"{self.files[index].path} ({error.cause})"
            return None

        with ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_THREADS)) as pool:
            failures = list(pool.map(decode_into_place, range(len(self))))
        kept = [index for index, failure in enumerate(failures) if failure is None]
        if len(kept) < len(self):
            damaged = first_few(filter(None, failures))
            if 2 * len(kept) < len(self):
                raise InputError(f"Most images are damaged: {damaged}. Copy them again.")
            warnings.warn(f"Skipped damaged images: {damaged}", NgpWarning, 2)
            pixels = _close_gaps(pixels, [slice(bounds[i], bounds[i + 1]) for i in kept])
        return Photos.from_pixels(self.cameras[kept], torch.from_numpy(pixels))

    def _decode(self, index: int) -> NDArray[np.uint8]:
        file = self.files[index]
        pixels = decode_image(file.path, downscale=file.downscale, upright=file.upright)
        if list(pixels.shape[1::-1]) != self.cameras.sizes[index].tolist():
            raise InputError(f"{file.path} has changed size since the dataset was read. Reload it.")
        return pixels


def _close_gaps(pixels: NDArray[np.uint8], spans: Iterable[slice]) -> NDArray[np.uint8]:
    """Move the ascending `spans` of `pixels` to its front, in place."""
    end = 0
    for span in spans:
        start, end = end, end + span.stop - span.start
        pixels[start:end] = pixels[span]
    return pixels[:end]
