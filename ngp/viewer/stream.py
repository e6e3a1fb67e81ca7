"""One tab's pictures: quick ones while its view changes, and ever sharper ones at rest."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ngp.geometry import Cameras
from ngp.viewer.painter import Painter
from ngp.viewer.stage import Stage, Viewpoint

__all__ = ["Sight", "Stream"]

_REST_SECONDS = 0.15  # A view that has not changed for this long is at rest.
_FIRST_PIXELS, _FEWEST_PIXELS, _MOST_PIXELS = 256 * 256, 96 * 96, 2560 * 1440
_PREVIEW_QUALITY, _SHARP_QUALITY = 80, 95  # of the JPEG
_TILE = 16  # rows that the kernels trace together


class Sight(NamedTuple):
    """All that decides what a tab should show, but for the scene's weights."""

    viewpoint: Viewpoint
    width: int
    height: int
    settings: object


class Stream:
    """Each call does about one preview's worth of work, so a new movement never waits for long.

    Args:
        send: Takes a picture [H, W, 3] and a JPEG quality.
    """

    def __init__(
        self, painter: Painter, stage: Stage, send: Callable[[NDArray[np.uint8], int], None]
    ) -> None:
        self._painter, self._stage, self._send = painter, stage, send
        self.sight: Sight | None = None  # of the latest picture
        self._n_pixels = float(_FIRST_PIXELS)  # of a preview
        self._previewed = -math.inf
        self._strips: Iterator[bool] | None = None

    @property
    def moving(self) -> bool:
        return time.monotonic() - self._previewed < _REST_SECONDS

    @property
    def sharp(self) -> bool:
        return self._strips is None

    def preview(self, sight: Sight, seconds: float) -> None:
        """Send a quick picture, and size the next one to take about `seconds`."""
        began, self.sight = time.monotonic(), sight
        camera = self._camera(sight, self._n_pixels)
        self._send(self._painter.paint(camera, preview=True), _PREVIEW_QUALITY)
        self._previewed = time.monotonic()
        # The root damps the change, or the noise in the timing would make the size flicker.
        change = math.sqrt(seconds / max(self._previewed - began, seconds / 4))
        self._n_pixels = max(int(camera.sizes.prod()) * change, _FEWEST_PIXELS)
        self.start_over()

    def start_over(self) -> None:
        """Sharpen anew, from the size of a preview."""
        self._strips = None if self.sight is None else self._passes(self.sight)

    def sharpen(self, *, changing: bool) -> None:
        """Draw one strip. A `changing` scene repeats the smallest pass, since a large one ages."""
        sent = None if self._strips is None else next(self._strips, None)
        if changing and sent is not False:
            self.start_over()
        elif sent is None:
            self._strips = None

    def _passes(self, sight: Sight) -> Iterator[bool]:
        """Pictures of doubling sides. After each strip, yields whether it completed one."""
        n_pixels, full = self._n_pixels, min(sight.width * sight.height, _MOST_PIXELS)
        while n_pixels < full / 2:
            yield from self._pass(self._camera(sight, n_pixels))
            n_pixels *= 4
        yield from self._pass(self._camera(sight, full))

    def _pass(self, camera: Cameras) -> Iterator[bool]:
        width, height = camera.sizes[0].tolist()
        # A pixel at full quality takes about as long as four of a preview.
        n_rows, strips = _TILE * math.ceil(self._n_pixels / 4 / width / _TILE), []
        for top in range(0, height, n_rows):
            intrinsics = camera.intrinsics - camera.intrinsics.new_tensor([0, 0, 0, top])
            size = camera.sizes.new_tensor([width, min(n_rows, height - top)])
            strip = replace(camera, intrinsics=intrinsics, sizes=size)
            strips.append(self._painter.paint(strip, preview=False))
            if complete := top + n_rows >= height:
                self._send(np.concatenate(strips), _SHARP_QUALITY)
            yield complete

    def _camera(self, sight: Sight, n_pixels: float) -> Cameras:
        """The tab's camera, shrunk to at most about `n_pixels`."""
        scale = min(1.0, math.sqrt(min(n_pixels, _MOST_PIXELS) / (sight.width * sight.height)))
        camera = self._stage.cameras([sight.viewpoint], sight.width, sight.height)
        return camera.resized(
            *(max(1, round(side * scale)) for side in (sight.width, sight.height))
        )
