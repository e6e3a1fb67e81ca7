"""Making a mesh or splats, and exporting splats."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from ngp.errors import InputError
from ngp.io.files.atomic import check_writable
from ngp.io.meshes.mesh_file import MESH_SUFFIXES
from ngp.pipeline.progress import say
from ngp.viewer.export_job import ExportJob, Order
from ngp.viewer.page import Note, Page
from ngp.viewer.panels.show import EXPORT_STEM, ShowPanel

_FEWEST_FACES, _MOST_FACES = 20, 10_000_000


class ExportPanel:
    """Runs one job at a time, and shows what it has made."""

    def __init__(self, page: Page, show: ShowPanel) -> None:
        self._page, self._show, gui = page, show, page.server.gui
        self._job: ExportJob | None = None
        self._buttons: list[Any] = []

        def add_button(label: str, order: Callable[[], Order], hint: str | None = None) -> None:
            self._buttons.append(gui.add_button(label, hint=hint))
            self._buttons[-1].on_click(page.later(lambda _: self._start(order)))

        with gui.add_folder("Export"):
            self._suffix = gui.add_dropdown("Format", MESH_SUFFIXES, initial_value=".glb")
            self._faces = gui.add_number("Faces", 0, min=0, step=1000, hint="0 for the default")
            add_button("Export mesh", self._mesh_order)
            self._seconds = gui.add_number("Seconds", 120, min=1, hint="For making splats")
            add_button("Make splats", self._fit_order, "Of what is shown, whatever the crop box.")
            self._splat_suffix = gui.add_dropdown("Splat format", (".html", ".spz", ".ply"))
            add_button("Export splats", self._splats_order, "As they are cropped and erased.")
            self._cancel = gui.add_button("Cancel", color="red", visible=False)
            self._note = Note(gui)
        self._cancel.on_click(page.later(lambda _: self._stop()))

    def poll(self) -> None:
        """Show how the job is doing."""
        if (job := self._job) is None:
            return
        if job.running:
            self._note.say(f"Making {job.out.name}. {job.progress}")
            return
        self._set_job(None)
        with closing(job), self._note.reporting():
            self._note.say(job.result())
            if job.order.kind != "splats":
                self._show.show("mesh" if job.order.kind == "mesh" else "splats")

    def close(self) -> None:
        if self._job is not None:
            say(f"Stopped making {self._job.out}.", enabled=self._job.running)
            self._job.close()

    def _mesh_order(self) -> Order:
        if (faces := self._faces.value) and not _FEWEST_FACES <= faces <= _MOST_FACES:
            raise InputError(
                f"Give {_FEWEST_FACES} to {_MOST_FACES:,} faces, or 0 for the default."
            )
        out = self._page.source.new_file("mesh", self._suffix.value)
        return Order("mesh", str(out), faces=faces or None)

    def _fit_order(self) -> Order:
        out = self._page.source.new_file("splats", ".ply")
        return Order("fit", str(out), seconds=self._seconds.value)

    def _splats_order(self) -> Order:
        source = self._page.source
        is_shown = self._page.painter.output == "splats"
        if not (files := [self._show.file] if is_shown else self._show.candidates("splats")):
            raise InputError("There are no splats yet. Make them first.")
        out = source.new_file(EXPORT_STEM, self._splat_suffix.value)
        title = source.name
        return Order("splats", str(out), splats=str(files[0]), subject=source.subject, title=title)

    def _start(self, make_order: Callable[[], Order]) -> None:
        if self._job is not None:  # Two tabs may both have clicked.
            return
        painter = self._page.painter
        with self._note.reporting():
            order = make_order()
            check_writable(order.out)
            crop = None if order.kind == "fit" else painter.crop
            self._set_job(ExportJob(painter.scene.erased(*painter.erased), crop, order))
            self.poll()

    def _stop(self) -> None:
        if (job := self._job) is not None and job.running:
            self._set_job(None)
            job.close()
            if job.out.exists():  # It was all but done.
                self._note.say(f"Saved {job.out.name}.")
            else:
                self._note.say(f"Cancelled {job.out.name}.")

    def _set_job(self, job: ExportJob | None) -> None:
        self._job, self._cancel.visible = job, job is not None
        for button in self._buttons:
            button.disabled = job is not None
