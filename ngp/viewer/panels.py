"""The page's panels: what is shown, the training cameras, the crop box, a path, the export."""

import math
import shlex
import warnings
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np
import viser

from ngp.errors import InputError, NgpWarning
from ngp.io.camera_path import write_camera_path
from ngp.io.files.atomic import check_writable
from ngp.io.files.outputs import claim_new_file
from ngp.io.meshes.mesh_file import MESH_SUFFIXES, read_mesh
from ngp.pipeline.progress import say
from ngp.pipeline.scene.pictures import Background
from ngp.pipeline.scene.rendering import check_cameras
from ngp.pipeline.video.camera_paths import camera_path
from ngp.viewer.export_job import ExportJob
from ngp.viewer.page import Note, Page, jump, viewpoint_of
from ngp.viewer.painter import Output
from ngp.viewer.stage import Viewpoint, trajectory

_MESH_STEM = "mesh"

_OUTPUTS: dict[str, Output] = {
    "Colour": "color",
    "Depth": "depth",
    "Normals": "normal",
    "Mesh": "mesh",
}
_BACKGROUNDS: dict[str, Background] = {"Scene": "scene", "White": "white", "Black": "black"}

_MOST_FRUSTA = 200  # Each is an object of its own in the browser, so that it can be clicked.
_PHOTO_COLOR = (34, 139, 230)

_CROP_STEP = 0.01
_CROP_COLOR = (253, 126, 20)

_CORNERS = list(product((0, 1), repeat=3))
_EDGES = np.array([ends for ends in combinations(_CORNERS, 2) if math.dist(*ends) == 1])

_FPS = 30
_PATH_COLOR = (190, 75, 219)


class ViewPanel:
    """Chooses what is shown."""

    def __init__(self, page: Page) -> None:
        self._page, gui = page, page.server.gui
        # Viser's annotations hide from mypy that a value can be set.
        self._output: Any = gui.add_dropdown("Show", list(_OUTPUTS))
        self._background = gui.add_dropdown("Background", list(_BACKGROUNDS))
        self._note = Note(gui)
        self._output.on_update(page.later(self._choose_output))
        self._background.on_update(page.later(self._choose_background))

    def show_mesh(self, file: Path) -> None:
        with self._note.reporting():
            self._load(file)
            self._output.value = "Mesh"

    def _choose_output(self, _: Any) -> None:
        painter, output = self._page.painter, _OUTPUTS[self._output.value]
        if output == painter.output:
            return
        self._note.say("")
        with self._note.reporting():
            if output == "mesh" and painter.mesh is None:
                self._load(self._newest_mesh())
            painter.output = output
        if output != painter.output:
            self._output.value = next(k for k, v in _OUTPUTS.items() if v == painter.output)

    def _choose_background(self, _: Any) -> None:
        self._page.painter.background = _BACKGROUNDS[self._background.value]

    def _newest_mesh(self) -> Path:
        folder = self._page.folder
        files = [file for file in folder.glob(f"{_MESH_STEM}*") if file.suffix in MESH_SUFFIXES]
        if not files:
            raise InputError(f"{folder} holds no mesh yet. Export one first.")
        return max(files, key=lambda file: file.stat().st_mtime)

    def _load(self, file: Path) -> None:
        painter = self._page.painter
        painter.mesh = read_mesh(file).to(painter.scene.device)
        self._note.say(f"{file.name} has {len(painter.mesh.faces):,} faces.")


class CameraPanel:
    """Shows the training cameras, and sets the view with which a tab opens."""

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
            frustum = _add_frustum(page, f"/photos/{i}", viewpoint, width / height, _PHOTO_COLOR)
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


def _add_frustum(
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


class CropPanel:
    """Sliders for the six sides of an upright box on the stage, and for its turn."""

    def __init__(self, page: Page) -> None:
        self._page, gui = page, page.server.gui
        # An object's cube may stand on a corner, and an unbounded scene goes on beyond its cube.
        reach = 4.0 if page.painter.scene.bounds.contracted else 1.75
        with gui.add_folder("Crop box"):
            self._enabled = gui.add_checkbox("Crop", False, hint="Crops the view and the export.")
            self._sides = [
                gui.add_multi_slider(
                    name, -reach, reach, _CROP_STEP, (-1.0, 1.0), min_range=_CROP_STEP
                )
                for name in ("Width", "Length", "Height")
            ]
            self._turn = gui.add_slider("Turn", -90.0, 90.0, 0.5, 0.0)
            self._note = Note(gui)
        self._outline = page.server.scene.add_line_segments(
            "/crop", _EDGES, _CROP_COLOR, thickness=2, thickness_units="screen"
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


class PathPanel:
    """Makes a camera path from keyframes."""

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
        self._frames = trajectory(keyframes, max(1, round(self._seconds.value * _FPS)))
        while self._outlines:
            self._outlines.pop().remove()
        for i, keyframe in enumerate(keyframes):
            frustum = _add_frustum(page, f"/keyframes/{i}", keyframe, 16 / 9, _PATH_COLOR)
            frustum.on_click(page.later(partial(_go_to, keyframe)))
            self._outlines.append(frustum)
        if len(keyframes) > 1:
            points = np.array([frame.position for frame in self._frames])
            lines = np.stack([points[:-1], points[1:]], axis=1)
            self._outlines.append(
                page.server.scene.add_line_segments(
                    "/path", lines, _PATH_COLOR, thickness=1.5, thickness_units="screen"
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


class ExportPanel:
    """Runs one export at a time, and hands the file of each that succeeds to `on_mesh`."""

    def __init__(self, page: Page, on_mesh: Callable[[Path], None]) -> None:
        self._page, self._on_mesh, gui = page, on_mesh, page.server.gui
        self._job: ExportJob | None = None
        with gui.add_folder("Export"):
            self._suffix = gui.add_dropdown("Format", MESH_SUFFIXES, initial_value=".glb")
            self._faces = gui.add_number("Faces", 0, min=0, step=1000, hint="0 for the default")
            self._button = gui.add_button("Export mesh")
            self._note = Note(gui)
        self._button.on_click(page.later(self._start))

    def poll(self) -> None:
        """Show how the export is doing."""
        if (job := self._job) is None:
            return
        if job.running:
            self._note.say(f"Exporting {job.out.name}. {job.progress}")
            return
        self._job, self._button.disabled = None, False
        with closing(job), self._note.reporting():
            self._note.say(job.result())
            self._on_mesh(job.out)

    def close(self) -> None:
        if self._job is not None:
            say(f"Stopped the export of {self._job.out}.", enabled=self._job.running)
            self._job.close()

    def _start(self, _: Any) -> None:
        if self._job is not None:  # Two tabs may both have clicked.
            return
        painter = self._page.painter
        with self._note.reporting():
            out = self._page.new_file(_MESH_STEM, self._suffix.value)
            check_writable(out)
            self._job = ExportJob(painter.scene, out, self._faces.value or None, painter.crop)
            self._button.disabled = True
            self.poll()
