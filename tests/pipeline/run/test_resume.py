import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

import ngp
from ngp.pipeline.interrupts import Terminated, deferred_interrupts
from ngp.pipeline.run.checkpoint import to_state
from tests import room

SMALL = ngp.TrainConfig(batch_size=1024, learning_rate=np.float64(0.05), march_steps=np.int64(24))


def train(*arguments, **options):
    return ngp.train(*arguments, progress=False, **options)


@pytest.mark.parametrize("is_room", [False, True])
def test_a_terminated_run_resumes_to_the_bits_of_an_unbroken_one(
    sphere_dataset, tmp_path, after_each_step, is_room
):
    cameras, dataset = room.arc(6), sphere_dataset
    if is_room:
        dataset = room.write_dataset(tmp_path / "room", cameras, room.photograph(cameras)[0])
    options = {"steps": 125, "config": SMALL, "seed": 5, "holdout": 4, "refine_poses": is_room}
    unbroken = to_state(train(dataset, **options))[0]
    after_each_step(lambda trainer: trainer.n_steps == 107 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Terminated, match="Saved step 107"):
        train(dataset, tmp_path / "run", **options)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    train(dataset, tmp_path / "run", resume=True)
    resumed = to_state(ngp.load(tmp_path / "run"))[0]
    assert resumed.keys() == unbroken.keys() and ("gains" in resumed) == is_room
    assert all(torch.equal(resumed[name], unbroken[name]) for name in unbroken)


def test_a_run_stopped_early_keeps_its_poses_and_its_budget(
    sphere_dataset, tmp_path, after_each_step
):
    options = {"steps": 6, "config": SMALL, "refine_poses": True}
    unbroken = to_state(train(sphere_dataset, **options))[0]
    after_each_step(lambda trainer: trainer.n_steps == 3 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Terminated):
        train(sphere_dataset, tmp_path, **options)
    with pytest.warns(ngp.NgpWarning, match="used up its budget"):
        train(sphere_dataset, tmp_path, steps=2, resume=True)
    resumed = to_state(train(sphere_dataset, tmp_path, resume=True))[0]
    assert all(torch.equal(resumed[name], unbroken[name]) for name in unbroken)


def test_a_replaced_run_cannot_come_back_after_a_full_disk(sphere_dataset, tmp_path, monkeypatch):
    def no_room(*_):
        raise ngp.InputError("No space left")

    train(sphere_dataset, tmp_path, steps=1)
    monkeypatch.setattr("ngp.pipeline.run.folder.save_state", no_room)
    with pytest.raises(ngp.InputError, match="No space left"):
        train(sphere_dataset, tmp_path, steps=2, overwrite=True)
    assert ngp.load(tmp_path).step == 2 and not (tmp_path / "resume.safetensors").exists()


def test_budgets_are_totals(sphere_dataset, tmp_path):
    with pytest.warns(ngp.NgpWarning, match="no run to resume"):
        first = train(sphere_dataset, tmp_path, steps=3, resume=True)
    longer = train(sphere_dataset, tmp_path, steps=5, resume=True)
    assert longer.step == 5 and longer.seconds > first.seconds
    with pytest.warns(ngp.NgpWarning, match="used up its budget"):
        assert train(sphere_dataset, tmp_path, seconds=longer.seconds, resume=True).step == 5


def test_what_differs_is_named_and_the_run_is_kept(sphere_copy, tmp_path):
    run = tmp_path / "run"
    train(sphere_copy, run, steps=2, config=SMALL)
    for options, cause in [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"downscale": 2}, "downscale was 1"),
        ({"refine_poses": True}, "refine_poses"),
        ({"config": "large"}, "model.n_levels was 8 and is now 12"),
    ]:
        with pytest.raises(ngp.InputError, match=cause):
            train(sphere_copy, run, steps=4, resume=True, **options)
    text = (file := sphere_copy / "transforms_train.json").read_text()
    file.write_text(text.replace("{", '{"k1": 0.01,', 1))
    with pytest.raises(ngp.InputError, match="checksum of the cameras"):
        train(sphere_copy, run, steps=4, resume=True)
    photo = sphere_copy / "train" / "r_00.png"
    ngp.io.write_image(photo, ngp.io.read_image(photo) // 2)
    with pytest.raises(ngp.InputError, match="checksum of the pixels"):
        train(sphere_copy, run, steps=4, resume=True)
    (run / "resume.safetensors").unlink()
    with pytest.raises(ngp.InputError, match="has no resume.safetensors"):
        train(sphere_copy, run, steps=4, resume=True)
    assert ngp.load(run).step == 2


@pytest.mark.parametrize("refine_poses", [False, True])
def test_cameras_may_be_rounded_otherwise_but_not_moved(sphere_copy, tmp_path, refine_poses):
    run, file = tmp_path / "run", sphere_copy / "transforms_train.json"
    train(sphere_copy, run, steps=2, config=SMALL, refine_poses=refine_poses)

    def shift_a_camera(distance):
        transforms = json.loads(file.read_text())
        transforms["frames"][3]["transform_matrix"][2][3] += distance
        file.write_text(json.dumps(transforms))

    shift_a_camera(2e-7)
    assert train(sphere_copy, run, steps=3, resume=True).step == 3
    shift_a_camera(1e-4)
    with pytest.raises(ngp.InputError, match="checksum of the cameras"):
        train(sphere_copy, run, steps=4, resume=True)


def test_after_a_full_disk_the_run_loads_and_resumes(sphere_dataset, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    train(sphere_dataset, tmp_path, steps=2)
    with monkeypatch.context() as patch, pytest.raises(ngp.InputError, match="No space left"):
        patch.setattr("os.fsync", full_disk)
        train(sphere_dataset, tmp_path, steps=3, resume=True)
    assert ngp.load(tmp_path).step == 2 and len(list(tmp_path.iterdir())) == 5
    assert train(sphere_dataset, tmp_path, steps=4, resume=True).step == 4


def test_a_process_killed_while_saving_loses_nothing_and_frees_its_folder(sphere_dataset, tmp_path):
    train(sphere_dataset, tmp_path, steps=2)
    (tmp_path / "notes.safetensors").write_text("a stray file")
    program = (
        "import os, sys, time, ngp\n"
        "os.fsync = lambda _: print(flush=True) or time.sleep(60)\n"
        "ngp.train(*sys.argv[1:], steps=3, resume=True, progress=False)"
    )
    command = [sys.executable, "-c", program, sphere_dataset, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            with pytest.raises(ngp.InputError, match="Another process is writing"):
                train(sphere_dataset, tmp_path, steps=4, resume=True)
        finally:
            process.kill()
    assert ngp.load(tmp_path).step == 2 and any(tmp_path.glob(".*.partial"))
    assert train(sphere_dataset, tmp_path, steps=4, resume=True).step == 4
    assert not any(tmp_path.glob(".*.partial"))


def test_a_second_signal_has_its_usual_effect():
    with deferred_interrupts() as pending:
        signal.raise_signal(signal.SIGTERM)
        assert pending == [Terminated] and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
