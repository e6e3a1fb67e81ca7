import runpy
from pathlib import Path

import pytest
import torch

import ngp
from ngp.mesh import sample_surface

EXAMPLES = Path(__file__).parents[2] / "scripts" / "examples"


def test_a_hash_grid_with_a_cached_box_trains_batch_after_batch():
    losses = runpy.run_path(EXAMPLES / "replace_an_mlp.py")["fit"](n_batches=100)
    assert losses[-1] < losses[0] / 50


def test_a_box_that_keeps_its_graph_fails_in_the_second_batch_and_is_found():
    fit = runpy.run_path(EXAMPLES / "replace_an_mlp.py")["fit"]
    assert len(fit(n_batches=1, keep_graph=True)) == 1
    with pytest.raises(ngp.StaleGraphError, match=r"(?s)was kept.*MinBackward.*\[500, 3\].*detach"):
        fit(n_batches=2, keep_graph=True)


def test_a_users_own_loop_learns_the_scene(sphere_dataset):
    dataset = ngp.load_dataset(sphere_dataset)
    scene, _ = runpy.run_path(EXAMPLES / "own_training_loop.py")["train"](dataset, n_steps=70)
    assert ngp.evaluate(scene, dataset, progress=False).psnr > 18


def test_a_stager_and_a_classifier_learn_together_batch_after_batch():
    losses, stager, picture = runpy.run_path(EXAMPLES / "learn_to_stage.py")["fit"](
        n_batches=60, batch=8
    )
    assert sum(losses[-10:]) < sum(losses[:10]) / 2 and picture.shape == (64, 256, 3)
    assert stager.network[-1].weight.grad.abs().sum(1).all()  # light, camera and background


def test_a_camera_is_found_from_a_picture():
    script = runpy.run_path(EXAMPLES / "fit_a_camera.py")
    eye, picture = script["fit"](script["pebble"](), size=40, n_steps=90)
    assert (eye - script["TRUE_EYE"]).norm() < 0.03 and picture.shape == (40, 120, 3)


def test_a_sphere_takes_a_shape_and_is_then_rendered_with_gradients_on(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    script = runpy.run_path(EXAMPLES / "fit_a_shape.py")
    target = script["in_unit_cube"](script["pebble"]())
    fitted = script["fit"](target, size=32, level=2, n_steps=60)
    assert (
        script["distance"](target, fitted) < script["distance"](target, ngp.mesh.icosphere(2)) / 2
    )
    assert script["side_by_side"](target, fitted).requires_grad


def mean_distances(a, b):
    gaps = torch.cdist(*(sample_surface(mesh, 5000)[0].float() for mesh in (a, b)))
    return gaps.amin(dim=1).mean(), gaps.amin(dim=0).mean()


def test_a_signed_distance_field_is_learned_from_photos():
    script = runpy.run_path(EXAMPLES / "sdf_from_photos.py")
    photos = ngp.load_dataset(script["DEMO_SCENE"], downscale=4).train.load()
    sampler, truth = ngp.RaySampler(photos), ngp.io.read_mesh(script["DEMO_SCENE"] / "mesh.ply")
    surface = script["fit"](sampler, n_steps=100, resolution=40, n_rays=256)
    closed = script["zero_level"](surface, sampler.bounds)

    # The first ball is 2.7 cells or more from the truth, and seeds end between 0.7 and 1.2.
    cell = 2 * sampler.bounds.radius / 40
    assert max(mean_distances(closed, truth)) < 1.6 * cell
    seen = script["seen_part"](surface, sampler.bounds, photos.cameras[::5])
    assert max(mean_distances(seen, closed)) < cell / 2
