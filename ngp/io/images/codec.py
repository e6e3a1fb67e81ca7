"""The image decoder and encoder. Pixels in memory are 8-bit sRGB with straight alpha."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image
from torch import Tensor

from ngp.errors import InputError
from ngp.io.files.atomic import write_atomically
from ngp.io.images.color_profiles import (
    Conversion,
    conversion_of,
    deep_to_srgb,
    has_broken_profile,
    to_srgb,
)
from ngp.io.images.formats import FORMATS, open_image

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
    """An image's stored (width, height), EXIF orientation (1 to 8), and ICC profile's state."""

    size: tuple[int, int]
    orientation: int
    has_broken_profile: bool


class StoredPhoto(NamedTuple):
    """An RGB or RGBA image, and what is still to do for its colours to be sRGB."""

    image: Image.Image
    conversion: Conversion | None = None

    def in_srgb(self, downscale: int = 1) -> Image.Image:
        # Converting a pixel takes longer than decoding it, so it comes after the box filter.
        image = box_filter(self.image, downscale)
        return to_srgb(image, self.conversion) if self.conversion else image


def read_header(path: Path) -> ImageHeader:
    """Describe an image, and check that it is not cut off, as a rule without decoding it."""
    with open_image(path) as (image, file):
        size = image.size
        if image.format == "TIFF":
            tags = image.getexif()
            size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        header = ImageHeader(size, _orientation(image), has_broken_profile(image))
        if marker := _END_MARKERS.get(image.format or ""):
            file.seek(-len(marker), os.SEEK_END)
            if file.read() != marker:
                image.load()  # Phones append data to whole images, so only decoding can tell.
        return header


def decode_image(path: Path, *, upright: bool = False) -> Image.Image:
    """The whole image in mode RGB, or RGBA if it has any kind of transparency.

    Its numbers are as stored, whatever its colour profile, which is right for masks.
    """
    with open_image(path) as (source, _):
        orientation = _orientation(source)
        source.load()
        return _oriented(_to_8_bit(source), source, orientation, upright)


def decode_photo(path: Path, *, upright: bool = False, stops: int = 0) -> StoredPhoto:
    """Like `decode_image`, for numbers that are colours. OpenEXR is darkened by `stops`."""
    with open_image(path) as (source, _):
        source.info["stops"] = stops
        orientation, conversion = _orientation(source), conversion_of(source)
        source.load()
        image = _to_8_bit(source)
        # Inks, and the bits beyond the eighth, would be lost on the way to the box filter.
        if conversion and source.mode == "CMYK":
            image, conversion = to_srgb(source, conversion), None
        elif conversion and (colors := _deep_colors(source, path)) is not None:
            opaque, conversion = deep_to_srgb(colors, conversion), None
            if image.mode == "RGBA":
                opaque.putalpha(image.getchannel("A"))
            image = opaque
        return StoredPhoto(_oriented(image, source, orientation, upright), conversion)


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

    Colours are converted to sRGB from the profile that the file has.

    Args:
        path: A PNG, JPEG, TIFF, BMP, WebP or TGA file, or with their extras HEIC or OpenEXR.
        downscale: Average blocks of this many pixels a side, weighted by alpha. Columns on the
            right and rows at the bottom that do not fill a block are left out.
        upright: Apply the EXIF orientation. By default pixels keep their stored order.
    """
    photo = decode_photo(Path(path), upright=upright)
    image = photo.image
    if not 1 <= downscale <= min(image.size):
        raise InputError(f"{path} is {image.width}x{image.height}: cannot divide by {downscale}.")
    return torch.from_numpy(as_rgba(photo.in_srgb(downscale)).copy())


def write_image(path: str | os.PathLike[str], image: Tensor) -> None:
    """Write `image`, as `quantize` takes it, atomically and in the format of the path's suffix."""
    pixels = quantize(image)
    file_format = FORMATS.get(Path(path).suffix.lower())
    if file_format is None:
        raise InputError(f"Cannot write {path}: end its name in one of {', '.join(FORMATS)}.")
    if pixels.shape[-1] == 4 and file_format in ("JPEG", "BMP"):
        raise InputError(f"Cannot write {path}: {file_format} has no transparency. Use .png.")
    write_atomically(path, _encoded(pixels, file_format))


def encode_png(image: Tensor, **options: Any) -> bytes:
    """The bytes that `write_image` would write to a .png file. `options` are Pillow's."""
    return _encoded(quantize(image), "PNG", **options)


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


def _encoded(pixels: NDArray[np.uint8], file_format: str, **options: Any) -> bytes:
    # Higher PNG levels take several times as long, for files about a tenth smaller.
    options |= {"PNG": {"compress_level": 2}, "JPEG": {"quality": 95}}.get(file_format, {})
    picture, file = (
        Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels),
        io.BytesIO(),
    )
    picture.save(file, file_format, **options)
    return file.getvalue()


def _orientation(image: Image.Image) -> int:
    if image.format == "PNG" and "exif" not in image.info:
        return 1  # Pillow would decode all pixels to look for EXIF data behind them.
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in _UPRIGHT else 1


def _oriented(image: Image.Image, source: Image.Image, turn: int, upright: bool) -> Image.Image:
    # Pillow turns a TIFF upright as it loads, and leaves other formats as stored.
    if upright == (source.format == "TIFF"):
        return image
    return turned(image, turn if upright else inverse_orientation(turn))


def _low_bytes(path: Path) -> NDArray[np.uint8] | None:
    """[H, W, 3], if the colours have 16 bits. Pillow takes them if given the wrong byte order."""
    with open_image(path) as (image, _):
        tiles: list[Any] = getattr(image, "tile", [])
        for index, (*place, args) in enumerate(tiles):
            layout, *rest = args if isinstance(args, tuple) else [args]
            bands, _, order = str(layout).partition(";16")
            if bands not in ("RGB", "RGBA", "RGBX") or not order:
                return None
            swapped = f"{bands};16{'L' if order == 'B' else 'B'}"
            tile = (*place, (swapped, *rest) if isinstance(args, tuple) else swapped)
            tiles[index] = getattr(tiles[index], "_make", tuple)(tile)
        return np.asarray(image)[..., :3] if tiles else None


def _deep_colors(source: Image.Image, path: Path) -> NDArray[np.uint16] | None:
    """[H, W, 3] or [H, W, 1], if the loaded `source` is from a file of 16-bit samples."""
    if source.mode.startswith("I;16"):
        return np.asarray(source).astype(np.uint16)[..., None]
    low = _low_bytes(path) if source.format in ("PNG", "TIFF") else None
    if low is None:
        return None
    return np.add(np.asarray(source)[..., :3].astype(np.uint16) << 8, low, dtype=np.uint16)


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
