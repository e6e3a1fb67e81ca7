"""One exposure for the OpenEXR photos of a capture, whose light has no upper limit."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ngp.errors import InputError
from ngp.io.images.formats import open_image

_N_METERED = 5
_HIGHLIGHTS = 0.95  # The light above this quantile, such as a lamp's or a glint's, may be clipped.
_DARKEST_MEDIAN = 0.1  # A room is not darkened for the sake of its windows.
_WHITE = 1.01  # with room for rounding


def metered_stops(photos: Sequence[Path]) -> int:
    """How often the light must be halved for all but the highlights to lie below white."""
    linear = [path for path in photos if path.suffix.lower() == ".exr"]
    readings = []
    for path in linear[:: len(linear) // _N_METERED + 1]:
        with suppress(InputError), open_image(path) as (opened, _):  # Decoding names the damage.
            image: Any = opened
            if image.format == "EXR" and len(levels := image.levels()):
                readings.append(np.quantile(levels, [0.5, _HIGHLIGHTS]))
    if not readings:
        return 0
    median, highlights = np.median(readings, axis=0)
    if highlights <= _WHITE or median <= _DARKEST_MEDIAN:
        return 0
    needed, bearable = math.log2(highlights / _WHITE), math.log2(median / _DARKEST_MEDIAN)
    return min(math.ceil(needed), math.floor(bearable))
