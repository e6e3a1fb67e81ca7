"""What the panels share: the server, the scene on its stage, and a way onto the main thread."""

import html
import math
import os
import re
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import viser

from ngp.errors import NgpError
from ngp.io.files.outputs import first_free
from ngp.viewer.painter import Painter
from ngp.viewer.stage import Stage, Viewpoint


@dataclass(frozen=True)
class Page:
    """All tabs show one set of panels, and each has a camera of its own.

    Attributes:
        folder: Where files are saved. The page chooses no names, so it can write nowhere else.
        inbox: Calls that wait for the main thread, the only one that touches the scene.
    """

    server: viser.ViserServer
    stage: Stage
    painter: Painter
    folder: Path
    inbox: SimpleQueue[Callable[[], None]]

    def later(self, action: Callable[[Any], None]) -> Callable[[Any], Coroutine[Any, Any, None]]:
        """A callback for viser that leaves its event to `action`, in the order of arrival."""

        async def post(event: Any) -> None:
            self.inbox.put(partial(action, event))

        return post

    def new_file(self, stem: str, suffix: str) -> Path:
        """The first of stem, stem-2, ... that no file has, nor one such as stem_compare.png.

        The hidden files of another process that is still writing count too.
        """
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        taken = {re.split("[._]", name.lower().lstrip("."))[0] for name in names}
        return self.folder / (first_free(stem, lambda one: one not in taken) + suffix)


class Note:
    """A few lines of text in a panel."""

    def __init__(self, gui: viser.GuiApi) -> None:
        self._handle = gui.add_html("")

    def say(self, text: str, *, failed: bool = False) -> None:
        style = "margin: 0 0.75em 0.5em; font-size: 0.8em; white-space: pre-wrap; "
        style += "overflow-wrap: anywhere" + ("; color: #c92a2a" if failed else "")
        role = "alert" if failed else "status"
        self._handle.content = f'<div role="{role}" style="{style}">{html.escape(text)}</div>'

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Shows an error of the block here, so that the viewer and its training go on."""
        try:
            yield
        except (NgpError, OSError) as error:
            self.say(str(error), failed=True)


def viewpoint_of(client: viser.ClientHandle) -> Viewpoint | None:
    """A tab's camera, or None while its numbers make no sense."""
    camera = client.camera
    wxyz, position = tuple(camera.wxyz.tolist()), tuple(camera.position.tolist())
    distance = math.dist(camera.look_at, position)
    sound = np.isfinite([*wxyz, distance]).all() and any(wxyz) and distance > 0
    return Viewpoint(wxyz, position, camera.fov, distance) if sound and 0 < camera.fov < 3 else None


def jump(client: viser.ClientHandle | None, viewpoint: Viewpoint) -> None:
    """Move a tab's camera. Its horizon is level, or orbiting on from there would tumble."""
    if client is not None:
        with client.atomic():
            client.camera.position = np.array(viewpoint.position)
            client.camera.look_at = viewpoint.pivot
            client.camera.up_direction = (0.0, 0.0, 1.0)
            client.camera.fov = viewpoint.fov
