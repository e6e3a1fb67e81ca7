import math
from dataclasses import replace

import pytest
import torch

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset
from ngp.io.camera_path import write_camera_path
from ngp.pipeline.evaluation.scoring import aligned_camera
from ngp.pipeline.train import train
from ngp.pipeline.video.camera_paths import camera_path


@pytest.mark.parametrize("path", ["orbit", "interpolate"])
def test_trajectories_keep_the_subject_in_the_middle(scene, path):
    cameras = camera_path(scene, path, n_frames=7)
    pixels, depths = cameras.project([[0, 0, 0]])
    assert len(cameras) == 7
    assert (pixels - torch.tensor([20, 16])).abs().max() < 0.1
    assert (depths - 4).abs().max() < 0.02


def test_the_held_out_cameras_are_kept_exactly(scene, sphere_dataset):
    expected = load_dataset(sphere_dataset).test.cameras
    for path in ("test", sphere_dataset / "transforms_test.json"):
        cameras = camera_path(scene, path)
        for field in ("world_from_camera", "intrinsics", "sizes", "distortion"):
            assert torch.equal(getattr(cameras, field), getattr(expected, field))


def test_a_count_keeps_the_first_cameras_of_a_fixed_path(scene):
    first_two = camera_path(scene, "test", n_frames=2)
    assert torch.equal(first_two.centers, camera_path(scene, "test").centers[:2])
    with pytest.warns(NgpWarning, match="only 3 cameras"):
        assert len(camera_path(scene, "test", n_frames=9)) == 3


def test_the_test_path_needs_held_out_views(sphere_dataset):
    scene = train(sphere_dataset / "transforms_train.json", steps=1, progress=False)
    with pytest.raises(InputError, match="no held-out views"):
        camera_path(scene, "test")


def test_held_out_cameras_of_a_refined_scene_are_those_that_are_scored(scene, sphere_dataset):
    given = {"given_centers": scene.cameras.centers.tolist()}
    refined = replace(scene, provenance=scene.provenance | given)
    views, camera = load_dataset(sphere_dataset).test, camera_path(refined, "test", n_frames=1)
    scored = aligned_camera(scene, views.image(0), views.cameras[0], "")
    assert camera.centers.equal(scored.centers) and not camera.centers.equal(
        views.cameras[0].centers
    )

    refined.provenance["dataset"] = str(sphere_dataset / "gone")
    with pytest.warns(NgpWarning, match="Without their photos"):
        assert camera_path(refined, "test").centers.equal(views.cameras.centers)


@pytest.mark.parametrize("height", [-20, 35, 90])
def test_an_orbit_takes_a_height_and_a_distance(scene, height):
    cameras = camera_path(scene, n_frames=5, orbit_height=height, orbit_distance=1.5)
    pixels, depths = cameras.project([[0, 0, 0]])
    assert (pixels - torch.tensor([20, 16])).abs().max() < 0.1 and (depths - 6).abs().max() < 0.03
    assert (cameras.centers[:, 2] - 6 * math.sin(math.radians(height))).abs().max() < 0.03


def test_another_size_keeps_the_vertical_field_of_view_and_the_rate(scene, tmp_path):
    write_camera_path(tmp_path / "path.json", scene.cameras[:2], fps=6)
    for path in ("orbit", "test", tmp_path / "path.json"):
        usual, wide = (camera_path(scene, path, n_frames=2, size=s) for s in (None, (120, 64)))
        before, after = (cameras.project([[0.3, 0.5, 0.7]])[0] for cameras in (usual, wide))
        assert torch.allclose(after, 2 * before + torch.tensor([20, 0]))
        assert wide.sizes.tolist() == [[120, 64]] * 2
    assert wide.fps == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (0, 5)}, "width"),
        ({"size": (5, 20_000)}, "height"),
        ({"orbit_height": math.nan}, "from -90 to 90"),
        ({"orbit_distance": 0}, "above 0"),
        ({"path": "test", "orbit_height": 10}, "Only an orbit"),
    ],
)
def test_a_size_or_an_orbit_that_cannot_be_is_named(scene, options, message):
    with pytest.raises(InputError, match=message):
        camera_path(scene, **options)
