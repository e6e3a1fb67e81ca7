"""What photos' EXIF tags say about the lenses that they were taken with."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL.ExifTags import IFD, Base

from ngp.io.images.formats import open_image

_FILM_DIAGONAL = math.hypot(36, 24)  # in millimetres
_MILLIMETRES_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 1e-3}  # by FocalPlaneResolutionUnit
# In diagonals of the picture: 6.5 mm and 1300 mm on film. Tags that say more or less are wrong.
_SHORTEST, _LONGEST = 0.15, 30.0


class Lens(NamedTuple):
    """Equal for photos that were taken with one camera at one setting."""

    camera: tuple[str, ...] = ()
    zoom: float = 1.0  # digital
    film_focal: float = 0.0  # as on 35 mm film, in millimetres, or 0
    focal: float = 0.0  # in diagonals of the picture, or 0 if the tags do not tell


def read_lenses(photos: Sequence[Path]) -> list[Lens]:
    """One for each photo. Only together do they show whether a focal length includes the zoom."""
    lenses = [_read_lens(photo) for photo in photos]
    distinct = set(lenses)
    return [
        lens if _includes_zoom(lens, distinct) else lens._replace(focal=lens.focal * lens.zoom)
        for lens in lenses
    ]


def _read_lens(photo: Path) -> Lens:
    with open_image(photo) as (image, _):
        exif, size = image.getexif(), image.size
        tags = {**exif, **exif.get_ifd(IFD.Exif)}
    names = Base.Make, Base.Model, Base.LensModel, Base.BodySerialNumber, Base.FocalLength
    film_focal = _positive(tags, Base.FocalLengthIn35mmFilm)
    focal = film_focal / _FILM_DIAGONAL or _focal_on_sensor(tags, size)
    return Lens(
        tuple(str(tags.get(name)) for name in names),
        max(1.0, round(_positive(tags, Base.DigitalZoomRatio), 2)),
        film_focal,
        focal if _SHORTEST < focal < _LONGEST else 0.0,
    )


def _focal_on_sensor(tags: Mapping[int, Any], size: tuple[int, int]) -> float:
    """The sensor's resolution counts the camera's own pixels, however the photo was reduced."""
    unit = _MILLIMETRES_PER_UNIT.get(round(_positive(tags, Base.FocalPlaneResolutionUnit)) or 2)
    pixels = _positive(tags, Base.FocalLength) * _positive(tags, Base.FocalPlaneXResolution)
    recorded = _positive(tags, Base.ExifImageWidth), _positive(tags, Base.ExifImageHeight)
    return pixels / unit / math.hypot(*(recorded if all(recorded) else size)) if unit else 0.0


def _includes_zoom(lens: Lens, lenses: set[Lens]) -> bool:
    """EXIF leaves it open. Apple's focal length on film includes the zoom, and most others not."""
    if not lens.film_focal:
        return False
    others = [x for x in lenses if x.camera == lens.camera and x.film_focal and x.zoom != lens.zoom]
    if not others:
        return lens.camera[0].startswith("Apple")
    return any(other.film_focal != lens.film_focal for other in others)


def _positive(tags: Mapping[int, Any], tag: int) -> float:
    """The tag's number, or 0, which EXIF also has for "unknown"."""
    try:
        number = float(tags.get(tag, 0))
    except (TypeError, ValueError, ZeroDivisionError):
        return 0.0
    return number if 0 < number < math.inf else 0.0
