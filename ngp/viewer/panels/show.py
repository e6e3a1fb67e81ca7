"""What is shown: the field, or a file of splats or a mesh."""

from pathlib import Path
from typing import Any

from ngp.errors import InputError
from ngp.io.meshes.mesh_file import MESH_SUFFIXES, read_mesh
from ngp.io.splats.page import staged
from ngp.io.splats.splat_file import SPLAT_SUFFIXES, holds_splats, read_splats
from ngp.pipeline.scene.pictures import Background
from ngp.viewer.page import Note, Page
from ngp.viewer.painter import Output

# Splats that were cut from others. They are shown when chosen, or there are no others.
EXPORT_STEM = "export"

_OUTPUTS: dict[str, Output] = {
    "Colour": "color",
    "Depth": "depth",
    "Normals": "normal",
    "Mesh": "mesh",
    "Splats": "splats",
}
_LABELS = {output: label for label, output in _OUTPUTS.items()}
_BACKGROUNDS: dict[str, Background] = {"Scene": "scene", "White": "white", "Black": "black"}
_NO_FILE = {"mesh": "no mesh yet. Export one first", "splats": "no splats yet. Make them first"}


class ShowPanel:
    """Follows the newest file, also one that another program writes, until the user picks one.

    Attributes:
        file: The mesh or splats on show, if any.
    """

    def __init__(self, page: Page) -> None:
        self._page, gui = page, page.server.gui
        self.file: Path | None = None
        self._picked: str | None = None
        self._read: dict[Output, tuple[Path, int, str]] = {}  # a file, its time, and its summary
        self._failed: tuple[Path, int] | None = None
        # Viser's annotations hide from mypy that a value can be set.
        self._output: Any = gui.add_dropdown("Show", list(_OUTPUTS))
        self._files: Any = gui.add_dropdown("File", ["None"], visible=False)
        self._background = gui.add_dropdown("Background", list(_BACKGROUNDS))
        self._note = Note(gui)
        self._output.on_update(page.later(self._choose_output))
        self._files.on_update(page.later(self._choose_file))
        self._background.on_update(page.later(self._choose_background))

    @property
    def flags(self) -> list[object]:
        """For `ngp render`, which draws no mesh."""
        output, background = self._page.painter.output, self._page.painter.background
        flags: list[object] = ["--splats", self.file] if output == "splats" else []
        flags += ["--output", output] if output in ("depth", "normal") else []
        return flags if background == "scene" else [*flags, "--background", background]

    def candidates(self, output: Output) -> list[Path]:
        """The files that `output` can show, the likeliest first."""
        if output == "mesh":
            return self._page.source.files(MESH_SUFFIXES, lambda file: not holds_splats(file))
        files = self._page.source.files(SPLAT_SUFFIXES, holds_splats)
        return sorted(files, key=lambda file: file.name.startswith(EXPORT_STEM))

    def show(self, output: Output) -> None:
        self._picked = self._failed = None
        self._refresh(output)

    def poll(self) -> None:
        if self.file is not None:
            self._refresh(self._page.painter.output)

    def _choose_output(self, event: Any) -> None:
        if event.client:
            self.show(_OUTPUTS[self._output.value])

    def _choose_file(self, event: Any) -> None:
        if event.client:
            self._picked, self._failed = self._files.value, None
            self.poll()

    def _choose_background(self, _: Any) -> None:
        self._page.painter.background = _BACKGROUNDS[self._background.value]

    def _refresh(self, output: Output) -> None:
        painter = self._page.painter
        with self._note.reporting():
            if output in _NO_FILE:
                self._take_file(output)
            else:
                painter.output, self.file = output, None
                self._note.say("")
        self._files.visible = self.file is not None
        if self._output.value != (label := _LABELS[painter.output]):
            self._output.value = label

    def _take_file(self, output: Output) -> None:
        source, painter = self._page.source, self._page.painter
        files = {source.name_of(file): file for file in self.candidates(output)}
        if not files:
            raise InputError(f"{source.folder} holds {_NO_FILE[output]}.")
        name = self._picked if self._picked in files else next(iter(files))
        version = file, written = files[name], files[name].stat().st_mtime_ns
        if version == self._failed:
            return
        if version != self._read.get(output, ())[:2]:
            self._failed = version  # until it has been read
            self._read[output] = (*version, self._load(output, file))
        painter.output, self.file, self._failed = output, file, None
        if (self._files.options, self._files.value) != (tuple(files), name):
            self._files.options, self._files.value = files, name

        checkpoint, summary = source.checkpoint, f"{name} has {self._read[output][2]}."
        is_stale = checkpoint and checkpoint.exists() and checkpoint.stat().st_mtime_ns > written
        self._note.say(summary + " It is older than the run's last save." * bool(is_stale))

    def _load(self, output: Output, file: Path) -> str:
        painter, scene = self._page.painter, self._page.painter.scene
        if output == "mesh":
            painter.mesh = read_mesh(file).to(scene.device)
            return f"{len(painter.mesh.faces):,} faces"
        splats = read_splats(file)
        if self._page.source.subject:
            splats = splats[scene.occupies(splats.positions)]
        painter.splats = staged(splats, scene.bounds, scene.up, file)
        return f"{len(splats):,} splats"
