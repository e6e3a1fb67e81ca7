"""Refinement and placement, on the demo scene at a small size."""

import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

import ngp
from ngp.geometry.gauge import Gauge
from ngp.pipeline.bundled import DEMO_SCENE
from ngp.solver import SE3

pytestmark = pytest.mark.filterwarnings("error")


def turned(cameras, degrees):
    axes = torch.randn(len(cameras), 3, generator=torch.Generator().manual_seed(0))
    steps = torch.cat([0 * axes, math.radians(degrees) * normalize(axes)], dim=1).double()
    poses = cameras.world_from_camera @ SE3.matrix(SE3.exp(steps))
    return replace(cameras, world_from_camera=poses)


def degrees_between(a, b):
    steps = SE3.local(a.world_from_camera[:, :3], b.world_from_camera[:, :3])
    return steps[:, 3:].norm(dim=1).rad2deg()


def aim_error(found, true, scene):
    """How many pixels the subject's centre is out of place, on average."""
    center = scene.bounds.center[None]
    return (found.project(center)[0] - true.project(center)[0]).norm(dim=-1).mean()


@pytest.fixture(scope="module")
def dataset():
    demo = ngp.load_dataset(DEMO_SCENE, downscale=6)
    return replace(demo, train=demo.train.select(range(0, 60, 2)), test=demo.test.select([0]))


@pytest.fixture(scope="module")
def rough(dataset):
    return turned(dataset.train.cameras, 1.0)


@pytest.fixture(scope="module")
def refined(dataset, rough, tmp_path_factory):
    folder = tmp_path_factory.mktemp("refined")
    noisy = replace(dataset, train=replace(dataset.train, cameras=rough))
    config = ngp.TrainConfig(batch_size=4000)
    ngp.train(noisy, folder, steps=250, config=config, refine_poses=True, progress=False)
    return ngp.load(folder)


def test_the_checkpoint_holds_better_poses_in_the_frame_of_the_given_ones(dataset, rough, refined):
    true = dataset.train.cameras
    assert aim_error(refined.cameras, true, refined) < 0.35 * aim_error(rough, true, refined)
    assert torch.equal(refined.cameras.intrinsics, true.intrinsics)
    given, found = (
        refined.bounds.normalize_poses(c.world_from_camera) for c in (rough, refined.cameras)
    )
    gauge = Gauge(given, given[..., 3].norm(dim=1).median().item())
    assert (gauge.fix(found) - found).abs().max() < 1e-6


def test_a_photo_is_placed_from_five_degrees_off(dataset, refined):
    true = dataset.test.cameras
    photo = (255 * refined.render(true, background="transparent")[0]).round().byte()
    assert degrees_between(ngp.place_photo(refined, photo, turned(true, 5)), true) < 0.2


def test_evaluation_finds_held_out_cameras_that_are_as_rough(dataset, refined):
    rough = replace(dataset, test=replace(dataset.test, cameras=turned(dataset.test.cameras, 2)))
    with pytest.warns(ngp.NgpWarning, match="does not have the held-out cameras"):
        scores = ngp.evaluate(refined, rough, progress=False)
    assert scores.aligned
    assert scores.psnr == pytest.approx(
        ngp.evaluate(refined, dataset, progress=False).psnr, abs=0.1
    )


def test_what_cannot_be_placed_is_refused(dataset, refined):
    photo, camera = dataset.test.image(0), dataset.test.cameras
    away = camera.world_from_camera * torch.tensor([-1, 1, -1, 1])
    for arguments, message in [
        ((photo[..., :3], camera), r"photo must be uint8 \[\d+, \d+, 4\]"),
        ((photo, camera[[0, 0]]), "one camera"),
        ((0 * photo, camera), "of one colour"),
        ((photo, replace(camera, world_from_camera=away)), "sees nothing"),
    ]:
        with pytest.raises(ngp.InputError, match=message):
            ngp.place_photo(refined, *arguments)
