"""The panel that exports a mesh."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from ngp.io.files.atomic import check_writable
from ngp.pipeline.progress import say
from ngp.viewer.export_job import ExportJob
from ngp.viewer.page import Note, Page
from ngp.viewer.view_panel import MESH_STEM, MESH_SUFFIXES

__all__ = ["ExportPanel"]


class ExportPanel:
    """Runs one export at a time, and hands the file of each that succeeds to `on_mesh`."""

    def __init__(self, page: Page, on_mesh: Callable[[Path], None]) -> None:
        self._page, self._on_mesh, gui = page, on_mesh, page.server.gui
        self._job: ExportJob | None = None
        with gui.add_folder("Export"):
            self._suffix = gui.add_dropdown("Format", MESH_SUFFIXES)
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
            out = self._page.new_file(MESH_STEM, self._suffix.value)
            check_writable(out)
            self._job = ExportJob(painter.scene, out, self._faces.value or None, painter.crop)
            self._button.disabled = True
            self.poll()
