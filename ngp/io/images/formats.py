"""Opening an image by its content: which kinds are read, which are refused, and up to what size."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

import numpy as np
from PIL import (  # noqa: F401 (A plugin enters `Image.OPEN` as it is imported.)
    BmpImagePlugin,
    ExifTags,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    TgaImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from ngp.errors import InputError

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
IMAGE_SUFFIXES = (*READABLE_SUFFIXES, *OTHER_SUFFIXES)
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
    too_large = f"{path} is over the limit of {MAX_SIDE} pixels a side or 512 MP. Reduce it."
    try:
        with path.open("rb") as file, _identify(path, file) as image:
            if max(image.size) > MAX_SIDE or image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            if not (any_samples and image.mode in ("I", "F")):
                _check_samples(path, image)
            if image.format == "TIFF":  # Pillow applies its own limit if it is left to allocate.
                tags = image.getexif()
                stored = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
                image.im = Image.new(image.mode, stored, None).im
            yield image, file
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is over Pillow's limit for its format. Reduce it.") from error
    except (
        *(OSError, ValueError, TypeError, KeyError),
        *(SyntaxError, EOFError, RuntimeError, struct.error),
    ) as error:
        raise BrokenImageError(path, getattr(error, "strerror", None) or str(error)) from error


def _identify(path: Path, file: BinaryIO) -> Image.Image:
    """Like `Image.open`, whose limit on size and list of formats belong to the whole process."""
    for decoder in _decoders(path, file.read(32)):
        file.seek(0)
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # Pillow's "not mine"
            return decoder(file, "")
    raise BrokenImageError(path, "not a known kind of image")


def _decoders(path: Path, start: bytes) -> list[Callable[[BinaryIO, str], Image.Image]]:
    """Those for the formats that the file may have, going by its start."""
    if not start:
        raise BrokenImageError(path, "the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise BrokenImageError(path, "a Git LFS pointer, for `git lfs pull` to replace")
    if start.startswith(b"v/1\x01"):
        import_extra("OpenEXR", "images", f"{path}: OpenEXR")
        return [import_module("ngp.io.images.exr").ExrImage]
    if start[4:12] in _HEIC_BRANDS:
        return [import_extra("pillow_heif", "images", f"{path}: HEIC").HeifImageFile]
    # Raw files pose as TIFF and would be read as their thumbnails, so here the suffix counts.
    kind = _REFUSED.get(path.suffix.lower())
    if kind and not start.startswith((b"\x89PNG", b"\xff\xd8")):
        raise _unsupported(path, kind)
    plugins = [Image.OPEN[name] for name in dict.fromkeys(FORMATS.values())]
    return [decoder for decoder, accepts in plugins if not accepts or accepts(start) is True]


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
