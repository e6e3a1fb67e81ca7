"""Two processes on loopback. Starting them is the cost, so one job serves all tests."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import imageio_ffmpeg
import pytest
import torch

import ngp
from ngp.cli.commands import COMMANDS
from ngp.pipeline.run.resume import load_state
from tests import room

ENVIRONMENT = os.environ | {
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "OMP_NUM_THREADS": "1",
}
TORCHRUN = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
NO_HANG = 240  # seconds

pytestmark = pytest.mark.skipif(
    sys.platform == "win32", reason="torchrun needs libuv, which torch's Windows wheel lacks"
)


@pytest.fixture(scope="module")
def job(sphere_dataset, sphere_run, tmp_path_factory):
    root, cameras = tmp_path_factory.mktemp("ranks"), room.arc(7)
    room.write_dataset(root / "room", cameras, room.photograph(cameras)[0])
    shutil.copytree(sphere_dataset, root / "damaged")
    shutil.copytree(sphere_run, root / "rank_0" / "from_one")
    (root / "rank_1").mkdir()
    script = Path(__file__).with_name("job.py")
    command = [sys.executable, *TORCHRUN.split(), "--max-restarts", "1", script, sphere_dataset]
    with subprocess.Popen(command, cwd=root, env=ENVIRONMENT) as torchrun:
        try:
            assert torchrun.wait(NO_HANG) == 0
        finally:
            torchrun.terminate()
    first, second = (torch.load(root / f"findings_{rank}.pt") for rank in (0, 1))
    return SimpleNamespace(root=root, disk=root / "rank_0", first=first, second=second)


def test_a_killed_worker_is_restarted_and_the_run_ends_as_an_unbroken_one(job):
    first_step, resumed, unbroken = job.first["restart"]
    assert first_step == 105 and "gains" in unbroken and resumed == unbroken
    assert job.second["restart"] == job.first["restart"]


@pytest.mark.parametrize("form", ["factors", "dense"])
def test_the_ranks_agree_after_every_step_and_send_the_smaller_form(job, form):
    prints, n_bytes, table_bytes = job.first[form]
    assert prints == job.second[form][0]
    assert prints[0]["density"] != prints[-1]["density"]
    assert len({one["grid.table"] for one in prints}) == len(prints)
    network_bytes = 4 * sum(x.numel() for x in ngp.load(job.disk / "run").field.weights()[1:])
    if form == "dense":
        assert n_bytes == table_bytes + network_bytes
    else:
        assert network_bytes < n_bytes < table_bytes / 4


def test_either_form_gives_the_sum_of_the_ranks_gradients(job):
    assert [is_factored for is_factored, *_ in job.first["sums"]] == [True, False]
    for _, error, network in job.first["sums"] + job.second["sums"]:
        assert error < 1e-5 and network == [3, 3, 3]  # float32 sums in another order


def test_a_time_budget_ends_at_one_step_on_all_ranks(job):
    assert job.first["timed"] == job.second["timed"] and job.first["timed"][1] >= 0.3


def test_all_ranks_skip_a_step_that_is_not_finite_on_one(job):
    tables = job.first["skipped"]
    assert tables == job.second["skipped"] and tables[0] != tables[1] == tables[2] != tables[3]


def test_two_ranks_frame_a_scene_and_evaluate_it_as_one_does(job, sphere_run):
    one, two = ngp.load(sphere_run), ngp.load(job.disk / "run")
    assert torch.equal(one.bounds.center, two.bounds.center)
    assert one.bounds.radius == two.bounds.radius
    assert torch.equal(one.field.occupancy.forbidden, two.field.occupancy.forbidden)
    alone = ngp.evaluate(ngp.load(job.disk / "from_one"), progress=False)
    shared = json.loads(job.first["eval"][1])
    assert (shared["psnr"], shared["views"]) == (pytest.approx(alone.psnr), 3)


def test_only_the_first_rank_writes_and_prints(job):
    for name in ("train", "eval", "frames", "video", "info", "from one"):
        code, out, _ = job.first[name]
        assert (code, len(out.splitlines())) == (0, 1) and job.second[name] == (0, "", "")
    assert not any((job.root / "rank_1").iterdir())
    results = json.loads((job.disk / "from_one" / "results.json").read_text())
    assert (results["n_ranks"], results["n_train"], len(results["scores"])) == (2, 16, 1)


def test_shared_frames_are_those_of_one_process(job, tmp_path):
    scene = ngp.load(job.disk / "from_one")
    ngp.write_frames(scene, ngp.camera_path(scene, n_frames=3), tmp_path, output="depth")
    one, two = (
        {file.name: file.read_bytes() for file in folder.iterdir()}
        for folder in (tmp_path, job.disk / "frames")
    )
    assert one == two and len(set(one.values())) == 3
    assert imageio_ffmpeg.count_frames_and_secs(str(job.disk / "orbit.mp4"))[0] == 3


def test_a_signal_to_one_rank_saves_a_run_that_one_process_resumes(job, sphere_dataset):
    stopped = "Terminated", "Saved step 8 in stopped. Go on with --resume."
    assert job.first["terminated"] == job.second["terminated"] == stopped
    assert ngp.train(sphere_dataset, job.disk / "stopped", resume=True, progress=False).step == 12


def test_two_ranks_resume_the_run_of_one_with_its_patches_errors(job, sphere_run):
    before, after = (
        load_state(run / "resume.safetensors")["trainer"]
        for run in (sphere_run, job.disk / "from_one")
    )
    assert after["spent"][0] == 202
    errors = torch.stack([state["sampler"]["errors"] for state in (before, after)])
    assert errors.corrcoef()[0, 1] > 0.5


def test_a_damaged_photo_of_the_second_rank_is_dropped_by_all_and_named_by_the_first(
    job, tiny_photos
):
    (centers, (warning,)), (same_centers, silence) = job.first["damaged"], job.second["damaged"]
    listed = tiny_photos.cameras.centers
    assert torch.equal(centers, listed[torch.arange(16) != 3]) and centers.equal(same_centers)
    assert "r_03.png" in warning and not silence


def test_an_error_on_one_rank_ends_all(job):
    assert job.second["bug"][0] == "ZeroDivisionError"
    assert job.first["bug"] == (
        "NgpError",
        "Rank 1 failed with ZeroDivisionError: division by zero",
    )
    for name, cause in [("missing", "On rank 1: "), ("taken", "already holds a run")]:
        code, _, err = job.first[name]
        assert code == 2 and cause in err and job.second[name] == (2, "", "")
    assert not (job.disk / "none").exists()
    assert "differ in their seed: rank 0 has 0, and rank 1 has 1" in job.first["other seeds"][1]


def test_the_first_rank_alone_may_ask_for_curves_even_of_one_step(job):
    pytest.importorskip("tensorboard")
    assert "grid.table" in job.first["curves"] and job.first["curves"] == job.second["curves"]
    assert any((job.disk / "curves" / "logs").iterdir())


def test_one_rank_may_work_alone(job):
    assert "grid.table" in job.second["alone"]


def test_a_killed_rank_does_not_hang_the_other(job):
    assert "Rank 0 has lost contact" in (job.root / "survivor.txt").read_text()


def test_torchrun_hands_every_flag_on():
    """Its parser refuses a flag that abbreviates two of its own, wherever that stands."""
    from torch.distributed.run import parse_args

    names = {name for run in COMMANDS.values() for name in inspect.signature(run).parameters}
    flags = [f"--{name.replace('_', '-')}" for name in names - {"run"}]
    assert parse_args(["-m", "ngp", "train", *flags]).training_script_args == ["train", *flags]
