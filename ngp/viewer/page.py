"""What the panels share: the server, the scene on its stage, and a way onto the main thread."""

import html
import math
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np
import viser

from ngp.errors import NgpError
from ngp.viewer.painter import Painter
from ngp.viewer.source import Source, printable
from ngp.viewer.stage import Stage, Viewpoint

_SAME_PLACE = 0.01  # in radii of the subject


@dataclass(frozen=True)
class Page:
    """All tabs show one set of panels, and each has a camera of its own.

    Attributes:
        inbox: Calls that wait for the main thread, the only one that touches the scene.
    """

    server: viser.ViserServer
    stage: Stage
    painter: Painter
    source: Source
    inbox: SimpleQueue[Callable[[], None]]

    def later(self, action: Callable[[Any], None]) -> Callable[[Any], Coroutine[Any, Any, None]]:
        """A callback for viser that leaves its event to `action`, in the order of arrival."""

        async def post(event: Any) -> None:
            self.inbox.put(partial(action, event))

        return post


class Note:
    """A few lines of text in a panel."""

    def __init__(self, gui: viser.GuiApi) -> None:
        self._handle = gui.add_html("")

    def say(self, text: str, command: str = "", *, failed: bool = False) -> None:
        """One click selects all of the `command`."""
        style = "margin: 0 0.75em 0.5em; font-size: 0.8em; white-space: pre-wrap; "
        style += "overflow-wrap: anywhere" + ("; color: #c92a2a" if failed else "")
        role, text = "alert" if failed else "status", html.escape(text)
        if command:
            text += f'\n<code style="user-select: all">{html.escape(command)}</code>'
        self._handle.content = printable(f'<div role="{role}" style="{style}">{text}</div>')

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Shows an error of the block here, so that the viewer and its training go on."""
        try:
            yield
        except NgpError as error:
            self.say(str(error), failed=True)
        except OSError as error:
            subject = f"Cannot use {error.filename}" if error.filename else "The system reports"
            self.say(f"{subject}: {error.strerror}.", failed=True)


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


def is_at(page: Page, client: viser.ClientHandle, viewpoint: Viewpoint) -> bool:
    """Whether a tab is still open, and still where it has jumped to."""
    is_open = client.client_id in page.server.get_clients()
    return is_open and math.dist(client.camera.position, viewpoint.position) < _SAME_PLACE


def add_frustum(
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
