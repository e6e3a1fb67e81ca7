"""One tab's pictures: quick ones while its view changes, and ever sharper ones at rest."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ngp.geometry import Cameras
from ngp.viewer.painter import Painter, rows_of
from ngp.viewer.stage import Stage, Viewpoint

_REST_SECONDS = 0.15  # A view that has not changed for this long is at rest.
_FIRST_PIXELS, _FEWEST_PIXELS, _MOST_PIXELS = 256 * 256, 96 * 96, 2560 * 1440
_PREVIEW_QUALITY, _SHARP_QUALITY = 80, 95  # of the JPEG
_TILE = 16  # rows that the kernels trace together


class ViewState(NamedTuple):
    """All that decides what a tab should show, but for the scene's weights."""

    viewpoint: Viewpoint
    width: int
    height: int
    settings: object
    training: bool


class Stream:
    """Each call does about one preview's worth of work, so a new movement never waits for long.

    Args:
        send: Takes a picture [H, W, 3] and a JPEG quality.
    """

    def __init__(
        self, painter: Painter, stage: Stage, send: Callable[[NDArray[np.uint8], int], None]
    ) -> None:
        self._painter, self._stage, self._send = painter, stage, send
        self.state: ViewState | None = None  # of the latest picture
        self._n_pixels = float(_FIRST_PIXELS)  # of a preview
        self._previewed = -math.inf
        self._strips: Iterator[NDArray[np.uint8]] | None = None

    @property
    def moving(self) -> bool:
        return time.monotonic() - self._previewed < _REST_SECONDS

    @property
    def sharp(self) -> bool:
        return self._strips is None

    def preview(self, state: ViewState, seconds: float) -> None:
        """Send a quick picture, and size the next one to take about `seconds`."""
        began, self.state = time.monotonic(), state
        camera = self._camera(state, self._n_pixels)
        self._send(self._painter.paint(camera, preview=True), _PREVIEW_QUALITY)
        self._previewed = time.monotonic()
        # The root damps the change, or the noise in the timing would make the size flicker.
        change = math.sqrt(seconds / max(self._previewed - began, seconds / 4))
        self._n_pixels = max(int(camera.sizes.prod()) * change, _FEWEST_PIXELS)
        self._strips = (strip for n in self._pass_sizes(state) for strip in self._pass(state, n))

    def sharpen(self) -> None:
        """Draw one strip at full quality, and send the picture if that completes it."""
        if self._strips is not None and next(self._strips, None) is None:
            self._strips = None

    def _pass_sizes(self, state: ViewState) -> Iterator[float]:
        n_pixels, full = self._n_pixels, min(state.width * state.height, _MOST_PIXELS)
        # A scene in training is never done, and a large picture would be old before it is shown.
        while state.training:
            yield n_pixels
            n_pixels = min(1.4 * n_pixels, 4 * self._n_pixels)
        while n_pixels < full / 2:
            yield n_pixels
            n_pixels *= 4
        yield full

    def _pass(self, state: ViewState, n_pixels: float) -> Iterator[NDArray[np.uint8]]:
        camera = self._camera(state, n_pixels)
        width, height = camera.sizes[0].tolist()
        # A pixel at full quality takes about as long as four of a preview.
        n_rows, strips = _TILE * math.ceil(self._n_pixels / 4 / width / _TILE), []
        for top in range(0, height, n_rows):
            strip = rows_of(camera, top, min(top + n_rows, height))
            strips.append(self._painter.paint(strip, preview=False))
            if top + n_rows >= height:
                self._send(np.concatenate(strips), _SHARP_QUALITY)
            yield strips[-1]

    def _camera(self, state: ViewState, n_pixels: float) -> Cameras:
        """The tab's camera, shrunk to at most about `n_pixels`."""
        scale = min(1.0, math.sqrt(min(n_pixels, _MOST_PIXELS) / (state.width * state.height)))
        camera = self._stage.cameras([state.viewpoint], state.width, state.height)
        return camera.resized(
            *(max(1, round(side * scale)) for side in (state.width, state.height))
        )
