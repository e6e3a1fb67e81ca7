"""The panel that chooses what is shown."""

from pathlib import Path
from typing import Any

from ngp.errors import InputError
from ngp.io.meshes.mesh_file import read_mesh
from ngp.pipeline.scene.pictures import Background
from ngp.viewer.page import Note, Page
from ngp.viewer.painter import Output

__all__ = ["MESH_STEM", "MESH_SUFFIXES", "ViewPanel"]

MESH_STEM, MESH_SUFFIXES = "mesh", (".glb", ".obj", ".ply")

_OUTPUTS: dict[str, Output] = {
    "Colour": "color",
    "Depth": "depth",
    "Normals": "normal",
    "Mesh": "mesh",
}
_BACKGROUNDS: dict[str, Background] = {"White": "white", "Black": "black"}


class ViewPanel:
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
        files = [file for file in folder.glob(f"{MESH_STEM}*") if file.suffix in MESH_SUFFIXES]
        if not files:
            raise InputError(f"{folder} holds no mesh yet. Export one first.")
        return max(files, key=lambda file: file.stat().st_mtime)

    def _load(self, file: Path) -> None:
        painter = self._page.painter
        painter.mesh = read_mesh(file).to(painter.scene.device)
        self._note.say(f"{file.name} has {len(painter.mesh.faces):,} faces.")
