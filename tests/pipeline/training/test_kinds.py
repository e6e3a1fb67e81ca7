"""Each kind of capture gives its true surfaces, seen from off the captured path."""

from functools import cache
from types import SimpleNamespace

import pytest
import torch

import ngp
from ngp.io import Photos
from ngp.pipeline.scene.meshing.extraction import Options, extract
from ngp.pipeline.scene.provenance import is_from_cut_outs
from tests import captures
from tests.captures import ring, walk

AROUND, BETWEEN = ring(24, 3, 0.9), ring(4, 2.9, 1.2, start=0.37)
# The scene, the cameras that it is learned from, those that it is seen from, and its background.
KINDS = {
    "backdrop": (captures.before_a_backdrop, AROUND, BETWEEN, "backdrop"),
    "turntable": (captures.on_a_turntable, AROUND, BETWEEN, "backdrop"),
    "sky": (captures.under_a_sky, ring(24, 3.5, 0.3), ring(4, 3.4, 0.5, start=0.37), "sky"),
    "walk": (captures.in_a_corridor, walk(40), walk(4, start=0.43, aside=0.2), None),
}
OFF = 1.25  # A surface that is this many times too near is a floater, and too far a hole.


def psnr(colors, targets):
    return -10 * (colors - targets).square().mean().log10()


def fit(shot):
    config = ngp.TrainConfig(batch_size=6144, march_steps=48)
    trainer = ngp.Trainer(shot.photos, steps=240, config=config)
    while not trainer.done:
        trainer.step()
    return trainer.scene


@cache
def learned(kind):
    shoot, cameras, others, _ = KINDS[kind]
    return fit(shoot(cameras)), shoot(others)


def floaters_and_holes(scene, truth):
    """As parts of the pixels that show something close enough to have detail."""
    ratios = scene.render(truth.cameras, output="distance")[..., 0] / truth.distances
    ratios = ratios[truth.distances < 8]
    is_floater, is_hole = (ratios > 0) & (ratios < 1 / OFF), (ratios == 0) | (ratios > OFF)
    return is_floater.float().mean(), is_hole.float().mean()


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_recognised_and_has_no_floaters_or_holes(kind):
    scene, truth = learned(kind)
    assert ngp.describe(scene)["background"] == KINDS[kind][-1]
    assert max(floaters_and_holes(scene, truth)) < 0.02
    assert psnr(scene.render(truth.cameras), truth.colors) > 26


@pytest.mark.parametrize("kind", ["backdrop", "turntable", "sky"])
def test_a_background_has_no_depth_and_can_be_replaced(kind):
    scene, truth = learned(kind)
    behind = truth.distances.isinf()
    distances = scene.render(truth.cameras, output="distance")[..., 0]
    alphas = scene.render(truth.cameras, background="transparent")[..., 3]
    assert (distances[behind] > 0).float().mean() < 0.02
    assert alphas[behind].mean() < 0.02 and alphas[~behind].mean() > 0.9
    assert scene.render(truth.cameras, background="black")[behind].mean() < 0.02


def test_what_is_erased_or_cropped_away_stays_out_of_the_mesh_though_the_photos_show_it():
    scene, photos = learned("backdrop")[0], captures.before_a_backdrop(AROUND).photos
    head = ngp.Box.between([-2, -2, 0.3], [2, 2, 2])
    body = ngp.Box.between([-2, -2, -2], [2, 2, 0.3])
    source = SimpleNamespace(
        load=lambda i: Photos.from_pixels(AROUND[i], photos.image(i).flatten(0, 1))
    )
    for part in (scene.erased(head), scene.cropped(body)):
        assert not is_from_cut_outs(part)
        mesh = extract(part, Options(resolution=32), source, progress=False).mesh
        assert 0.15 < mesh.vertices[:, 2].max() < 0.35


def test_passers_by_stay_out_and_a_plain_thing_that_stands_still_stays_in():
    def with_red_ball(shot):
        origins, directions = (x.float() for x in shot.cameras.rays())
        distances = captures.ball([1.2, 0.5, -0.3], 0.4)(origins, directions)
        is_ball = distances < shot.distances
        colors = shot.colors.where(~is_ball[..., None], torch.tensor([1.0, 0, 0]))
        return shot._replace(colors=colors), is_ball

    clean, is_ball = with_red_ball(captures.in_a_room(AROUND))
    crowded, covered = captures.with_passers_by(clean)
    pictures = fit(crowded).render(AROUND)
    assert psnr(pictures[covered], clean.colors[covered]) > 24  # They would give 9 dB.
    assert psnr(pictures[is_ball], clean.colors[is_ball]) > 20
