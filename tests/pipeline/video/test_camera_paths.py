from dataclasses import replace

import pytest
import torch

from ngp.errors import InputError, NgpWarning
from ngp.io import load_dataset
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
