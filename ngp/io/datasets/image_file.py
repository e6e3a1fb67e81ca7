"""One view's files on disk: its image, and the masks, alpha and depth map that go with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ngp.errors import InputError
from ngp.io.datasets.calibration import same_shape
from ngp.io.images.codec import (
    StoredPhoto,
    as_rgba,
    decode_image,
    decode_photo,
    read_header,
    turned,
)
from ngp.io.images.formats import open_image

# What renderers store as the depth of a ray that meets nothing.
_SKY, _SKY_HALF = 1e10, 65504


class Layer(NamedTuple):
    """A picture that lies over an image, once it has been given the EXIF orientation `turn`."""

    path: Path
    turn: int = 1


class Skew(NamedTuple):
    """Rows that are shifted sideways, by `slope` pixels for each row below the principal point.

    Cameras have no skew, so it is taken out of the pictures.
    """

    slope: float
    level: float  # of the principal point, as a share of the height

    def undo(self, values: NDArray[Any], resample: Image.Resampling) -> NDArray[Any]:
        """`values` [H, W] or [H, W, 4], with zeros where nothing shifts in."""
        image, offset = Image.fromarray(values), -self.slope * self.level * len(values)
        shear = 1, self.slope, offset, 0, 1, 0
        return np.asarray(image.transform(image.size, Image.Transform.AFFINE, shear, resample))


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]  # [H, W, 4] sRGB with straight alpha, read-only
    usable: NDArray[np.bool_] | None  # [H, W]; None stands for all
    clipped: bool  # whether the file holds light above white


@dataclass(frozen=True)
class ImageFile:
    """An image's name in its dataset, its place on disk, and how to read it.

    Attributes:
        upright, downscale: As in `read_image`.
        orientation: The EXIF orientation that the pixels still have as they are read.
        mask: Its black pixels are left out.
        inverted_mask: Its other pixels are left out.
        circle: The radius, in widths of the image, beyond which pixels are left out.
        alpha: Replaces the image's own.
        color_keys: Grey levels, 0 or 255, that stand for transparency.
        depth: Distances along the viewing axis.
        depth_unit: What a stored 1 is in the dataset's units. By default an integer is a
            thousandth and a float is one.
        skew: Undone in the image and in all that lies over it.
        stops: By how many an OpenEXR image is darkened.
        ignores_profile: Take the stored numbers for sRGB.
    """

    name: str
    path: Path
    upright: bool = False
    downscale: int = 1
    orientation: int = 1
    mask: Layer | None = None
    inverted_mask: Layer | None = None
    circle: float | None = None
    alpha: Layer | None = None
    color_keys: tuple[int, ...] = ()
    depth: Layer | None = None
    depth_unit: float | None = None
    skew: Skew | None = None
    stops: int = 0
    ignores_profile: bool = False

    @property
    def paths(self) -> list[Path]:
        """The image, and the files that go with it."""
        layers = self.mask, self.inverted_mask, self.alpha, self.depth
        return [self.path, *(layer.path for layer in layers if layer)]

    @property
    def has_mask(self) -> bool:
        return bool(self.mask or self.inverted_mask or self.circle or self.skew)

    def decode(self) -> Decoded:
        if self.ignores_profile:
            photo = StoredPhoto(decode_image(self.path, upright=self.upright))
        else:
            photo = decode_photo(self.path, upright=self.upright, stops=self.stops)
        image = photo.image
        masks = [image.info["finite"]] if "finite" in image.info else []
        if self.mask:
            masks.append(_is_marked(self.mask, image.size))
        if self.inverted_mask:
            masks.append(~_is_marked(self.inverted_mask, image.size))
        if self.circle:
            x, y = (np.arange(side, dtype=np.float32) + (1 - side) / 2 for side in image.size)
            masks.append(np.hypot(x, y[:, None]) <= self.circle * image.width)
        if self.alpha:
            image.putalpha(Image.fromarray(_brightness(self.alpha, image.size)))
        for level in self.color_keys:
            rgba = as_rgba(image)
            image.putalpha(Image.fromarray(rgba[..., 3] * (rgba[..., :3] != level).any(axis=-1)))

        pixels, usable = as_rgba(photo.in_srgb(self.downscale)), None
        if masks:
            (height, width, _), k = pixels.shape, self.downscale
            blocks = np.logical_and.reduce(masks)[: height * k, : width * k]
            usable = blocks.reshape(height, k, width, k).all(axis=(1, 3))
        if self.skew:
            whole = np.ones(pixels.shape[:2], np.bool_)
            usable = self.skew.undo(whole if usable is None else usable, Image.Resampling.NEAREST)
            shifted = self.skew.undo(pixels, Image.Resampling.BICUBIC)
            is_filled = self.skew.undo(whole, Image.Resampling.NEAREST)
            pixels = np.where(is_filled[..., None], shifted, pixels)
        return Decoded(pixels, usable, image.info.get("clipped", False))

    def decode_depth(self, size: tuple[int, int]) -> NDArray[np.float32] | None:
        """[H, W] in the dataset's units, 0 where unknown. `size` is that of the decoded image."""
        if self.depth is None:
            return None
        values = _depth_values(self.depth.path)
        unit = self.depth_unit or (1.0 if values.dtype.kind == "f" else 1e-3)
        with np.errstate(over="ignore", invalid="ignore"):
            depths = values.astype(np.float32) * np.float32(unit)
            is_sky = values >= (_SKY_HALF if values.dtype == np.float16 else _SKY)
            depths = np.where(is_sky, 0, np.nan_to_num(depths, posinf=0).clip(0))
        full = turned(Image.fromarray(depths), self.depth.turn)
        # A mean of depths across an edge would lie on neither surface.
        depths = np.asarray(full.resize(size, Image.Resampling.NEAREST))
        return self.skew.undo(depths, Image.Resampling.NEAREST) if self.skew else depths


