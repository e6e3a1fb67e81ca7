"""One view's files on disk: its image, and the masks, alpha and depth map that go with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ngp.errors import InputError
from ngp.io.image_formats import open_image
from ngp.io.images import as_rgba, box_filter, decode_image, read_header, turned

__all__ = ["Decoded", "ImageFile", "Layer", "layer_size", "read_array"]


class Layer(NamedTuple):
    """A picture that lies over an image, once it has been given the EXIF orientation `turn`."""

    path: Path
    turn: int = 1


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
        mask: Its dark pixels are left out.
        inverted_mask: Its bright pixels are left out.
        alpha: Replaces the image's own.
        color_keys: Grey levels, 0 or 255, that stand for transparency.
        depth: Distances along the viewing axis.
        depth_unit: What a stored 1 is in the dataset's units. By default an integer is a
            thousandth and a float is one.
    """

    name: str
    path: Path
    upright: bool = False
    downscale: int = 1
    orientation: int = 1
    mask: Layer | None = None
    inverted_mask: Layer | None = None
    alpha: Layer | None = None
    color_keys: tuple[int, ...] = ()
    depth: Layer | None = None
    depth_unit: float | None = None

    def decode(self) -> Decoded:
        image = decode_image(self.path, upright=self.upright)
        masks = [image.info["finite"]] if "finite" in image.info else []
        if self.mask:
            masks.append(_is_bright(self.mask, image.size))
        if self.inverted_mask:
            masks.append(~_is_bright(self.inverted_mask, image.size))
        if self.alpha:
            image.putalpha(Image.fromarray(_brightness(self.alpha, image.size)))
        for level in self.color_keys:
            rgba = as_rgba(image)
            image.putalpha(Image.fromarray(rgba[..., 3] * (rgba[..., :3] != level).any(axis=-1)))

        pixels, usable = as_rgba(box_filter(image, self.downscale)), None
        if masks:
            (height, width, _), k = pixels.shape, self.downscale
            blocks = np.logical_and.reduce(masks)[: height * k, : width * k]
            usable = blocks.reshape(height, k, width, k).all(axis=(1, 3))
        return Decoded(pixels, usable, image.info.get("clipped", False))

    def decode_depth(self, size: tuple[int, int]) -> NDArray[np.float32] | None:
        """[H, W] in the dataset's units, 0 where unknown. `size` is that of the decoded image."""
        if self.depth is None:
            return None
        values = _depth_values(self.depth.path)
        unit = self.depth_unit or (1.0 if values.dtype.kind == "f" else 1e-3)
        with np.errstate(over="ignore", invalid="ignore"):
            depths = np.nan_to_num(values.astype(np.float32) * np.float32(unit), posinf=0).clip(0)
        full = turned(Image.fromarray(depths), self.depth.turn)
        # A mean of depths across an edge would lie on neither surface.
        return np.asarray(full.resize(size, Image.Resampling.NEAREST))


def layer_size(path: Path) -> tuple[int, int]:
    """The stored (width, height) of an image or a .npy depth map."""
    if path.suffix.lower() != ".npy":
        return read_header(path).size
    height, width = _depth_values(path).shape
    return width, height


def read_array(path: Path) -> NDArray[np.number]:
    """A .npy file of real numbers, mapped and so checked against its size, but not yet read."""
    try:
        values = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # NumPy hands the header to Python's own tokenizer and parser.
        raise InputError(f"{path} is not a whole NumPy array ({error}). Save it again.") from error
    if values.dtype.kind not in "fiu":
        raise InputError(f"{path} must hold real numbers, not {values.dtype}.")
    return values


def _depth_values(path: Path) -> NDArray[np.number]:
    if path.suffix.lower() == ".npy":
        values = read_array(path)
    else:
        with open_image(path) as (image, _):
            values = np.asarray(image)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if values.ndim != 2 or not values.size or values.itemsize == 1:
        raise InputError(
            f"{path} is no depth map: it holds {values.dtype} {list(values.shape)}. "
            "Give a 16-bit grey PNG, or a .npy file of [height, width] numbers."
        )
    return values


def _brightness(layer: Layer, size: tuple[int, int]) -> NDArray[np.uint8]:
    """[H, W]: the brightest channel, over black."""
    rgba = as_rgba(turned(decode_image(layer.path), layer.turn).resize(size, Image.Resampling.BOX))
    return np.minimum(rgba[..., :3].max(axis=-1), rgba[..., 3])


def _is_bright(layer: Layer, size: tuple[int, int]) -> NDArray[np.bool_]:
    levels = _brightness(layer, size)
    # Segmentation tools often store their labels as 0 and 1.
    return levels >= (1 if levels.max() == 1 else 128)
