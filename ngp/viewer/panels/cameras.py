"""The training cameras, and the way back to the first view."""

import math
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import viser

from ngp.pipeline.scene.view_records import training_names
from ngp.pipeline.splatting.page import first_camera
from ngp.viewer.page import Page, add_frustum, is_at, jump
from ngp.viewer.source import printable
from ngp.viewer.stage import Viewpoint

_MOST_FRUSTA = 200  # Each is an object of its own in the browser, so that it can be clicked.
_COLOR = (34, 139, 230)
_ELSEWHERE = "Choose"


class CameraPanel:
    def __init__(self, page: Page) -> None:
        self._page, gui = page, page.server.gui
        self._frusta: list[viser.CameraFrustumHandle] = []
        self._visit: tuple[viser.ClientHandle, Viewpoint] | None = None
        names = [printable(name) for name in training_names(page.painter.scene)]
        counts = Counter([_ELSEWHERE, *names])
        self._names = [x if counts[x] == 1 else f"{x} ({i + 1})" for i, x in enumerate(names)]
        first, initial = self._first_view(), page.server.initial_camera
        with page.server.atomic():
            initial.position, initial.look_at = np.array(first.position), first.pivot
            initial.fov = first.fov

        whole = gui.add_button("Whole scene", hint="Back to the first view.")
        with gui.add_folder("Training cameras"):
            self._shown = gui.add_checkbox("Show cameras", False, hint="Click one to go there.")
            self._photo: Any = gui.add_dropdown("Go to photo", [_ELSEWHERE, *self._names])
        whole.on_click(page.later(lambda event: jump(event.client, first)))
        self._shown.on_update(page.later(self.redraw))
        self._photo.on_update(page.later(self._choose))

    def poll(self) -> None:
        """The photo's name shows only while the tab is there."""
        if self._visit and not is_at(self._page, *self._visit):
            self._visit, self._photo.value = None, _ELSEWHERE

    def redraw(self, _: Any = None) -> None:
        """Draw the cameras where they are now. Training may have refined their poses."""
        while self._frusta:
            self._frusta.pop().remove()
        if not self._shown.value:
            return
        page, cameras = self._page, self._page.painter.scene.upright_cameras
        for i in range(0, len(cameras), math.ceil(len(cameras) / _MOST_FRUSTA)):
            width, height = cameras.sizes[i].tolist()
            viewpoint = page.stage.viewpoint(cameras[i])
            frustum = add_frustum(page, f"/photos/{i}", viewpoint, width / height, _COLOR)
            frustum.on_click(page.later(partial(self._go_to, i)))
            self._frusta.append(frustum)

    def _choose(self, event: Any) -> None:
        if event.client and self._photo.value in self._names:
            self._go_to(self._names.index(self._photo.value), event)

    def _go_to(self, index: int, event: Any) -> None:
        viewpoint = self._page.stage.viewpoint(self._page.painter.scene.upright_cameras[index])
        jump(event.client, viewpoint)
        self._visit, self._photo.value = (event.client, viewpoint), self._names[index]

    def _first_view(self) -> Viewpoint:
        return self._page.stage.viewpoint(first_camera(self._page.painter.scene))
