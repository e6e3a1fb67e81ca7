"""All panels together, and the file in which their work outlasts the viewer."""

import time
from typing import Any

from ngp.pipeline.run.sidecar import Sidecar
from ngp.viewer.page import Note, Page
from ngp.viewer.panels.boxes import CropPanel, ErasePanel
from ngp.viewer.panels.cameras import CameraPanel
from ngp.viewer.panels.export import ExportPanel
from ngp.viewer.panels.path import PathPanel
from ngp.viewer.panels.show import ShowPanel

_STATE_NAME = "viewer.json"
_STATE_FORMAT = Sidecar("fused-ngp-viewer", 1)
_POLL_SECONDS = 0.5  # between looks at the folder


class Sidebar:
    def __init__(self, page: Page) -> None:
        self._page, self._note, self._due = page, Note(page.server.gui), 0.0
        self.show, self.cameras, self._crop = ShowPanel(page), CameraPanel(page), CropPanel(page)
        self._erase = ErasePanel(page)
        self._path = PathPanel(page, lambda: [*self.show.flags, *self._crop.flags])
        self._export = ExportPanel(page, self.show)
        self._file = page.source.folder / _STATE_NAME if page.source.checkpoint else None
        self._is_kept = False  # A file that cannot be read is not replaced.
        with self._note.reporting():
            if self._file:
                _STATE_FORMAT.read(self._file, page.painter.scene, self._restore)
                self._is_kept = True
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
        if self._file and self._is_kept and (state := self._state()) != self._kept:
            self._kept = state
            with self._note.reporting():
                _STATE_FORMAT.write(self._file, self._page.painter.scene, state)
