"""The pacing of pictures, on a clock that runs by the pixels that are painted."""

from types import SimpleNamespace

import numpy as np
import pytest

import ngp
from ngp.io.images.codec import quantize
from ngp.viewer.painter import Painter
from ngp.viewer.stage import Stage
from ngp.viewer.stream import Stream, ViewState


class Rig:
    def __init__(self, scene, monkeypatch, pixels_per_second, size=(1600, 900)):
        self.now, self.sent, self.speed, self.painter = 0.0, [], pixels_per_second, None
        monkeypatch.setattr("ngp.viewer.stream.time", SimpleNamespace(monotonic=lambda: self.now))
        self.stage = Stage(scene)
        self.state = ViewState(self.stage.viewpoint(scene.cameras[0]), *size, None, training=False)
        self.stream = Stream(self, self.stage, lambda picture, _: self.sent.append(picture))

    def paint(self, camera, *, preview):
        width, height = camera.sizes[0].tolist()
        self.now += width * height / self.speed * (1 if preview else 4)
        if self.painter:
            return self.painter.paint(camera, preview=preview)
        return np.zeros((height, width, 3), np.uint8)

    def move(self, n_frames=12):
        for _ in range(n_frames):
            self.stream.preview(self.state, 0.05)
        return self.sent[-1][..., 0].size


@pytest.fixture(scope="module")
def scene(sphere_run):
    return ngp.load(sphere_run)


def test_previews_take_the_size_that_fits_their_time_up_to_the_window(scene, monkeypatch):
    rig = Rig(scene, monkeypatch, 4e6)
    for rig.speed, n_pixels in [(4e6, 2e5), (4e5, 2e4), (1e9, 1600 * 900)]:
        assert rig.move() == pytest.approx(n_pixels, rel=0.03)


def test_a_view_at_rest_sharpens_in_short_turns(scene, monkeypatch):
    rig, turns = Rig(scene, monkeypatch, 2e6), []
    rig.move()
    rig.sent.clear()
    while not rig.stream.sharp:
        began = rig.now
        rig.stream.sharpen()
        turns.append(rig.now - began)
    widths = [picture.shape[1] for picture in rig.sent]
    assert widths == sorted(set(widths)) and len(widths) == 3 and widths[-1] == 1600
    assert max(turns) < 0.1 and not rig.stream.moving


def test_a_scene_in_training_is_drawn_again_and_again_at_a_modest_size(scene, monkeypatch):
    rig = Rig(scene, monkeypatch, 2e6)
    rig.state = rig.state._replace(training=True)
    n_pixels = rig.move()
    rig.sent.clear()
    for _ in range(100):
        rig.stream.sharpen()
    sizes = [picture[..., 0].size / n_pixels for picture in rig.sent]
    assert [sizes[0], *sizes[-2:]] == pytest.approx([1, 4, 4], rel=0.03)


def test_strips_join_into_the_picture_of_one_render(scene, monkeypatch):
    rig = Rig(scene, monkeypatch, 1e3, size=(161, 123))
    rig.move(1)
    rig.painter = Painter(scene)
    while not rig.stream.sharp:
        rig.stream.sharpen()
    whole = scene.render(rig.stage.cameras([rig.state.viewpoint], 161, 123))
    assert np.array_equal(rig.sent[-1], quantize(whole[0]))


def test_strips_of_normals_show_no_seams(scene, monkeypatch):
    rig = Rig(scene, monkeypatch, 1e3, size=(161, 123))
    rig.move(1)
    rig.painter = Painter(scene)
    rig.painter.output = "normal"
    while not rig.stream.sharp:
        rig.stream.sharpen()
    whole = rig.painter.paint(rig.stage.cameras([rig.state.viewpoint], 161, 123), preview=False)
    assert np.abs(rig.sent[-1].astype(int) - whole).mean(axis=(1, 2)).max() < 0.5  # of 255, by row