def layer_size(path: Path) -> tuple[int, int]:
    """The stored (width, height) of an image or a .npy file."""
    if path.suffix.lower() == ".npy":
        height, width = _plane(path, read_array(path)).shape
        return width, height
    with open_image(path, any_samples=True) as (image, _):
        return image.size if image.mode in ("I", "F") else read_header(path).size


def upright_mask(mask: Path, photo: Path, size: tuple[int, int]) -> NDArray[np.bool_]:
    """[H, W]: what `mask` keeps of `photo`, once that is turned upright and reduced to `size`."""
    header, own = read_header(photo), layer_size(mask)
    if same_shape(own, header.size):
        return _is_marked(Layer(mask, header.orientation), size)
    if header.orientation >= 5 and same_shape(own[::-1], header.size):
        return _is_marked(Layer(mask), size)
    raise InputError(
        f"{mask} is {own[0]}x{own[1]}, but its image is {header.size[0]}x{header.size[1]}. "
        "Export it at the image's size."
    )


def read_array(path: Path) -> NDArray[np.number]:
    """A .npy file of real numbers, mapped and so checked against its size, but not yet read."""
    try:
        values = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # NumPy hands the header to Python's own tokenizer and parser.
        raise InputError(f"{path} is not a whole NumPy array ({error}). Save it again.") from error
    if values.dtype.kind not in "fiub":
        raise InputError(f"{path} must hold real numbers, not {values.dtype}.")
    return values


def _depth_values(path: Path) -> NDArray[np.number]:
    if path.suffix.lower() == ".npy":
        values = read_array(path)
    else:
        with open_image(path, any_samples=True) as (image, _):
            values = image.depths() if hasattr(image, "depths") else np.asarray(image)
    if values.itemsize == 1:
        raise InputError(
            f"{path} is no depth map, but an 8-bit picture. Give a 16-bit grey PNG, or numbers in "
            "a TIFF, OpenEXR or .npy file."
        )
    return _plane(path, values)


def _plane(path: Path, values: NDArray[np.number]) -> NDArray[np.number]:
    if values.ndim == 3 and 1 in values.shape[::2]:
        values = values[..., 0] if values.shape[2] == 1 else values[0]
    if values.ndim != 2 or not values.size:
        raise InputError(f"{path} must hold [height, width] numbers, not {list(values.shape)}.")
    return values


def _brightness(layer: Layer, size: tuple[int, int]) -> NDArray[np.uint8]:
    """[H, W]: the brightest channel, over black."""
    rgba = as_rgba(turned(decode_image(layer.path), layer.turn).resize(size, Image.Resampling.BOX))
    return np.minimum(rgba[..., :3].max(axis=-1), rgba[..., 3])


def _is_marked(layer: Layer, size: tuple[int, int]) -> NDArray[np.bool_]:
    """[H, W]: where a mask is not black. Its levels may be labels, so 1 counts as 255."""
    levels, is_exact = _mask_levels(layer.path)
    marked = levels > (0 if is_exact else levels.max() / 2)
    image = turned(Image.fromarray(marked * np.uint8(255)), layer.turn)
    return np.asarray(image.resize(size, Image.Resampling.BOX)) >= 128


def _mask_levels(path: Path) -> tuple[NDArray[np.number], bool]:
    """The levels [H, W], and whether black is exact: not after lossy coding, or in a soft mask."""
    if path.suffix.lower() == ".npy":
        levels = _plane(path, read_array(path))
        return levels, levels.dtype.kind != "f" or bool((levels % 1 == 0).all())
    with open_image(path, any_samples=True) as (image, file):
        if image.mode.startswith(("I", "F")):
            return np.asarray(image), image.mode != "F"
        file.seek(0)
        is_jpeg = image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))
        is_lossy = (
            is_jpeg
            or image.format == "HEIF"
            or (image.format == "WEBP" and b"VP8L" not in file.read(1 << 12))
        )
    rgba = as_rgba(decode_image(path))
    return np.minimum(rgba[..., :3].max(axis=-1), rgba[..., 3]), not is_lossy
