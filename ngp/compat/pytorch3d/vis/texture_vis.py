"""pytorch3d.vis.texture_vis: a UV map, with a dot where each vertex looks it up."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ngp.compat.pytorch3d.renderer import TexturesUV

__all__ = ["texturesuv_image_PIL", "texturesuv_image_matplotlib"]


def texturesuv_image_matplotlib(
    texture: TexturesUV,
    *,
    texture_index: int = 0,
    radius: float = 1,
    color: Any = (1.0, 0.0, 0.0),
    subsample: int | None = 10000,
    origin: Any = "upper",
) -> None:
    """Draws on the current axes."""
    from matplotlib import pyplot
    from matplotlib.collections import PatchCollection
    from matplotlib.patches import Circle

    picture, dots = _picture_and_dots(texture, texture_index, subsample)
    axes = pyplot.gca()
    axes.imshow(picture, origin=origin)
    circles = [Circle((x, y), radius) for x, y in dots]
    axes.add_collection(PatchCollection(circles, color=color, clip_on=False), autolim=False)


def texturesuv_image_PIL(
    texture: TexturesUV,
    *,
    texture_index: int = 0,
    radius: float = 1,
    color: Any = "red",
    subsample: int | None = 10000,
) -> Image.Image:
    picture, dots = _picture_and_dots(texture, texture_index, subsample)
    image = Image.fromarray((255 * picture.clip(0, 1)).astype(np.uint8))
    pen = ImageDraw.Draw(image)
    for x, y in dots:
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], fill=color)
    return image


def _picture_and_dots(texture: TexturesUV, index: int, n_dots: int | None) -> tuple[Any, Any]:
    dots = texture.centers_for_image(index).numpy()
    if n_dots is not None and len(dots) > n_dots:
        dots = dots[np.random.choice(len(dots), n_dots, replace=False)]
    return texture.maps_padded()[index].numpy(force=True), dots
