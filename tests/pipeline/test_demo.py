import shutil
import sys
from functools import partial

import pytest

from ngp import export
from ngp.errors import InputError, NgpWarning
from ngp.io import read_mesh
from ngp.pipeline import demo
from ngp.pipeline.demo import run_demo
from ngp.pipeline.run.checkpoint import load
from ngp.pipeline.run.results import read_results


def test_the_demo_trains_renders_scores_and_can_run_again(sphere_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "DEMO_SCENE", sphere_dataset)  # test_quality.py trains the real one.
    monkeypatch.setattr(
        demo, "export", partial(export, resolution=16, texture_size=32, refine_steps=1)
    )
    for _ in range(2):
        scores = run_demo(tmp_path, seconds=0.5, n_frames=2, progress=False)
        assert scores.views == len(load(tmp_path).provenance["test_cameras"]["sizes"])
        assert (tmp_path / "orbit.mp4").stat().st_size > 0
        assert len(read_mesh(tmp_path / "mesh.glb").faces) > 0
        assert [entry["psnr"] for entry in read_results(tmp_path)["scores"]] == [scores.psnr]
    (tmp_path / "mesh.glb").write_bytes(b"edited")
    with pytest.raises(InputError, match="would replace .*mesh.glb"):
        run_demo(tmp_path, seconds=0.1)
    (tmp_path / ".demo.json").unlink()
    with pytest.raises(InputError, match="not a demo"):
        run_demo(tmp_path, seconds=0.1)


def test_without_xatlas_only_the_mesh_is_missing(sphere_dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xatlas", None)
    monkeypatch.setattr(demo, "DEMO_SCENE", sphere_dataset)
    with pytest.warns(NgpWarning, match="no mesh.*pip install xatlas"):
        run_demo(tmp_path, seconds=0.1, n_frames=2, progress=False)
    assert (tmp_path / "orbit.mp4").exists()
    with pytest.raises(InputError, match="needs the package xatlas"):
        export(load(tmp_path), tmp_path / "mesh.glb")


def test_the_demo_never_replaces_another_run(sphere_run, tmp_path):
    shutil.copy(sphere_run / "checkpoint.safetensors", tmp_path)
    with pytest.raises(InputError, match="another dataset"):
        run_demo(tmp_path, seconds=0.1)


@pytest.mark.parametrize("name", ["results.json", "preview.png", "orbit.mp4", "mesh.glb"])
def test_the_demo_never_replaces_files_of_the_users_own(tmp_path, name):
    (tmp_path / name).write_text('{"psnr": 30}')
    with pytest.raises(InputError, match=f"would replace .*{name}"):
        run_demo(tmp_path, seconds=0.1)
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"psnr": 30}']
