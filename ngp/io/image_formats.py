"""Opening an image by its content: which kinds are read, which are refused, and up to what size."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ngp.errors import InputError

__all__ = [
    "FORMATS",
    "OTHER_SUFFIXES",
    "READABLE_SUFFIXES",
    "VIDEO_SUFFIXES",
    "BrokenImageError",
    "import_extra",
    "open_image",
]

MAX_SIDE = 32_768
MAX_PIXELS = 512_000_000

FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".bmp": "BMP",
    ".webp": "WEBP",
    ".tga": "TGA",
}
READABLE_SUFFIXES = tuple(FORMATS)
VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".3gp"),
    *(".m2ts", ".mpg", ".mpeg", ".wmv", ".mxf", ".flv"),
)
_RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")
# Images that need an extra or a conversion. Where a name fits several files, these come last.
OTHER_SUFFIXES = (".heic", ".heif", ".exr", ".hdr", *_RAW_SUFFIXES)
_REFUSED = {
    ".hdr": "Radiance HDR",
    **dict.fromkeys(_RAW_SUFFIXES, "camera raw"),
    **dict.fromkeys(VIDEO_SUFFIXES, "video"),
}
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1")


class BrokenImageError(InputError):
    """A file does not hold a whole image. Loaders treat it as they treat a missing one."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"Cannot read the image {path}: {cause}. Copy or export it again.")
        self.path, self.cause = path, cause


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """An optional package, or an `InputError` that says how to get it for `purpose`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f'{purpose} needs the package {module}: pip install "fused-ngp[{extra}]".'
        ) from error


@contextmanager
def open_image(path: Path, *, any_samples: bool = False) -> Iterator[tuple[Image.Image, BinaryIO]]:
    """Open an image within our limits. The decoders' many failures become `BrokenImageError`.

    `any_samples` admits 32-bit images, for a caller that takes their numbers as they are.
    """
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    too_large = f"{path} is over the limit of {MAX_SIDE} pixels a side or 512 MP. Reduce it."
    try:
        with path.open("rb") as file, Image.open(file, "r", _decoders(path, file)) as image:
            if max(image.size) > MAX_SIDE or image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            if not (any_samples and image.mode in ("I", "F")):
                _check_samples(path, image)
            yield image, file
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except UnidentifiedImageError as error:
        raise BrokenImageError(path, "not a known kind of image") from error
    except (
        *(OSError, ValueError, TypeError, KeyError),
        *(SyntaxError, EOFError, RuntimeError, struct.error),
    ) as error:
        raise BrokenImageError(path, getattr(error, "strerror", None) or str(error)) from error


def _decoders(path: Path, file: BinaryIO) -> list[str]:
    """Pillow's names for the formats that the file may have, going by its start."""
    start = file.read(32)
    if not start:
        raise BrokenImageError(path, "the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise BrokenImageError(path, "a Git LFS pointer, for `git lfs pull` to replace")
    if start.startswith(b"v/1\x01"):
        import_extra("OpenEXR", "images", f"{path}: OpenEXR")
        import_module("ngp.io.exr")
        return ["EXR"]
    if start[4:12] in _HEIC_BRANDS:
        import_extra("pillow_heif", "images", f"{path}: HEIC").register_heif_opener()
        return ["HEIF"]
    # Raw files pose as TIFF and would be read as their thumbnails, so here the suffix counts.
    kind = _REFUSED.get(path.suffix.lower())
    if kind and not start.startswith((b"\x89PNG", b"\xff\xd8")):
        raise _unsupported(path, kind)
    return list(dict.fromkeys(FORMATS.values()))


def _check_samples(path: Path, image: Image.Image) -> None:
    """Refuse the sample layouts that Pillow would open and then convert wrongly."""
    if image.mode in ("I", "F"):
        raise _unsupported(path, "32-bit, signed or floating-point")
    if image.format == "TIFF":
        tags, tag = image.getexif(), ExifTags.Base
        n_bits = np.max(tags.get(tag.BitsPerSample, 1))
        planar = tags.get(tag.PlanarConfiguration) == 2 and len(image.getbands()) > 1
        inverted = tags.get(tag.PhotometricInterpretation) == 0
        if n_bits > 8 and (n_bits != 16 or planar or inverted):
            raise _unsupported(path, "12-bit, and planar or white-is-zero 16-bit, TIFF")


def _unsupported(path: Path, kind: str) -> InputError:
    return InputError(f"{path}: {kind} images are not supported. Convert them to PNG or JPEG.")
