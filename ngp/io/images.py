"""The image decoder and encoder. Pixels in memory are 8-bit sRGB with straight alpha."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from ngp.errors import InputError
from ngp.io.atomic import atomic_path

__all__ = [
    "READABLE_SUFFIXES",
    "REFUSED_SUFFIXES",
    "BrokenImageError",
    "ImageHeader",
    "decode_image",
    "quantize",
    "read_header",
    "read_image",
    "write_image",
]

MAX_SIDE = 32_768
MAX_PIXELS = 512_000_000

_FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".bmp": "BMP",
    ".webp": "WEBP",
    ".tga": "TGA",
}
READABLE_SUFFIXES = tuple(_FORMATS)
REFUSED_SUFFIXES = {
    ".exr": "OpenEXR",
    ".hdr": "Radiance HDR",
    **dict.fromkeys((".heic", ".heif"), "HEIC"),
    **dict.fromkeys((".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf"), "camera raw"),
    **dict.fromkeys((".mp4", ".mov"), "video"),
}
_END_MARKERS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9", "MPO": b"\xff\xd9"}
# What turns stored pixels upright, by EXIF orientation.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INVERSE_ORIENTATION = {6: 8, 8: 6}


class BrokenImageError(InputError):
    """A file does not hold a whole image. Loaders treat it as they treat a missing one."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"Cannot read the image {path}: {cause}. Copy or export it again.")
        self.cause = cause


@dataclass(frozen=True)
class ImageHeader:
    """An image's stored (width, height), EXIF orientation (1 to 8) and hash of its ICC profile."""

    size: tuple[int, int]
    orientation: int
    profile: int | None


def read_header(path: Path) -> ImageHeader:
    """Describe an image, and check that it is not cut off, as a rule without decoding it."""
    with _open(path) as (image, file):
        size, profile = image.size, image.info.get("icc_profile")
        if image.format == "TIFF":
            tags = image.getexif()
            size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        header = ImageHeader(size, _orientation(image), hash(profile) if profile else None)
        if marker := _END_MARKERS.get(image.format or ""):
            file.seek(-len(marker), os.SEEK_END)
            if file.read() != marker:
                image.load()  # Phones append data to whole images, so only decoding can tell.
        return header


def decode_image(path: Path, *, downscale: int = 1, upright: bool = False) -> NDArray[np.uint8]:
    """The pixels of `read_image` as a read-only array, which saves a copy."""
    with _open(path) as (source, _):
        orientation = _orientation(source)
        source.load()
        image = _to_8_bit(source)
        # Pillow turns a TIFF upright as it loads, and leaves other formats as stored.
        if orientation != 1 and upright != (source.format == "TIFF"):
            turn = orientation if upright else _INVERSE_ORIENTATION.get(orientation, orientation)
            image = image.transpose(_UPRIGHT[turn])
        if not 1 <= downscale <= min(image.size):
            raise InputError(
                f"{path} is {image.width}x{image.height}: cannot divide by {downscale}."
            )
        if downscale > 1:
            width, height = (side - side % downscale for side in image.size)
            image = image.reduce(downscale, box=(0, 0, width, height))  # Premultiplies RGBA.
        return np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))


def read_image(
    path: str | os.PathLike[str], *, downscale: int = 1, upright: bool = False
) -> Tensor:
    """Decode an image, by its content, to uint8 [H, W, 4] RGBA with straight alpha.

    Args:
        path: A PNG, JPEG, TIFF, BMP, WebP or TGA file.
        downscale: Average blocks of this many pixels a side, weighted by alpha. Columns on the
            right and rows at the bottom that do not fill a block are left out.
        upright: Apply the EXIF orientation. By default pixels keep their stored order.
    """
    return torch.from_numpy(decode_image(Path(path), downscale=downscale, upright=upright).copy())


def write_image(path: str | os.PathLike[str], image: Tensor) -> None:
    """Write `image`, as `quantize` takes it, atomically and in the format of the path's suffix."""
    pixels = quantize(image)
    file_format = _FORMATS.get(Path(path).suffix.lower())
    if file_format is None:
        raise InputError(f"Cannot write {path}: end its name in one of {', '.join(_FORMATS)}.")
    if pixels.shape[-1] == 4 and file_format in ("JPEG", "BMP"):
        raise InputError(f"Cannot write {path}: {file_format} has no transparency. Use .png.")
    # Higher PNG levels take several times as long, for files about a tenth smaller.
    options = {"PNG": {"compress_level": 2}, "JPEG": {"quality": 95}}.get(file_format, {})
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    with atomic_path(path) as partial:
        picture.save(partial, file_format, **options)


def quantize(image: Tensor) -> NDArray[np.uint8]:
    """Round `image` [H, W, C], with 1, 3 or 4 channels of uint8 or of floats in 0..1, to bytes.

    Floats are clamped, and NaN becomes 0.
    """
    if image.ndim != 3 or image.shape[-1] not in (1, 3, 4) or image.numel() == 0:
        raise InputError(f"An image must have shape [H, W, 1, 3 or 4], got {list(image.shape)}.")
    if image.is_floating_point():
        image = image.detach().float().nan_to_num().clamp_(0, 1).mul_(255).round_().byte()
    elif image.dtype != torch.uint8:
        raise InputError(f"An image must be uint8 or floating point, got {image.dtype}.")
    return image.cpu().contiguous().numpy()


@contextmanager
def _open(path: Path) -> Iterator[tuple[Image.Image, BinaryIO]]:
    """Open an image within our limits. Pillow's many failures become `BrokenImageError`."""
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    too_large = f"{path} is over the limit of {MAX_SIDE} pixels a side or 512 MP. Reduce it."
    try:
        with path.open("rb") as file:
            _check_kind(path, file.read(32))
            with Image.open(file, formats=list(dict.fromkeys(_FORMATS.values()))) as image:
                if max(image.size) > MAX_SIDE or image.width * image.height > MAX_PIXELS:
                    raise InputError(too_large)
                _check_samples(path, image)
                yield image, file
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except UnidentifiedImageError as error:
        raise BrokenImageError(path, "not a known kind of image") from error
    except (OSError, ValueError, TypeError, SyntaxError, EOFError, struct.error) as error:
        raise BrokenImageError(path, getattr(error, "strerror", None) or str(error)) from error


def _check_kind(path: Path, start: bytes) -> None:
    if not start:
        raise BrokenImageError(path, "the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise BrokenImageError(path, "a Git LFS pointer, for `git lfs pull` to replace")
    if start.startswith(b"v/1\x01"):
        raise _unsupported(path, "OpenEXR")
    if start[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        raise _unsupported(path, "HEIC")
    # Raw files pose as TIFF and would be read as their thumbnails, so here the suffix counts.
    kind = REFUSED_SUFFIXES.get(path.suffix.lower())
    if kind and not start.startswith((b"\x89PNG", b"\xff\xd8")):
        raise _unsupported(path, kind)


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


def _orientation(image: Image.Image) -> int:
    if image.format == "PNG" and "exif" not in image.info:
        return 1  # Pillow would decode all pixels to look for EXIF data behind them.
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in _UPRIGHT else 1


def _to_8_bit(image: Image.Image) -> Image.Image:
    """`image` in mode RGB, or RGBA if it has any kind of transparency."""
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips 16-bit grey instead of scaling it.
        values = np.asarray(image).astype(np.uint32)
        grey = Image.fromarray(((values + 128) // 257).astype(np.uint8))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(values != image.info["transparency"]))
        image = grey
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)
