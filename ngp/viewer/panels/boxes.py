"""The crop box, and boxes that erase floaters."""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from ngp.errors import InputError
from ngp.geometry import Box
from ngp.pipeline.run.erasures import write_erased
from ngp.viewer.page import Note, Page, viewpoint_of
from ngp.viewer.stage import FARTHEST, THINNEST, UprightBox

_CROP_COLOR, _ERASER_COLOR = (253, 126, 20), (224, 49, 49)
_FIRST_CROP = UprightBox((0.0, 0.0, 0.0), (2.0, 2.0, 2.0), 0.0)
_ERASER_SHARE = 0.3  # of the view's height
_ARROW_PIXELS, _SQUARES_PIXELS = 45, 90

_CORNERS = list(product((-0.5, 0.5), repeat=3))
_EDGES = np.array([ends for ends in combinations(_CORNERS, 2) if math.dist(*ends) == 1])
_OUTWARD = np.concatenate([np.eye(3), -np.eye(3)])
# From the x axis, along which viser draws an arrow, to each of those.
_TO_OUTWARD = Rotation.from_euler(
    "zy", [(0, 0), (90, 0), (0, -90), (180, 0), (-90, 0), (0, 90)], degrees=True
)


class BoxEditor:
    """A box's numbers in a panel, and in the scene its outline, with handles to drag."""

    def __init__(
        self, page: Page, name: str, color: tuple[int, int, int], on_change: Callable[[], None]
    ) -> None:
        self._page, self._on_change = page, on_change
        self.box, self.shown = _FIRST_CROP, False
        gui, scene, hint = page.server.gui, page.server.scene, "In radii of the subject, with z up"
        self._numbers: list[Any] = [
            gui.add_vector3(f"{name} centre", np.array(self.box.center), step=0.01, hint=hint),
            gui.add_vector3(f"{name} size", np.array(self.box.size), step=0.01, hint=hint),
            gui.add_slider(f"{name} turn", -90.0, 90.0, 0.5, 0.0),
        ]
        self._outline = scene.add_line_segments(
            f"/{name}/outline", _EDGES, color, thickness=2, thickness_units="screen"
        )
        self._handles = [
            scene.add_transform_controls(
                f"/{name}/{'centre' if side is None else side}",
                _SQUARES_PIXELS if side is None else _ARROW_PIXELS,
                line_width=4,
                fixed=True,
                active_axes=(True, side is None, side is None),
                disable_axes=side is None,  # They would cover the arrows of a small box.
                disable_sliders=side is not None,
                disable_rotations=True,
                depth_test=False,
            )
            for side in (*range(6), None)
        ]
        for control in self._numbers:
            control.on_update(page.later(self._type))
        for index, handle in enumerate(self._handles):
            handle.on_update(page.later(partial(self._drag, index)))
        self._draw()

    def set(self, box: UprightBox, *, shown: bool = True, held: object = None) -> None:
        """The control that the user has `held` stays as it is."""
        before, self.box, self.shown = (self.box, self.shown), box.rounded(), shown
        for control, value in zip(self._numbers, self.box, strict=True):
            if control is not held and control.value != value:
                control.value = value
        self._draw(held)
        if (self.box, self.shown) != before:
            self._on_change()

    def _type(self, event: Any) -> None:
        # A size such as 0, on the way to 0.5, is corrected only in the box.
        box = UprightBox(*(control.value for control in self._numbers))
        if event.client and self.shown and np.isfinite(np.hstack(box)).all():
            self.set(box, held=event.target)

    def _drag(self, index: int, event: viser.TransformControlsEvent) -> None:
        box, point = self.box, event.target.position
        if not (self.shown and np.isfinite(point).all()):
            return
        if index == len(_OUTWARD):
            box = box._replace(center=tuple(point))
        else:
            outward, size = box.rotation.apply(_OUTWARD[index]), np.array(box.size)
            length = np.clip(
                (point - box.center) @ outward + size[index % 3] / 2, THINNEST, FARTHEST
            )
            center = box.center + (length - size[index % 3]) / 2 * outward
            size[index % 3] = length
            box = box._replace(center=tuple(center), size=tuple(size))
        self.set(box, held=None if event.phase == "end" else event.target)

    def _draw(self, held: object = None) -> None:
        box = self.box
        places = box.center + box.rotation.apply([*(_OUTWARD * box.size / 2), np.zeros(3)])
        turns = np.roll([*(box.rotation * _TO_OUTWARD).as_quat(), box.rotation.as_quat()], 1, 1)
        with self._page.server.atomic():
            for part in (*self._numbers, self._outline, *self._handles):
                part.visible = self.shown
            self._outline.points = (_EDGES * box.size).astype(np.float32)
            self._outline.position, self._outline.wxyz = places[-1], turns[-1]
            for handle, place, turn in zip(self._handles, places, turns, strict=True):
                if handle is not held:
                    handle.position, handle.wxyz = place, turn


