"""From a capture to upright JPEG files that COLMAP and training both read."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image

from ngp.errors import InputError
from ngp.io.images.codec import decode_photo
from ngp.io.images.exposure import metered_stops
from ngp.io.images.formats import BrokenImageError, open_image
from ngp.io.images.jpeg_metadata import without_metadata
from ngp.io.video.reader import choose_frames, read_frames

_PHOTO_SIDE, _VIDEO_SIDE = 4096, 2048
_N_FULL_SIZE_FRAMES = 300  # More are made smaller, so that they need no more memory than these.


@dataclass(frozen=True)
class Frame:
    """A picture for pose estimation.

    Attributes:
        origin: The photo's name or the frame's number, for messages.
        name: Its file in the scene's image folder.
        damage: Why there is no file, if so.
    """

    origin: str
    name: str = ""
    size: tuple[int, int] = (0, 0)
    damage: str | None = None


def frames_from_video(video: Path, folder: Path) -> Iterator[Frame]:
    numbers = choose_frames(video)
    side = round(_VIDEO_SIDE * min(1, math.sqrt(_N_FULL_SIZE_FRAMES / len(numbers))))
    for number, image in zip(numbers, read_frames(video, numbers, side), strict=False):
        name = f"frame_{number:06}.jpg"
        _save(image, folder / name)
        yield Frame(f"frame {number}", name, image.size)


def frames_from_photos(photos: list[Path], source: Path, folder: Path) -> Iterator[Frame]:
    taken: set[str] = set()
    stops = metered_stops(photos)
    for photo in photos:
        origin = photo.relative_to(source)
        # COLMAP's lists of pairs are split at spaces, and take "#" for a comment.
        stem = re.sub(r"[^\w.-]", "_", origin.with_suffix("").as_posix().removeprefix("images/"))
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        try:
            yield _convert(photo, origin.as_posix(), folder / f"{stem}.jpg", stops)
        except BrokenImageError as error:
            yield Frame(origin.as_posix(), damage=error.cause)
        except InputError as error:  # such as one raw file among JPEGs
            yield Frame(origin.as_posix(), damage=str(error).replace(str(photo), photo.name))


def _convert(photo: Path, origin: str, target: Path, stops: int) -> Frame:
    decoded = decode_photo(photo, upright=True, stops=stops)
    image = decoded.image
    with open_image(photo) as (stored, _):
        orientation = stored.getexif().get(ExifTags.Base.Orientation, 1)
        is_plain = (stored.format, stored.mode, orientation) == ("JPEG", "RGB", 1)
    factor = min(math.ceil(max(image.size) / _PHOTO_SIDE), min(image.size))
    if is_plain and factor == 1:
        target.write_bytes(without_metadata(photo.read_bytes()))
    else:
        image = decoded.in_srgb(factor)
        is_opaque = image.mode == "RGB" or image.getchannel("A").getextrema()[0] == 255
        target = target if is_opaque else target.with_suffix(".png")
        _save(image.convert("RGB") if is_opaque else image, target)
    return Frame(origin, target.name, image.size)


def _save(image: Image.Image, target: Path) -> None:
    image.info = {}  # It may be private, and an orientation must not be applied twice.
    image.save(target, quality=95, subsampling=0)
