import json
import os
import shutil
import sys

import pytest

import ngp
from ngp.cli import main
from tests import room

CAMERAS = room.arc(4, (16, 12))
IMAGES = room.photograph(CAMERAS)[0]
TINY = ngp.TrainConfig(
    model=ngp.ModelConfig(log2_table_size=8), batch_size=1024, occupancy_resolution=32
)


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "jane" / "client").mkdir(parents=True)
    room.write_dataset(folder / "data", CAMERAS, IMAGES)
    ngp.train(folder / "data", folder / "run", steps=1, holdout=2, config=TINY, progress=False)
    return folder


def dataset_of(run):
    return ngp.describe(run)["dataset"]


def test_files_for_sharing_name_no_folder_even_of_images_that_lie_elsewhere(project):
    listing = json.loads((project / "data" / "transforms.json").read_text())
    for frame, folder in zip(listing["frames"], [project, "../jane/client"] * 2, strict=True):
        frame["file_path"] = f"{folder}/data/{frame['file_path']}"
    (file := project.parent / "transforms.json").write_text(json.dumps(listing))
    ngp.train(file, project / "run", steps=1, config=TINY, overwrite=True, progress=False)
    for name in ("checkpoint.safetensors", "resume.safetensors", "preview.png"):
        assert b"jane" not in (project / "run" / name).read_bytes()


def test_a_run_finds_its_dataset_alone_together_and_after_both(project, tmp_path):
    (tmp_path / "far" / "away").mkdir(parents=True)
    run = (project / "run").rename(tmp_path / "far" / "away" / "renamed")
    decoy = room.write_dataset(run.with_name("data"), CAMERAS, IMAGES // 2)
    assert dataset_of(run) == str(project / "data")
    shutil.rmtree(decoy)
    run = run.rename(project / "run")
    copy = shutil.copytree(project, tmp_path / "copy")
    assert dataset_of(copy / "run") == str(copy / "data")
    moved = project.rename(tmp_path / "moved")
    (moved / "runs").mkdir()
    assert dataset_of((moved / "run").rename(moved / "runs" / "a")) == str(moved / "data")


def test_a_saved_scene_finds_its_dataset_and_a_shared_one_asks_for_it(project, tmp_path):
    file = ngp.save(ngp.load(project / "run"), tmp_path / "mine.safetensors")
    assert dataset_of(file) == str(project / "data")
    scene = ngp.load(shutil.copy(file, project / "theirs.safetensors"))
    with pytest.raises(ngp.InputError, match="does not record.*--scene"):
        ngp.evaluate(scene)
    assert ngp.evaluate(scene, project / "data", progress=False).views == 2


def test_another_programs_file_beside_a_checkpoint_stays(project):
    (theirs := project / "a.inputs.json").write_text("[1]")
    with pytest.warns(ngp.NgpWarning, match="not ours"):
        ngp.save(ngp.load(project / "run"), project / "a.safetensors")
    assert theirs.read_text() == "[1]"


@pytest.mark.parametrize("names_out", [False, True])
def test_a_run_folder_is_enough_to_resume(project, tmp_path, names_out, capsys):
    run = project.rename(tmp_path / "moved") / "run"
    command = ["train", str(run), "--resume", "--steps", "2", *["--out", str(run)] * names_out]
    assert main(command) == 0 and ngp.load(run).step == 2
    shutil.rmtree(run.with_name("data"))
    assert main(command) == 2 and "no longer at" in capsys.readouterr().err
    assert main(["train", str(run)]) == 2 and "--out" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' names are Unicode")
def test_a_folder_with_a_latin_1_name_serves_every_command(project, capfdbinary):
    run = project.rename(project.with_name(os.fsdecode(b"caf\xe9"))) / "run"
    for command in (
        ["train", run, "--resume", "--steps", "2", "--tensorboard"],
        ["eval", run],
        ["render", run, "--out", run / "a.mp4", "--frames", "2"],
        ["info", run],
    ):
        assert main(list(map(str, command))) == 0
    assert b"caf\xe9/data" in capfdbinary.readouterr().out and any((run / "logs").iterdir())
