"""The panel of the training cameras, and the view with which a tab opens."""

import math
import warnings
from functools import partial
from typing import Any

import numpy as np
import viser

from ngp.errors import NgpWarning
from ngp.pipeline.video.camera_paths import camera_path
from ngp.viewer.page import Page, jump
from ngp.viewer.stage import Viewpoint

__all__ = ["CameraPanel", "add_frustum"]

_MOST_FRUSTA = 200  # Each is an object of its own in the browser, so that it can be clicked.
_COLOR = (34, 139, 230)


class CameraPanel:
    def __init__(self, page: Page) -> None:
        self._page, gui, n_photos = page, page.server.gui, len(page.painter.scene.cameras)
        self._frusta: list[viser.CameraFrustumHandle] = []
        with gui.add_folder("Training cameras"):
            self._shown = gui.add_checkbox("Show cameras", False, hint="Click one to go there.")
            self._photo = gui.add_slider("Go to photo", 0, max(1, n_photos - 1), 1, 0)
        self._shown.on_update(page.later(self.redraw))
        self._photo.on_update(page.later(lambda event: self._go_to(self._photo.value, event)))
        self._set_first_view()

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

    def _go_to(self, index: int, event: Any) -> None:
        cameras = self._page.painter.scene.upright_cameras
        jump(event.client, self._page.stage.viewpoint(cameras[index % len(cameras)]))

    def _set_first_view(self) -> None:
        page = self._page
        with warnings.catch_warnings():  # That there is no subject to orbit is of no concern here.
            warnings.simplefilter("ignore", NgpWarning)
            first = page.stage.viewpoint(camera_path(page.painter.scene, "orbit", n_frames=1))
        initial = page.server.initial_camera
        with page.server.atomic():
            initial.position, initial.look_at = np.array(first.position), first.pivot
            initial.fov = first.fov


def add_frustum(
    page: Page, name: str, viewpoint: Viewpoint, aspect: float, color: tuple[int, int, int]
) -> viser.CameraFrustumHandle:
    """A camera's outline. It ends at the eye, so as not to block the view from there."""
    scale = 0.04
    length = scale / (math.tan(viewpoint.fov / 2) ** 2 * aspect / 3) ** (1 / 3)  # as viser has it
    return page.server.scene.add_camera_frustum(
        name,
        viewpoint.fov,
        aspect,
        scale=scale,
        thickness=1.5,
        thickness_units="screen",
        color=color,
        wxyz=np.array(viewpoint.wxyz),
        position=viewpoint.position - viewpoint.rotation.apply([0, 0, length]),
        variant="filled",
    )
