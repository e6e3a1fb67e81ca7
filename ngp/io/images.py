"""The image decoder and encoder. Pixels in memory are 8-bit sRGB with straight alpha."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image
from torch import Tensor

from ngp.errors import InputError
from ngp.io.atomic import atomic_path
from ngp.io.image_formats import FORMATS, BrokenImageError, open_image

__all__ = [
    "BrokenImageError",
    "ImageHeader",
    "as_rgba",
    "box_filter",
    "decode_image",
    "inverse_orientation",
    "quantize",
    "read_header",
    "read_image",
    "turned",
    "write_image",
]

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


@dataclass(frozen=True)
class ImageHeader:
    """An image's stored (width, height), EXIF orientation (1 to 8) and hash of its ICC profile."""

    size: tuple[int, int]
    orientation: int
    profile: int | None


def read_header(path: Path) -> ImageHeader:
    """Describe an image, and check that it is not cut off, as a rule without decoding it."""
    with open_image(path) as (image, file):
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


def decode_image(path: Path, *, upright: bool = False) -> Image.Image:
    """The whole image in mode RGB, or RGBA if it has any kind of transparency."""
    with open_image(path) as (source, _):
        orientation = _orientation(source)
        source.load()
        image = _to_8_bit(source)
        # Pillow turns a TIFF upright as it loads, and leaves other formats as stored.
        if upright != (source.format == "TIFF"):
            image = turned(image, orientation if upright else inverse_orientation(orientation))
        return image


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """`image` as a viewer shows it, if its EXIF tag says `orientation`."""
    return image if orientation == 1 else image.transpose(_UPRIGHT[orientation])


def inverse_orientation(orientation: int) -> int:
    return {6: 8, 8: 6}.get(orientation, orientation)


def box_filter(image: Image.Image, factor: int) -> Image.Image:
    """The means of whole blocks of `factor` pixels a side. Pillow weights them by alpha."""
    width, height = (side - side % factor for side in image.size)
    return image if factor == 1 else image.reduce(factor, box=(0, 0, width, height))


def as_rgba(image: Image.Image) -> NDArray[np.uint8]:
    """[H, W, 4], read-only, which saves a copy."""
    return np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))


def read_image(
    path: str | os.PathLike[str], *, downscale: int = 1, upright: bool = False
) -> Tensor:
    """Decode an image, by its content, to uint8 [H, W, 4] RGBA with straight alpha.

    Args:
        path: A PNG, JPEG, TIFF, BMP, WebP or TGA file, or with their extras HEIC or OpenEXR.
        downscale: Average blocks of this many pixels a side, weighted by alpha. Columns on the
            right and rows at the bottom that do not fill a block are left out.
        upright: Apply the EXIF orientation. By default pixels keep their stored order.
    """
    image = decode_image(Path(path), upright=upright)
    if not 1 <= downscale <= min(image.size):
        raise InputError(f"{path} is {image.width}x{image.height}: cannot divide by {downscale}.")
    return torch.from_numpy(as_rgba(box_filter(image, downscale)).copy())


def write_image(path: str | os.PathLike[str], image: Tensor) -> None:
    """Write `image`, as `quantize` takes it, atomically and in the format of the path's suffix."""
    pixels = quantize(image)
    file_format = FORMATS.get(Path(path).suffix.lower())
    if file_format is None:
        raise InputError(f"Cannot write {path}: end its name in one of {', '.join(FORMATS)}.")
    if pixels.shape[-1] == 4 and file_format in ("JPEG", "BMP"):
        raise InputError(f"Cannot write {path}: {file_format} has no transparency. Use .png.")
    # Higher PNG levels take several times as long, for files about a tenth smaller.
    options = {"PNG": {"compress_level": 2}, "JPEG": {"quality": 95}}.get(file_format, {})
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    with atomic_path(path) as partial:
        picture.save(partial, file_format, **options)


def encode_png(image: Tensor) -> bytes:
    """The bytes that `write_image` would write to a .png file."""
    pixels, file = quantize(image), io.BytesIO()
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    picture.save(file, "PNG", compress_level=2)
    return file.getvalue()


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


def _orientation(image: Image.Image) -> int:
    if image.format == "PNG" and "exif" not in image.info:
        return 1  # Pillow would decode all pixels to look for EXIF data behind them.
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in _UPRIGHT else 1


def _to_8_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips 16-bit grey instead of scaling it.
        values = np.asarray(image).astype(np.uint32)
        grey = Image.fromarray(((values + 128) // 257).astype(np.uint8))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(values != image.info["transparency"]))
        image = grey
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)
