from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event

import numpy as np
import pytest

import ngp
from ngp.viewer.stage import Stage


class Viewer:
    """A viewer of `scene` that serves from another thread until `stack` closes."""

    def __init__(self, scene, folder, stack):
        from ngp.viewer.server import serving
        from ngp.viewer.session import Session

        self.scene, self.folder, self._stack = scene, folder, stack
        self.server = stack.enter_context(serving("127.0.0.1", 0))
        session, done = stack.enter_context(closing(Session(self.server, folder))), Event()
        session.show(scene)

        def serve():
            while not done.is_set():
                session.serve()

        stack.callback(stack.enter_context(ThreadPoolExecutor(1)).submit(serve).result)
        stack.callback(done.set)

    def on_stage(self, point):
        """Where the browser has `point` of the dataset's frame."""
        camera = ngp.Cameras.look_at(
            point, self.scene.cameras.centers[0], [0, 0, 1], width=1, height=1, fov_y_degrees=40
        )
        return np.array(Stage(self.scene).viewpoint(camera).position)

    def tab(self, size=(64, 48)):
        from scripts.viewer_clients.tab import Tab

        tab = self._stack.enter_context(closing(Tab(self.server.url, size)))
        tab.wait(lambda: tab.control("Export mesh"))
        return tab


@pytest.fixture(autouse=True)
def _needs_viser():
    pytest.importorskip("viser", reason="needs the extra `viewer`")


@pytest.fixture
def start_viewer(sphere_run, tmp_path):
    """Makes viewers, by default of the sphere, that save into `tmp_path`."""
    with ExitStack() as stack:
        yield lambda scene=None: Viewer(scene or ngp.load(sphere_run), tmp_path, stack)


@pytest.fixture
def viewer(start_viewer):
    return start_viewer()
