from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event

import numpy as np
import pytest

import ngp
from ngp.viewer.source import Source
from ngp.viewer.stage import Stage

WINDOW = 320, 240  # Chromium draws in software, so each pixel costs.


class Viewer:
    """A viewer of `scene` that serves from another thread until it is closed.

    It takes the scene for that of a run in `folder`, and calls `loading` before it shows it.
    """

    def __init__(self, scene, folder, stack, port=0, loading=lambda: None):
        from ngp.viewer.server import serving
        from ngp.viewer.session import Session

        self.scene, self.folder, self._stack = scene, folder, stack
        self.server = stack.enter_context(serving("127.0.0.1", port))
        source = Source(folder, folder / "checkpoint.safetensors")
        session, done = stack.enter_context(closing(Session(self.server, source))), Event()
        loading()
        session.show(scene)

        def serve():
            while not done.is_set():
                session.serve()

        stack.callback(stack.enter_context(ThreadPoolExecutor(1)).submit(serve).result)
        stack.callback(done.set)

    def close(self):
        self._stack.close()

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

        def start(scene=None, **options):
            own = stack.enter_context(ExitStack())
            return Viewer(scene or ngp.load(sphere_run), tmp_path, own, **options)

        yield start


@pytest.fixture
def viewer(start_viewer):
    return start_viewer()


@pytest.fixture
def stand_in(tmp_path_factory, monkeypatch):
    """Has exports run a line of Python in their module's place, which spares importing torch."""

    def use(code):
        ((folder := tmp_path_factory.mktemp("module")) / "stand_in.py").write_text(code)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setattr("ngp.viewer.export_job.__name__", "stand_in")

    return use


@pytest.fixture(scope="session")
def ball_splats():
    """The sphere with its colours, as splats."""
    points = ngp.mesh.icosphere(3).vertices
    return ngp.splats.Splats.from_points(points, (points + 1) / 2, 0.07)


@pytest.fixture(scope="module")
def chromium():
    pytest.importorskip("selenium", reason="needs selenium, to drive a browser")
    from scripts.viewer_clients.browser import CHROMIUM, DRIVER, Browser

    if not (CHROMIUM and DRIVER):
        pytest.skip("needs chromium and chromedriver on PATH (Debian: chromium, chromium-driver)")
    with closing(Browser(WINDOW)) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    chromium.driver.get("about:blank")
    chromium.resize(WINDOW)
