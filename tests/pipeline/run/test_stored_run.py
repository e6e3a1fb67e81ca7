"""The stored runs are a promise to users: they are never made again.

format_2 is a room's run with exposure gains and refined poses, stopped at step 120 of 160.
release_0_1 has a finished and an interrupted run of photos with Display P3's primaries, and a run
of a video. format_3 is an interrupted run of the same photos, and format_3_backdrop one of a figure
before a backdrop.
"""

import json
import shutil
import warnings
from pathlib import Path

import pytest
import torch

import ngp
from ngp.cli import main
from ngp.io import read_image
from ngp.pipeline.evaluation.metrics import psnr

STORED = Path(__file__).with_name("format_2")


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


def test_it_renders_as_it_did():
    scene = ngp.load(STORED / "run")
    assert scene.step == 120 and scene.gains is not None and scene.gains.std() > 0
    stored = read_image(STORED / "first_view.png")[..., :3] / 255
    assert psnr(scene.render(scene.cameras[0])[0], stored) > 35  # The marcher may be retuned.


def test_its_results_take_more_scores(run):
    assert main(["eval", str(run), "--scene", str(STORED / "room")]) == 0
    old, new = json.loads((run / "results.json").read_text())["scores"]
    assert new["psnr"] == pytest.approx(old["psnr"], abs=1)


def test_it_resumes(run):
    before, steps = json.loads((run / "results.json").read_text()), []
    ngp.train(
        STORED / "room", run, resume=True, on_step=lambda t: steps.append(t.n_steps), progress=False
    )
    after = json.loads((run / "results.json").read_text())
    assert steps == list(range(121, 161)) and after["finished"] and not before["finished"]
    assert after["training_psnr"] > before["training_psnr"]


@pytest.fixture
def released(tmp_path):
    """Runs of release 0.1, away from where they were trained, with their inputs beside them."""
    return shutil.copytree(STORED.with_name("release_0_1"), tmp_path / "moved")


def results_of(run):
    return json.loads((run / "results.json").read_text())


@pytest.mark.parametrize("name", ["finished", "interrupted", "video"])
def test_a_run_of_release_0_1_renders_scores_exports_and_resumes(released, name):
    run, (old,) = released / name, results_of(released / name)["scores"]
    scene, stored = ngp.load(run), read_image(released / f"{name}.png")[..., :3] / 255
    assert psnr(scene.render(scene.cameras[0])[0], stored) > 35
    with warnings.catch_warnings(action="error", category=ngp.NgpWarning):
        assert ngp.evaluate(scene, progress=False).psnr == pytest.approx(old["psnr"], abs=0.05)
        options = {"resolution": 16, "refine_steps": 0, "texture_size": 64, "progress": False}
        assert len(ngp.export(scene, released / "mesh.glb", 100, **options).mesh.faces) > 50
        steps = None if name == "interrupted" else 153
        assert ngp.train(run, steps=steps, resume=True, progress=False).step == (steps or 150)
        assert ngp.train(run, steps=155, resume=True, progress=False).step == 155
        scores = ngp.evaluate(ngp.load(run), progress=False)
    assert scores.psnr == pytest.approx(old["psnr"], abs=0.5) and results_of(run)["finished"]
    assert b"release_0_1" not in (run / "checkpoint.safetensors").read_bytes()


def test_a_run_of_release_0_1_keeps_its_split_and_notices_other_photos(released):
    photos, scene = released / "photos", ngp.load(released / "interrupted")
    before, photo = ngp.evaluate(scene, progress=False), photos / "01.png"
    ngp.io.write_image(photo, read_image(photo) // 2)
    with pytest.raises(ngp.InputError, match="checksum of the pixels"):
        ngp.train(photos, released / "interrupted", resume=True)
    photo.unlink()
    with pytest.warns(ngp.NgpWarning, match="missing"):
        assert ngp.evaluate(scene, progress=False).psnr == before.psnr


def test_a_run_of_release_0_1_resumes_though_more_masks_are_found_now(released):
    mask = torch.ones(24, 32, 1)
    mask[:8] = 0
    ngp.io.write_image(released / "photos" / "masks" / "01.png", mask)
    with pytest.warns(ngp.NgpWarning) as caught:
        assert ngp.train(released / "interrupted", resume=True, progress=False).step == 150
    assert any("read differently" in str(warning.message) for warning in caught)


def test_poses_and_config_of_release_0_1_train_a_new_run(released, monkeypatch):
    monkeypatch.setattr("ngp.pipeline.sfm.pose_estimation.reconstruct", None)
    options = {"config": released / "tiny.toml", "steps": 1, "overwrite": True, "progress": False}
    scene = ngp.train(released / "walk.mp4", released / "video", **options)
    assert len(scene.cameras) == 6 and scene.field.config.finest_resolution == 16


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("checkpoint", b'"gains'),
        ("checkpoint", b'"cameras'),
        ("resume", b'"trainer/field'),
        ("resume", b'"trainer/field/grid.table'),
    ],
)
def test_an_altered_name_is_refused_though_old_checksums_omit_it(released, name, tensor):
    file = released / "interrupted" / f"{name}.safetensors"
    file.write_bytes(file.read_bytes().replace(tensor, tensor[:-1] + b"t", 1))
    with pytest.raises(ngp.InputError, match=f"{name}.safetensors.*Restore it"):
        ngp.train(released / "interrupted", resume=True)


def test_a_run_of_format_3_finds_its_photos_converts_them_and_resumes(released):
    run = shutil.copytree(STORED.with_name("format_3"), released / "run")
    (old,) = results_of(run)["scores"]
    with warnings.catch_warnings(action="error", category=ngp.NgpWarning):
        scores = ngp.evaluate(ngp.load(run), progress=False)
        assert scores.psnr == pytest.approx(old["psnr"], abs=0.05)
        assert ngp.train(run, resume=True, progress=False).step == 150


def test_a_run_of_format_3_keeps_its_backdrop_and_resumes(tmp_path):
    folder = shutil.copytree(STORED.with_name("format_3_backdrop"), tmp_path / "moved")
    scene, stored = ngp.load(folder / "run"), read_image(folder / "first_view.png")[..., :3] / 255
    assert scene.backdrop and psnr(scene.render(scene.cameras[0])[0], stored) > 35
    resumed = ngp.train(folder / "run", resume=True, progress=False)
    assert resumed.step == 150 and psnr(resumed.render(scene.cameras[0])[0], stored) > 28
