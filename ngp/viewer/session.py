"""The main loop, which shares one thread between the panels, the tabs' pictures and training."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

import numpy as np
import viser
from numpy.typing import NDArray

from ngp.geometry import Box
from ngp.pipeline.run.erasures import read_erased
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.training.trainer import Trainer
from ngp.viewer.page import Note, Page, viewpoint_of
from ngp.viewer.painter import Painter
from ngp.viewer.panels.sidebar import Sidebar
from ngp.viewer.source import Source
from ngp.viewer.stage import Stage
from ngp.viewer.stream import Stream, ViewState
from ngp.viewer.tab import Tab

_FRAME_SECONDS = 1 / 16  # for one preview to each tab that moves
_SPARE_SHARE = 0.15  # of the time, for tabs at rest while training or another tab needs the rest
_STEP_SECONDS = 0.4  # However much the tabs move, training takes a step this often.
_STATUS_SECONDS = 1.0


class Session:
    """Call `watch` after each step of training, if any; then `show` once, and `serve` in a loop."""

    def __init__(self, server: viser.ViserServer, source: Source) -> None:
        self._server, self._source = server, source
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._page: Page | None = None
        self._streams: dict[int, Stream] = {}
        self._tabs: dict[int, Tab] = {}
        self._spare_due = self._status_due = 0.0
        self._status = Note(server.gui)
        self._status.say("Loading")

        async def wake(_: object) -> None:
            self._inbox.put(lambda: None)

        @server.on_client_connect
        async def _(client: viser.ClientHandle) -> None:
            client.camera.on_update(wake)
            await wake(client)

    def watch(self, trainer: Trainer) -> None:
        """Draw what is due between two steps."""
        page, began = self._page or self._open(trainer.scene), time.monotonic()
        if began >= self._status_due:
            self._status_due = began + _STATUS_SECONDS
            done, step, psnr = trainer.progress, trainer.n_steps, trainer.psnr
            self._status.say(f"Training {done:.0%}: step {step}, PSNR {psnr:.2f} dB")
        self._turn(page, wait=0, training=True)
        while self._moving and time.monotonic() - began < _STEP_SECONDS:
            self._turn(page, wait=0.01, training=True)

    def show(self, scene: Scene) -> None:
        """Take a scene that will change no more."""
        if self._page is None:
            self._open(scene)
            if self._sidebar.show.candidates("splats"):
                self._sidebar.show.show("splats")
        self._status.say(f"Trained {scene.step} steps in {scene.seconds:.1f} s")
        self._sidebar.cameras.redraw()

    def serve(self) -> None:
        """Do the next piece of work, or wait a moment for one."""
        assert self._page is not None
        idle = all(stream.sharp for stream in self._streams.values())
        self._turn(self._page, wait=0.1 if idle else 0.01 if self._moving else 0, training=False)

    def close(self) -> None:
        if self._page is not None:
            self._sidebar.close()

    @property
    def erased(self) -> tuple[Box, ...]:
        return self._page.painter.erased if self._page else ()

    @property
    def _moving(self) -> bool:
        return any(stream.moving for stream in self._streams.values())

    def _open(self, scene: Scene) -> Page:
        page = Page(self._server, Stage(scene), Painter(scene), self._source, self._inbox)
        if self._source.checkpoint:
            page.painter.erased = tuple(read_erased(self._source.checkpoint, scene))
        self._sidebar, self._page = Sidebar(page), page
        return page

    def _turn(self, page: Page, *, wait: float, training: bool) -> None:
        with suppress(Empty):
            self._inbox.get(timeout=wait)()
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()
        self._sidebar.poll()
        self._update_tabs(page)

        changed = self._changed_states(page, training)
        for stream, state in changed.items():
            n_moving = sum(other.moving or other in changed for other in self._streams.values())
            stream.preview(state, _FRAME_SECONDS / n_moving)

        began = time.monotonic()
        if began >= self._spare_due or not (training or self._moving):
            for stream in self._streams.values():
                if not stream.moving:
                    stream.sharpen()
            self._spare_due = began + (time.monotonic() - began) / _SPARE_SHARE

    def _update_tabs(self, page: Page) -> None:
        self._tabs = {
            key: self._tabs.get(key) or Tab(client, page)
            for key, client in self._server.get_clients().items()
        }
        for tab in self._tabs.values():
            tab.update()

    def _changed_states(self, page: Page, training: bool) -> dict[Stream, ViewState]:
        """What each tab should now show, if it does not. Tabs get and lose their streams here."""
        clients = {} if page.painter.output == "splats" else self._server.get_clients()
        changed = {}
        self._streams = {
            key: self._streams.get(key) or Stream(page.painter, page.stage, partial(_send, client))
            for key, client in clients.items()
        }
        for key, client in clients.items():
            viewpoint, camera = viewpoint_of(client), client.camera
            size = camera.image_width, camera.image_height
            if viewpoint and min(size) > 0:
                state = ViewState(viewpoint, *size, page.painter.settings, training)
                if state != self._streams[key].state:
                    changed[self._streams[key]] = state
        return changed


def _send(client: viser.ClientHandle, picture: NDArray[np.uint8], quality: int) -> None:
    client.scene.set_background_image(picture, "jpeg", jpeg_quality=quality)
    client.flush()
