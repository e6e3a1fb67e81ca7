"""The panel that makes a camera path from keyframes."""

import shlex
from functools import partial
from typing import Any

import numpy as np
import viser

from ngp.errors import InputError
from ngp.io.camera_path import write_camera_path
from ngp.io.files.outputs import claim_new_file
from ngp.pipeline.scene.rendering import check_cameras
from ngp.viewer.camera_panel import add_frustum
from ngp.viewer.keyframes import flight
from ngp.viewer.page import Note, Page, jump, viewpoint_of
from ngp.viewer.stage import Viewpoint

__all__ = ["PathPanel"]

_FPS = 30
_COLOR = (190, 75, 219)


class PathPanel:
    def __init__(self, page: Page) -> None:
        self._page, gui = page, page.server.gui
        self._keyframes: list[Viewpoint] = []
        self._outlines: list[viser.SceneNodeHandle] = []
        with gui.add_folder("Camera path"):
            edit = {"Add keyframe": self._add, "Remove last": self._remove_last}
            for label, action in edit.items():
                gui.add_button(label).on_click(page.later(action))
            self._travel = gui.add_slider("Travel", 0.0, 1.0, 0.002, 0.0, hint="Fly the path.")
            self._seconds = gui.add_slider("Seconds apart", 0.1, 10.0, 0.1, 2.0)
            self._size = gui.add_vector2("Frame size", (1280, 720), min=(1, 1), step=1)
            gui.add_button("Save path").on_click(page.later(self._save))
            self._note = Note(gui)
        self._travel.on_update(page.later(self._fly))
        self._seconds.on_update(page.later(self._redraw))
        self._frames: list[Viewpoint] = []

    def _add(self, event: Any) -> None:
        if viewpoint := viewpoint_of(event.client):
            self._keyframes.append(viewpoint)
            self._redraw()

    def _remove_last(self, _: Any) -> None:
        del self._keyframes[-1:]
        self._redraw()

    def _redraw(self, _: Any = None) -> None:
        page, keyframes = self._page, self._keyframes
        self._frames = flight(keyframes, max(1, round(self._seconds.value * _FPS)))
        while self._outlines:
            self._outlines.pop().remove()
        for i, keyframe in enumerate(keyframes):
            frustum = add_frustum(page, f"/keyframes/{i}", keyframe, 16 / 9, _COLOR)
            frustum.on_click(page.later(partial(_go_to, keyframe)))
            self._outlines.append(frustum)
        if len(keyframes) > 1:
            points = np.array([frame.position for frame in self._frames])
            lines = np.stack([points[:-1], points[1:]], axis=1)
            self._outlines.append(
                page.server.scene.add_line_segments(
                    "/path", lines, _COLOR, thickness=1.5, thickness_units="screen"
                )
            )
        self._note.say(f"Keyframes: {len(keyframes)}. Frames: {len(self._frames)}.")

    def _fly(self, event: Any) -> None:
        if frames := self._frames:
            share = min(max(self._travel.value, 0), 1)
            jump(event.client, frames[round(share * (len(frames) - 1))])

    def _save(self, _: Any) -> None:
        page = self._page
        with self._note.reporting():
            if not self._frames:
                raise InputError("There is no path yet. Add a keyframe first.")
            cameras = page.stage.cameras(self._frames, *map(round, self._size.value))
            check_cameras(cameras)
            file = page.new_file("path", ".json")
            with claim_new_file(file):
                write_camera_path(file, cameras, fps=_FPS)
            uncropped = "" if page.painter.crop is None else ", without the crop box"
            command = f"ngp render RUN --path {shlex.quote(str(file))} --out video.mp4"
            self._note.say(f"Saved {file.name}. To render it{uncropped}:\n{command}")


def _go_to(keyframe: Viewpoint, event: Any) -> None:
    jump(event.client, keyframe)
