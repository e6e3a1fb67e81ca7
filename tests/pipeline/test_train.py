import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from ngp.errors import InputError
from ngp.io import load_dataset, read_image
from ngp.pipeline.run import folder as run_folder
from ngp.pipeline.run.checkpoint import load, to_state
from ngp.pipeline.train import train
from ngp.pipeline.training.config_file import preset_names


def same_weights(a, b):
    a, b = to_state(a)[0], to_state(b)[0]
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


@pytest.fixture
def saving_every_step(monkeypatch):
    monkeypatch.setattr(run_folder, "_FIRST_SAVE_SECONDS", 0)
    monkeypatch.setattr(run_folder, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(run_folder, "_SAVE_SHARE", float("inf"))


def test_the_run_folder_holds_a_checkpoint_and_a_photo_beside_its_render(sphere_run):
    names = {file.name for file in sphere_run.iterdir()}
    assert names == {
        "checkpoint.safetensors",
        "checkpoint.inputs.json",
        "resume.safetensors",
        "preview.png",
        "results.json",
    }
    photo, rendered = read_image(sphere_run / "preview.png").float().chunk(2, dim=1)
    assert photo.shape == (32, 40, 4)
    assert (photo - rendered).abs().mean() < (photo - 255).abs().mean() / 3


def test_the_seed_and_steps_decide_the_weights(sphere_dataset):
    def trained(seed):
        torch.rand(1)  # The global generator must not matter.
        return train(sphere_dataset, steps=40, seed=seed, progress=False)

    first = trained(seed=3)
    assert same_weights(first, trained(seed=3))
    assert not same_weights(first, trained(seed=4))


def test_periodic_saves_load_and_do_not_alter_training(
    sphere_dataset, tmp_path, saving_every_step, after_each_step
):
    undisturbed = train(sphere_dataset, steps=6, progress=False)
    saved_steps = []
    after_each_step(lambda _: saved_steps.append(load(tmp_path).step))
    train(sphere_dataset, tmp_path, steps=6, progress=False)
    assert saved_steps == [0, 1, 2, 3, 4, 5]
    assert same_weights(load(tmp_path), undisturbed)


def test_the_default_budget_applies_only_without_steps(sphere_dataset, monkeypatch):
    monkeypatch.setattr("ngp.pipeline.run.resume.DEFAULT_SECONDS", 1e-6)
    assert train(sphere_dataset, progress=False).step <= 1
    assert train(sphere_dataset, steps=3, progress=False).step == 3


def test_ctrl_c_finishes_the_step_and_saves(sphere_dataset, tmp_path, after_each_step):
    after_each_step(lambda trainer: trainer.n_steps == 3 and signal.raise_signal(signal.SIGINT))
    # A test run that was started in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt, match="Saved step 3"):
            train(sphere_dataset, tmp_path, steps=50, progress=False)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert load(tmp_path).step == 3


def test_training_works_off_the_main_thread(sphere_dataset):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(train, sphere_dataset, steps=2, progress=False).result().step == 2


def test_a_run_is_replaced_only_on_request(sphere_dataset, tmp_path):
    train(sphere_dataset, tmp_path, steps=1, progress=False)
    with pytest.raises(InputError, match="already holds a run"):
        train(sphere_dataset, tmp_path, steps=2)
    assert load(tmp_path).step == 1
    train(sphere_dataset, tmp_path, steps=2, overwrite=True, progress=False)
    assert load(tmp_path).step == 2


def test_the_output_is_checked_before_the_dataset_is_read(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        train(tmp_path / "no_dataset", tmp_path / "file" / "run")


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_trains(sphere_dataset, preset):
    assert train(sphere_dataset, steps=2, config=preset, progress=False).step == 2


def test_a_picture_of_the_users_is_not_replaced(sphere_dataset, tmp_path):
    (tmp_path / "preview.png").write_bytes(b"mine")
    with pytest.raises(InputError, match="would replace .*preview.png"):
        train(sphere_dataset, tmp_path, steps=1, progress=False)
    assert (tmp_path / "preview.png").read_bytes() == b"mine"


def test_the_datasets_folder_is_refused_as_a_run_folder(sphere_copy):
    with pytest.raises(InputError, match="dataset's own folder"):
        train(sphere_copy, sphere_copy, steps=1, progress=False)


def test_a_damaged_held_out_photo_does_not_stop_training(sphere_copy, tmp_path):
    dataset = load_dataset(sphere_copy)
    dataset.test.files[0].path.write_bytes(b"damaged")
    train(dataset, tmp_path / "run", steps=1, progress=False)
    assert (tmp_path / "run" / "preview.png").exists()


def test_on_step_sees_each_step_and_can_stop_the_run(sphere_dataset, tmp_path):
    seen = []

    def watch(trainer):
        seen.append(trainer.n_steps)
        if trainer.n_steps == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="Saved step 3"):
        train(sphere_dataset, tmp_path, steps=9, on_step=watch, progress=False)
    assert seen == [1, 2, 3] and load(tmp_path).step == 3
