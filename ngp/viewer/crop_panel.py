"""The panel of the crop box."""

import math
from itertools import combinations, product
from typing import Any

import numpy as np

from ngp.viewer.page import Note, Page

__all__ = ["CropPanel"]

_STEP = 0.01
_COLOR = (253, 126, 20)

_CORNERS = list(product((0, 1), repeat=3))
_EDGES = np.array([ends for ends in combinations(_CORNERS, 2) if math.dist(*ends) == 1])


class CropPanel:
    """Sliders for the six sides of an upright box on the stage, and for its turn."""

    def __init__(self, page: Page) -> None:
        self._page, gui = page, page.server.gui
        # An object's cube may stand on a corner, and an unbounded scene goes on beyond its cube.
        reach = 4.0 if page.painter.scene.bounds.contracted else 1.75
        with gui.add_folder("Crop box"):
            self._enabled = gui.add_checkbox("Crop", False, hint="Crops the view and the export.")
            self._sides = [
                gui.add_multi_slider(name, -reach, reach, _STEP, (-1.0, 1.0), min_range=_STEP)
                for name in ("Width", "Length", "Height")
            ]
            self._turn = gui.add_slider("Turn", -90.0, 90.0, 0.5, 0.0)
            self._note = Note(gui)
        self._outline = page.server.scene.add_line_segments(
            "/crop", _EDGES, _COLOR, thickness=2, thickness_units="screen"
        )
        self._controls: list[Any] = [self._enabled, *self._sides, self._turn]
        self._values: list[object] = []
        for control in self._controls:
            control.on_update(page.later(self._update))
        self._update()

    def _update(self, _: Any = None) -> None:
        former, self._values = self._values, [control.value for control in self._controls]
        if self._values == former:  # A dragged slider sends events faster than they are shown.
            return
        enabled, turn = self._enabled.value, math.radians(self._turn.value)
        self._outline.visible = enabled
        for control in (*self._sides, self._turn):
            control.visible = enabled
        if not enabled:
            self._page.painter.crop = None
            self._note.say("")
            return
        low, high = np.array([side.value for side in self._sides]).T
        with self._note.reporting():
            box = self._page.painter.crop = self._page.stage.box(low, high, turn)
            self._outline.points = (low + _EDGES * (high - low)).astype(np.float32)
            self._outline.wxyz = (math.cos(turn / 2), 0.0, 0.0, math.sin(turn / 2))
            size = " by ".join(f"{side:.3g}" for side in box.size.tolist())
            self._note.say(f"{size}, in the dataset's units")