class CropPanel:
    def __init__(self, page: Page) -> None:
        self._page, gui = page, page.server.gui
        with gui.add_folder("Crop box"):
            self._enabled: Any = gui.add_checkbox("Crop", False, hint="Crops views and exports.")
            self._editor = BoxEditor(page, "Crop", _CROP_COLOR, self._apply)
            self._reset = gui.add_button("Reset box", visible=False)
            self._note = Note(gui)
        self._enabled.on_update(page.later(self._toggle))
        self._reset.on_click(page.later(lambda _: self._editor.set(_FIRST_CROP)))

    @property
    def flags(self) -> list[str]:
        return self._editor.box.flags if self._editor.shown else []

    def state(self) -> dict[str, Any]:
        box, shown = self._editor.box, self._editor.shown
        return {"crop": {**box._asdict(), "on": shown}} if shown or box != _FIRST_CROP else {}

    def restore(self, state: dict[str, Any]) -> None:
        if crop := state.get("crop"):
            self._editor.set(UprightBox.from_record(crop), shown=bool(crop["on"]))

    def _toggle(self, _: Any) -> None:
        self._editor.set(self._editor.box, shown=self._enabled.value)

    def _apply(self) -> None:
        painter, shown = self._page.painter, self._editor.shown
        self._reset.visible = shown
        if self._enabled.value != shown:
            self._enabled.value = shown
        painter.crop = self._editor.box.in_scene(painter.scene) if shown else None
        sides = " by ".join(f"{x:.3g}" for x in painter.crop.size.tolist()) if painter.crop else ""
        self._note.say(sides and f"{sides}, in the dataset's units", " ".join(self.flags))


class ErasePanel:
    """The run keeps what is erased, so that every command leaves it out."""

    def __init__(self, page: Page) -> None:
        self._page, gui = page, page.server.gui
        with gui.add_folder("Floaters"):
            hint = "Puts a box around what is in the middle of the view."
            self._enabled: Any = gui.add_checkbox("Eraser", False, hint=hint)
            self._editor = BoxEditor(page, "Eraser", _ERASER_COLOR, self._preview)
            self._erase = gui.add_button("Erase", visible=False)
            self._undo = gui.add_button("Undo erase")
            self._note = Note(gui)
        self._enabled.on_update(page.later(self._toggle))
        self._erase.on_click(page.later(self._add))
        self._undo.on_click(page.later(lambda _: self._keep(page.painter.erased[:-1])))
        self._count()

    def _toggle(self, event: Any) -> None:
        page, box = self._page, self._editor.box
        if self._enabled.value and event.client and (view := viewpoint_of(event.client)):
            found = page.painter.distance(page.stage.cameras([view], 1, 1))
            view = view._replace(distance=found / page.painter.scene.bounds.radius or view.distance)
            side = _ERASER_SHARE * 2 * view.distance * math.tan(view.fov / 2)
            box = UprightBox(tuple(view.pivot), (side,) * 3, 0.0)
        self._editor.set(box, shown=self._enabled.value)

    def _preview(self) -> None:
        painter, editor = self._page.painter, self._editor
        painter.eraser = editor.box.in_scene(painter.scene) if editor.shown else None
        self._erase.visible = editor.shown

    def _add(self, _: Any) -> None:
        if self._editor.shown:  # Two tabs may both have clicked.
            self._keep(self._page.painter.hidden)
            self._enabled.value = False
            self._editor.set(self._editor.box, shown=False)

    def _keep(self, boxes: tuple[Box, ...]) -> None:
        painter, checkpoint = self._page.painter, self._page.source.checkpoint
        painter.erased = boxes
        self._count()
        try:
            if checkpoint:
                write_erased(checkpoint, painter.scene, boxes)
        except InputError as error:
            self._note.say(f"This holds only until the viewer ends. {error}", failed=True)

    def _count(self) -> None:
        self._undo.visible = bool(n := len(self._page.painter.erased))
        self._note.say(f"Erased boxes: {n}. Renders and exports leave them out." if n else "")
