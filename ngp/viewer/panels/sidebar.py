"""All panels together, and the file in which their work outlasts the viewer."""

import time
from pathlib import Path
from typing import Any

from ngp.io.files.outputs import first_free
from ngp.pipeline.run.sidecar import Sidecar
from ngp.pipeline.scene.base import SceneBase
from ngp.viewer.page import Note, Page
from ngp.viewer.panels.boxes import CropPanel, ErasePanel
from ngp.viewer.panels.cameras import CameraPanel
from ngp.viewer.panels.export import ExportPanel
from ngp.viewer.panels.path import PathPanel
from ngp.viewer.panels.show import ShowPanel

_STATE_FORMAT = Sidecar("fused-ngp-viewer", 1)
_POLL_SECONDS = 0.5  # between looks at the folder


class Sidebar:
    def __init__(self, page: Page) -> None:
        self._page, self._note, self._due = page, Note(page.server.gui), 0.0
        self.show, self.cameras, self._crop = ShowPanel(page), CameraPanel(page), CropPanel(page)
        self._erase = ErasePanel(page)
        self._path = PathPanel(page, lambda: [*self.show.flags, *self._crop.flags])
        self._export = ExportPanel(page, self.show)
        self._file: Path | None = None  # It stays so beside one that cannot be read.
        if page.source.checkpoint:
            with self._note.reporting():
                file = _state_file(page.source.folder, page.painter.scene)
                _STATE_FORMAT.read(file, page.painter.scene, self._restore)
                self._file = file
        self._kept = self._state()

    def poll(self) -> None:
        self.cameras.poll()
        self._export.poll()
        if time.monotonic() >= self._due:
            with self._note.reporting():
                self.show.poll()
                self._path.poll()
            self._keep()
            self._due = time.monotonic() + _POLL_SECONDS

    def close(self) -> None:
        self._export.close()
        self._keep()

    def _state(self) -> dict[str, Any]:
        return self._crop.state() | self._path.state()

    def _restore(self, state: dict[str, Any]) -> None:
        self._crop.restore(state)
        self._path.restore(state)

    def _keep(self) -> None:
        if self._file and (state := self._state()) != self._kept:
            self._kept = state
            with self._note.reporting():
                _STATE_FORMAT.write(self._file, self._page.painter.scene, state)


def _state_file(folder: Path, scene: SceneBase) -> Path:
    """Scenes of other photos that share the folder keep theirs."""

    def is_free(stem: str) -> bool:
        return not _STATE_FORMAT.is_of_other_photos(folder / f"{stem}.json", scene)

    return folder / f"{first_free('viewer', is_free)}.json"
