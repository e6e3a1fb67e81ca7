"""A camera path from keyframes, its file, and the command that renders it."""

import math
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import viser

from ngp.errors import InputError, NgpWarning
from ngp.io.camera_path import TimedCameras, write_camera_path
from ngp.io.files.json_file import as_number, as_numbers, naming_file, read_json
from ngp.io.files.limits import MAX_FRAMES, check_count
from ngp.io.files.outputs import claim_new_file
from ngp.pipeline.scene.rendering import MAX_SIDE
from ngp.pipeline.video.camera_paths import camera_path
from ngp.viewer.page import Note, Page, add_frustum, jump, viewpoint_of
from ngp.viewer.stage import Viewpoint, trajectory

_FPS = 30
_SHORTEST_LEG, _USUAL_LEG, _LONGEST_LEG = 0.1, 2.0, 10.0  # seconds between keyframes
_USUAL_SIZE = 1280, 720
_MOST_KEYFRAMES = 300
_COLOR = (190, 75, 219)

# In a path's file: how far ahead each keyframe's pivot is. The keyframes are evenly spaced frames.
_PIVOTS = "pivot_distances"
_OTHER_FILES = re.compile(r"(\.erased|\.inputs|results|viewer(-\d+)?|poses)\.json$")


class PathPanel:
    """`flags` gives those of `ngp render` for what the other panels have chosen."""

    def __init__(self, page: Page, flags: Callable[[], list[object]]) -> None:
        self._page, self._flags, gui = page, flags, page.server.gui
        self._keyframes: list[Viewpoint] = []
        self._frames: list[Viewpoint] = []
        self._outlines: list[viser.SceneNodeHandle] = []
        self._saved: Path | None = None  # the file of the path as it is now
        self._paths: dict[str, Path] = {}
        with gui.add_folder("Camera path"):
            edit = {"Add keyframe": self._add, "Remove last": self._remove, "Clear": self._clear}
            for label, action in edit.items():
                gui.add_button(label).on_click(page.later(action))
            self._travel = gui.add_slider("Travel", 0.0, 1.0, 0.002, 0.0, hint="Fly the path.")
            self._seconds: Any = gui.add_slider(
                "Seconds apart", _SHORTEST_LEG, _LONGEST_LEG, 0.1, _USUAL_LEG
            )
            self._size: Any = gui.add_vector2("Frame size", _USUAL_SIZE, min=(1, 1), step=1)
            gui.add_button("Save path").on_click(page.later(self._save))
            self._files: Any = gui.add_dropdown("Saved", ["None"], visible=False)
            self._opener = gui.add_button("Open path", visible=False)
            self._note, self._command = Note(gui), Note(gui)
        self._travel.on_update(page.later(self._fly))
        self._opener.on_click(page.later(self._open))
        for control in (self._seconds, self._size):
            control.on_update(page.later(self._change))

    def state(self) -> dict[str, Any]:
        keyframes = [keyframe._asdict() for keyframe in self._keyframes]
        path = {"keyframes": keyframes, "seconds": self._seconds.value, "size": self._size.value}
        return {"path": path} if keyframes else {}

    def restore(self, state: dict[str, Any]) -> None:
        if path := state.get("path"):
            seconds, size = (
                as_number(path["seconds"], "seconds"),
                as_numbers(path["size"], "", (2,)),
            )
            self._set([*map(Viewpoint.from_record, path["keyframes"])], seconds, size.tolist())

    def poll(self) -> None:
        source = self._page.source
        files = source.files([".json"], lambda file: not _OTHER_FILES.search(file.name))
        before, self._paths = self._paths, {source.name_of(file): file for file in files}
        self._files.visible = self._opener.visible = bool(files)
        if files and [*self._paths] != [*before]:
            self._files.options, self._files.value = self._paths, next(iter(self._paths))

        if self._saved is None:
            self._command.say("")
        elif source.run is None:
            call = f"ngp.write_frames(scene, ngp.camera_path(scene, {str(self._saved)!r}), out)"
            self._command.say("This scene has no run folder. To render the path in Python:", call)
        else:
            video = source.new_file("video", ".mp4")
            command = source.command(
                "render", "--path", self._saved, "--out", video, *self._flags()
            )
            self._command.say("To render it:", command)

    def _add(self, event: Any) -> None:
        with self._note.reporting():
            if viewpoint := viewpoint_of(event.client):
                self._set([*self._keyframes, viewpoint], self._seconds.value, self._size.value)

    def _remove(self, _: Any) -> None:
        del self._keyframes[-1:]
        self._redraw()

    def _clear(self, _: Any) -> None:
        self._keyframes.clear()
        self._redraw()

    def _change(self, event: Any) -> None:
        if event.client:  # and not `_set`
            self._redraw()

    def _set(self, keyframes: list[Viewpoint], seconds: float, size: list[float]) -> None:
        check_count(len(keyframes), "keyframes", _MOST_KEYFRAMES)
        self._keyframes, self._size.value = keyframes, tuple(map(float, size))
        self._seconds.value = float(min(max(seconds, _SHORTEST_LEG), _LONGEST_LEG))
        self._redraw()

    def _redraw(self) -> None:
        page, keyframes, self._saved = self._page, self._keyframes, None
        seconds = min(max(self._seconds.value, _SHORTEST_LEG), _LONGEST_LEG)
        self._frames = trajectory(keyframes, round(seconds * _FPS))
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
            if not all(1 <= side <= MAX_SIDE for side in self._size.value):
                raise InputError(f"A frame may have from 1 to {MAX_SIDE:,} pixels a side.")
            check_count(len(self._frames), "frames", MAX_FRAMES)
            cameras = page.stage.cameras(self._frames, *map(round, self._size.value))
            pivots = [page.painter.scene.bounds.radius * key.distance for key in self._keyframes]
            file = page.source.new_file("path", ".json")
            with claim_new_file(file):
                write_camera_path(file, cameras, fps=_FPS, notes={_PIVOTS: pivots})
            self._saved = file
            self._note.say(f"Saved {file.name}.")
        self.poll()

    def _open(self, event: Any) -> None:
        """A path without our keyframes gets one about each second."""
        page, file = self._page, self._paths.get(self._files.value)
        if file is None:
            return
        with self._note.reporting(), warnings.catch_warnings(action="ignore", category=NgpWarning):
            cameras, pivots = camera_path(page.painter.scene, file), read_json(file).get(_PIVOTS)
            fps = cameras.fps if isinstance(cameras, TimedCameras) else _FPS
            n_keys = min(math.ceil((len(cameras) - 1) / fps) + 1, _MOST_KEYFRAMES, len(cameras))
            n_keys = len(pivots) if pivots and isinstance(pivots, list) else n_keys
            check_count(n_keys, "keyframes", _MOST_KEYFRAMES)
            frames = np.linspace(0, len(cameras) - 1, n_keys).round()
            keyframes = [page.stage.viewpoint(cameras[int(frame)]) for frame in frames]
            if pivots:
                with naming_file(file):
                    distances = as_numbers(pivots, _PIVOTS, (n_keys,))
                distances = (distances / page.painter.scene.bounds.radius).clip(1e-6).tolist()
                keyframes = [
                    key._replace(distance=x) for key, x in zip(keyframes, distances, strict=True)
                ]
            seconds = frames[-1] / fps / (n_keys - 1) if n_keys > 1 else _USUAL_LEG
            self._set(keyframes, seconds, cameras.sizes[0].tolist())
            self._saved = file
            jump(event.client, keyframes[0])
        self.poll()


def _go_to(keyframe: Viewpoint, event: Any) -> None:
    jump(event.client, keyframe)
