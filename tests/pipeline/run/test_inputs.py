"""No writer replaces what a scene was made from."""

import json
import shutil
from dataclasses import replace

import pytest

import ngp
from ngp.cli import main


@pytest.fixture
def data(sphere_dataset, tmp_path):
    return shutil.copytree(sphere_dataset, tmp_path / "data")


@pytest.fixture
def own_scene(scene, data):
    return replace(scene, provenance=scene.provenance | {"dataset": str(data)})


def edit_json(file, change):
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))


def test_an_export_spares_the_datasets_points(own_scene, data):
    (data / "points.ply").write_text("points")
    edit_json(data / "transforms_train.json", lambda keys: keys.update(ply_file_path="points.ply"))
    with pytest.raises(ngp.InputError, match="an input"):
        ngp.export(own_scene, data / "points.ply")


@pytest.mark.parametrize("kind", ["photo", "poses", "checkpoint"])
def test_a_video_is_not_written_through_a_link_to_an_input(own_scene, data, tmp_path, kind):
    targets = {
        "photo": lambda: next(data.rglob("*.png")),
        "poses": lambda: data / "transforms_test.json",
        "checkpoint": lambda: ngp.save(own_scene, tmp_path / "run"),
    }
    (tmp_path / "out.mp4").symlink_to(targets[kind]())
    with pytest.raises(ngp.InputError, match="an input"):
        ngp.write_frames(own_scene, own_scene.cameras[0], tmp_path / "out.mp4")


def test_frames_that_were_trained_on_are_inputs(own_scene, data):
    ngp.write_frames(own_scene, own_scene.cameras[0], data / "frames", progress=False)
    edit_json(
        data / "transforms_train.json",
        lambda keys: keys["frames"][0].update(file_path="frames/00000.png"),
    )
    with pytest.raises(ngp.InputError, match="an input"):
        ngp.write_frames(own_scene, own_scene.cameras[1], data / "frames")


def test_overwriting_a_run_spares_photos_and_what_links_lead_to(data, tmp_path):
    shutil.copy(next(data.rglob("*.png")), data / "preview.png")
    poses = data / "transforms_train.json"
    edit_json(poses, lambda keys: keys["frames"][0].update(file_path="preview.png"))
    with pytest.raises(ngp.InputError, match="an input"):
        ngp.train(poses, data, steps=1, overwrite=True)
    (tmp_path / "best").touch()
    (tmp_path / "checkpoint.safetensors").symlink_to("best")
    with pytest.raises(ngp.InputError, match="is a link"):
        ngp.train(data, tmp_path, steps=1, overwrite=True)


def test_a_checkpoint_of_any_name_is_an_input(sphere_run, tmp_path, capsys):
    file = str(shutil.copy(sphere_run / "checkpoint.safetensors", tmp_path / "fox.glb"))
    assert main(["export", file, "--out", file]) == 2
    assert "an input" in capsys.readouterr().err


def test_an_export_names_its_side_files_and_spares_the_users(scene, tmp_path):
    for name in ("fox.png", "fox_compare.png"):
        (tmp_path / name).write_text("mine")
    written = ngp.export(scene, tmp_path / "fox.obj", 50, resolution=16, refine_steps=0)
    names = {path.name for path in (*written.side_paths, written.picture_path)}
    assert names == {"fox-2.png", "fox-2.mtl", "fox_compare-2.png"}
    assert all(name in str(written) for name in names)
    assert {(tmp_path / name).read_text() for name in ("fox.png", "fox_compare.png")} == {"mine"}
