import runpy
from pathlib import Path

import pytest

import ngp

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
    scene, _ = runpy.run_path(EXAMPLES / "own_training_loop.py")["train"](dataset, n_steps=150)
    assert ngp.evaluate(scene, dataset, progress=False).psnr > 18
