"""A run folder's results file and training curves."""

import json
import shutil
import sys

import pytest

import ngp
from ngp.cli import main


def results_of(run):
    return json.loads((run / "results.json").read_text())


@pytest.fixture
def run(sphere_run, tmp_path):
    return shutil.copytree(sphere_run, tmp_path / "run")


def test_the_results_describe_the_run(sphere_run, sphere_dataset, scene):
    results = results_of(sphere_run)
    assert (results["format"], results["format_version"]) == ("fused-ngp-results", 2)
    assert (results["dataset"], results["n_train"]) == (str(sphere_dataset), 16)
    assert results["budget"] == {"seconds": None, "steps": 200} and results["finished"]
    assert (results["step"], results["seconds"]) == (200, scene.seconds)
    assert results["config"] == scene.provenance["config"] and results["training_psnr"] > 15


def test_eval_keeps_one_score_for_each_condition_until_training_goes_on(
    run, sphere_dataset, capsys
):
    for background in ("white", "black", "white"):
        assert main(["eval", str(run), "--json", "--background", background]) == 0
    black, white = results_of(run)["scores"]
    assert black["conditions"]["background"] == "black"
    assert white["psnr"] == json.loads(capsys.readouterr().out.splitlines()[-1])["psnr"]
    ngp.train(sphere_dataset, run, steps=201, resume=True, progress=False)
    assert results_of(run)["scores"] == []


def test_a_score_is_replaced_after_the_run_has_moved_with_its_dataset(sphere_dataset, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    ngp.train(shutil.copytree(sphere_dataset, old / "data"), old / "run", steps=1, progress=False)
    assert main(["eval", str(old / "run")]) == 0
    assert main(["eval", str(old.rename(new) / "run")]) == 0
    results = results_of(new / "run")
    (score,) = results["scores"]
    assert results["dataset"] == score["conditions"]["dataset"] == str(new / "data")


def test_a_mesh_that_was_replaced_loses_its_score(run, scene):
    def scored():
        return [entry["conditions"].get("mesh") for entry in results_of(run)["scores"]]

    first, second = run / "a.glb", run.with_name("b.ply")
    for mesh in (first, second):
        ngp.io.write_mesh(mesh, ngp.mesh.icosphere(1))
        assert main(["eval", str(run), "--mesh", str(mesh)]) == 0
    assert scored() == [str(first), str(second)]
    ngp.export(scene, first, 50, resolution=16, refine_steps=0, texture_size=64, progress=False)
    assert scored() == [str(second)]
    ngp.io.write_mesh(second, ngp.mesh.icosphere(0))
    assert main(["eval", str(run)]) == 0 and scored() == [None]


def test_a_read_only_run_is_scored_all_the_same(run, monkeypatch, capsys):
    def read_only(_):  # Permissions would not stop root.
        raise OSError(30, "Read-only file system")

    before = results_of(run)
    monkeypatch.setattr("ngp.io.files.atomic._create_and_remove", read_only)
    assert main(["eval", str(run)]) == 0
    out, err = capsys.readouterr()
    assert "Held-out PSNR" in out and "not kept" in err and results_of(run) == before


def test_results_of_the_users_own_are_not_replaced(run, sphere_dataset):
    (run / "results.json").write_text('{"psnr": 30}')
    assert main(["eval", str(run)]) == 0
    with pytest.raises(ngp.InputError, match="would replace .*results.json"):
        ngp.train(sphere_dataset, run, steps=201, resume=True)
    assert results_of(run) == {"psnr": 30}


def test_curves_go_on_after_a_resume_and_start_anew_with_the_run(sphere_dataset, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

    def curves(**options):
        ngp.train(sphere_dataset, tmp_path, tensorboard=True, progress=False, **options)
        found = events.EventAccumulator(str(tmp_path / "logs")).Reload()
        assert found.Images("preview")
        return {point.step: point.value for point in found.Scalars("train/psnr")}

    assert list(curves(steps=12)) == [10, 12]
    psnr = curves(steps=20, resume=True)
    assert list(psnr) == [10, 12, 20]
    assert psnr[20] == pytest.approx(results_of(tmp_path)["training_psnr"])
    assert list(curves(steps=2, overwrite=True)) == [2]


def test_curves_without_tensorboard_name_the_extra(sphere_dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(ngp.InputError, match=r"fused-ngp\[logs\]"):
        ngp.train(sphere_dataset, tmp_path / "run", tensorboard=True)
    assert not (tmp_path / "run").exists()
