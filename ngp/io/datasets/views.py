"""Posed images that are still on disk."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.io.datasets.image_file import Decoded, ImageFile
from ngp.io.datasets.photos import Photos
from ngp.io.files.limits import check_fits
from ngp.io.files.repairs import Repairs, first_few
from ngp.io.images.formats import BrokenImageError

_T = TypeVar("_T")
_R = TypeVar("_R")

# Each thread holds a few copies of one full-size image, so this bounds the extra memory.
_MAX_THREADS = 8

_DAMAGED = "skipped damaged images"
_BLANK = "skipped images whose mask leaves no pixel"
_NO_DEPTH = "did without depth maps that cannot be used"
_CLIPPED = "clipped highlights to white"


def map_on_threads(work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    """For `work` that takes a whole image, and releases Python's lock meanwhile."""
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_THREADS)) as pool:
        return list(pool.map(work, items))


@dataclass(frozen=True, eq=False, repr=False)
class Views:
    """N image files, and the cameras that describe them as they are loaded.

    Internal: the constructor, `files`, `concatenate`, `sorted`, `downscaled`, `darkened`.
    """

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

    def darkened(self, stops: int) -> "Views":
        return replace(self, files=tuple(replace(file, stops=stops) for file in self.files))

    def image(self, index: int) -> Tensor:
        """Decode one image to uint8 [H, W, 4] RGBA with straight alpha."""
        return torch.from_numpy(self._decode(index).pixels.copy())

    def depth(self, index: int) -> Tensor | None:
        """One depth map, float32 [H, W] along the viewing axis in the dataset's units, or None."""
        depths = self.files[index].decode_depth(tuple(self.cameras.sizes[index].tolist()))
        return None if depths is None else torch.from_numpy(depths.copy())

    def load(self) -> Photos:
        """Decode all images, with their masks and depth maps, on threads.

        Images that prove to be damaged or wholly masked are left out with a warning, and so are
        their cameras: use the result's. It is an `InputError` if over half are damaged, if no pixel
        is left, or if the result would exceed the memory budget.
        """
        buffers = _Buffers(self)
        outcomes = map_on_threads(buffers.fill, range(len(self)))
        repairs = Repairs(self.files[0].path.parent if self.files else self)
        for what, subject in filter(None, outcomes):
            repairs.note(what, subject)
        kinds = [outcome and outcome[0] for outcome in outcomes]
        if 2 * kinds.count(_DAMAGED) > len(self):
            damaged = first_few(
                outcome[1] for outcome in outcomes if outcome and outcome[0] == _DAMAGED
            )
            raise InputError(f"Most images are damaged: {damaged}. Copy them again.")
        kept = [index for index, kind in enumerate(kinds) if kind not in (_DAMAGED, _BLANK)]
        if self.files and not kept:
            raise InputError(
                f"The masks leave no pixel of {first_few(self.names)}. White must mark what to "
                "keep, or in a dynamic_mask_ file what to leave out: invert them."
            )
        repairs.warn()
        loaded = self.select(kept)
        return replace(Photos.from_pixels(loaded.cameras, *buffers.keep(kept)), files=loaded.files)

    def _decode(self, index: int) -> Decoded:
        file = self.files[index]
        decoded = file.decode()
        if list(decoded.pixels.shape[1::-1]) != self.cameras.sizes[index].tolist():
            raise InputError(f"{file.path} has changed size since the dataset was read. Reload it.")
        return decoded


class _Buffers:
    """The tensors of `Photos` while they are being filled."""

    def __init__(self, views: Views) -> None:
        self._views = views
        ends = views.cameras.sizes.prod(dim=1).cumsum(0).tolist()
        self._spans = [slice(*span) for span in pairwise([0, *ends])]
        n_pixels, files = max(ends, default=0), views.files
        has_masks = any(file.has_mask for file in files)
        has_depths = any(file.depth for file in files)
        downscale = max((file.downscale for file in files), default=1)
        what = f"{len(files)} photos ({first_few(views.names)})"
        check_fits(what, n_pixels * (4 + has_masks + 4 * has_depths), downscale)
        self._pixels = np.empty((n_pixels, 4), np.uint8)
        self._depths = np.zeros(n_pixels, np.float32) if has_depths else None
        # Zeros take no memory until they are written to, and only decoding shows an EXR's mask.
        self._masked, self._any_masked = np.zeros(n_pixels, np.bool_), False

    def fill(self, index: int) -> tuple[str, str] | None:
        """Decode one view. Returns what there is to say about it, and its subject."""
        span, name = self._spans[index], self._views.files[index].name
        try:
            pixels, usable, clipped = self._views._decode(index)
        except BrokenImageError as error:
            return _DAMAGED, f"{error.path} ({error.cause})"
        self._pixels[span] = pixels.reshape(-1, 4)
        if usable is not None:
            if not usable.any():
                return _BLANK, name
            self._masked[span], self._any_masked = ~usable.ravel(), True
        try:
            if self._depths is not None and (depths := self._views.depth(index)) is not None:
                self._depths[span] = depths.numpy().ravel()
        except InputError as error:
            return _NO_DEPTH, str(error)
        return (_CLIPPED, name) if clipped else None

    def keep(self, indices: list[int]) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The pixels, usable flags and depths of the views at the ascending `indices`."""
        spans = [self._spans[index] for index in indices]
        usable = _close_gaps(self._masked, spans).logical_not_() if self._any_masked else None
        depths = None
        if self._depths is not None and self._depths.any():
            depths = _close_gaps(self._depths, spans)
        return _close_gaps(self._pixels, spans), usable, depths


def _close_gaps(values: NDArray[Any], spans: Iterable[slice]) -> Tensor:
    """Move the ascending `spans` of `values` to its front, in place."""
    end = 0
    for span in spans:
        start, end = end, end + span.stop - span.start
        if start != span.start:
            values[start:end] = values[span]
    return torch.from_numpy(values[:end])
