import json
import subprocess
import sys
from importlib.util import find_spec

import psutil
import pytest
import torch
from PIL import Image

import ngp
from ngp.cli import main
from ngp.pipeline.sfm import pose_estimation, structure_from_motion
from tests import room

pytestmark = pytest.mark.skipif(not find_spec("pycolmap"), reason="needs pycolmap")

CAMERAS = room.arc(6, (256, 192), radians=0.6)


@pytest.fixture(scope="module")
def pictures():
    return room.photograph(CAMERAS, detail=100)[0][..., :3]


def test_photos_as_a_phone_leaves_them_are_placed_once(pictures, tmp_path, monkeypatch):
    heif, photos, out = pytest.importorskip("pillow_heif"), tmp_path / "in", tmp_path / "out"
    photos.mkdir()
    images, exif = [Image.fromarray(picture.numpy()) for picture in pictures], Image.Exif()
    for i in (0, 1, 2, 5):
        images[i].save(photos / f"IMG {i}.JPG", quality=95)
    exif[0x0112] = 6
    images[3].rotate(90, expand=True).save(photos / "IMG 3.JPG", quality=95, exif=exif)
    heif.from_pillow(images[4]).save(photos / "IMG 4.HEIC", quality=90)
    Image.new("RGB", images[0].size).save(photos / "lens cap.jpg")
    (photos / "empty.jpg").touch()
    (photos / "raw.dng").write_bytes(b"II*\0")

    with pytest.warns(ngp.NgpWarning, match="not placed"):
        report = ngp.estimate_poses(photos, out, progress=False)
    assert "Placed 6 of 9" in str(report)
    assert "texture" in report.unplaced["lens cap.jpg"] and "empty" in report.unplaced["empty.jpg"]
    assert {entry.name for entry in out.iterdir()} == {"images", "sparse", "poses.json"}
    found, true = (torch.pdist(c.centers) for c in (ngp.load_dataset(out).train.cameras, CAMERAS))
    torch.testing.assert_close(found / found.max(), true / true.max(), atol=0.03, rtol=0)

    monkeypatch.setattr(pose_estimation, "reconstruct", None)
    with pytest.warns(ngp.NgpWarning, match="not placed"):
        assert ngp.estimate_poses(photos, out) == report
    first_format = json.loads((out / "poses.json").read_text()) | {"format_version": 1}
    del first_format["masks"], first_format["sources"], first_format["images"]
    (out / "poses.json").write_text(json.dumps(first_format))
    with pytest.warns(ngp.NgpWarning, match="not placed"):
        assert ngp.estimate_poses(photos, out) == report
    (out / "poses.json").write_text(json.dumps(first_format | {"n_placed": None}))
    with pytest.raises(ngp.InputError, match='"n_placed" or "unplaced" is damaged'):
        ngp.estimate_poses(photos, out)
    (out / "sparse").rename(out / "mine")
    with pytest.raises(ngp.InputError, match="only images/ of an earlier result"):
        ngp.estimate_poses(photos, out)
    (photos / "empty.jpg").unlink()
    with pytest.raises(ngp.InputError, match="poses of other pictures"):
        ngp.estimate_poses(photos, out)
    with pytest.raises(ngp.InputError, match="may not be from `ngp poses`"):
        ngp.estimate_poses(photos, out, overwrite=True)
    monkeypatch.undo()
    (out / "mine").rename(out / "sparse")
    (out / "images" / "notes.txt").touch()
    with pytest.raises(ngp.InputError, match="notes.txt is not from `ngp poses`"):
        ngp.estimate_poses(photos, out, overwrite=True)
    (out / "images" / "notes.txt").unlink()
    with pytest.warns(ngp.NgpWarning, match="not placed"):
        assert "6 of 8" in str(ngp.estimate_poses(photos, out, overwrite=True, progress=False))
    assert {entry.name for entry in out.iterdir()} == {"images", "sparse", "poses.json"}


def test_photos_in_subfolders_keep_their_masks(pictures, tmp_path):
    shoot, out, exif = tmp_path / "shoot", tmp_path / "out", Image.Exif()
    for folder in ("left", "right", "masks/left", "depth"):
        (shoot / folder).mkdir(parents=True)
    for i, picture in enumerate(pictures):
        Image.fromarray(picture.numpy()).save(shoot / ("left", "right")[i // 3] / f"{i % 3}.jpg")
    exif[0x0112] = 6
    Image.fromarray(pictures[0].numpy()).rotate(90, expand=True).save(
        shoot / "left/0.jpg", exif=exif
    )
    mask = Image.new("L", (256, 192), 1)
    mask.paste(0, (0, 0, 32, 192))
    mask.rotate(90, expand=True).save(shoot / "masks/left/0.png")
    mask.save(shoot / "right/1_mask.png")
    mask.save(shoot / "depth/0.png")

    with pytest.warns(ngp.NgpWarning, match="is not used: depth/$|black in"):
        assert ngp.estimate_poses(shoot, out, progress=False).n_placed == 6
        usable = ngp.load_dataset(out).train.load().usable.view(6, 192, 256)
    assert usable[..., 32:].all()
    assert usable[..., :32].flatten(1).float().mean(1).tolist() == [0, 1, 1, 1, 0, 1]
    assert pose_estimation.is_posed_from(out, shoot / "right/2.jpg")
    assert not pose_estimation.is_posed_from(out, shoot / "depth/0.png")
    (shoot / "right/1_mask.png").unlink()
    with pytest.raises(ngp.InputError, match="with other masks"):
        ngp.estimate_poses(shoot, out)


@pytest.fixture
def photos(pictures, tmp_path):
    (tmp_path / "photos").mkdir()
    for i, picture in enumerate(pictures):
        Image.fromarray(picture.numpy()).save(tmp_path / f"photos/{i}.jpg")
    return tmp_path / "photos"


@pytest.fixture
def colmap_that(tmp_path, monkeypatch):
    """Puts a module of the given source in the place of pycolmap."""

    def install(source):
        (tmp_path / "pycolmap.py").write_text(f"import os, sys, time\n{source}")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_a_full_disk_is_named(photos, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(ngp.InputError, match="Cannot write .*out.*Make room"):
            ngp.estimate_poses(photos, tmp_path / "out", progress=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "out").exists()


def test_colmap_runs_without_torch_and_its_abort_is_an_error(photos, tmp_path, colmap_that):
    colmap_that("print({'torch', 'ngp'} & set(sys.modules) or 'alone', flush=True); os.abort()")
    with pytest.raises(ngp.NgpError, match="COLMAP failed: alone"):
        ngp.estimate_poses(photos, tmp_path / "out", progress=False)
    assert not (tmp_path / "out").exists()


def test_an_interrupt_ends_colmap(photos, tmp_path, colmap_that, monkeypatch):
    def interrupt(lines, *_):
        raise KeyboardInterrupt(int(next(lines)))

    colmap_that("print(os.getpid(), flush=True); time.sleep(600)")
    monkeypatch.setattr(structure_from_motion, "_follow", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        ngp.estimate_poses(photos, tmp_path / "out", progress=False)
    assert not psutil.pid_exists(caught.value.args[0])


def test_colmap_does_not_outlive_a_killed_parent(colmap_that):
    colmap_that("time.sleep(600)")
    command, environment = structure_from_motion._worker_command()
    done = subprocess.run(command, input=b"{}\n", env=environment, timeout=60, capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")


def test_one_command_takes_a_video_to_a_fly_through(pictures, tmp_path, capsys):
    with ngp.io.VideoWriter(tmp_path / "walk.mp4") as video:
        for picture in pictures:
            video.write(picture)
    line = f"train {tmp_path / 'walk.mp4'} --out {tmp_path / 'run'} --steps 5 --downscale 16"
    assert main(line.split()) == 0
    assert "Placed 6 of 6" in capsys.readouterr().err
    assert (tmp_path / "run" / "orbit.mp4").stat().st_size > 1000
    assert ngp.describe(tmp_path / "run")["n_train"] == 6

    (video := tmp_path / "run" / "orbit.mp4").unlink()
    video.hardlink_to(tmp_path / "walk.mp4")
    assert main([*line.split(), "--overwrite"]) == 0 and video.samefile(tmp_path / "walk.mp4")

    scene = ngp.load(tmp_path / "run")
    for footage in (tmp_path / "walk.mp4", tmp_path / "renamed.mp4"):
        (tmp_path / "walk.mp4").rename(footage)
        with pytest.raises(ngp.InputError, match="an input"):
            ngp.write_frames(scene, scene.cameras[0], footage)


def test_failures_say_why_and_leave_nothing(tmp_path, monkeypatch):
    for i in range(3):
        with pytest.raises(ngp.InputError, match="neither" if i == 0 else "poses need 3"):
            ngp.estimate_poses(tmp_path, tmp_path / "out", progress=False)
        Image.new("RGB", (64, 48)).save(tmp_path / f"{i}.png")
    with pytest.raises(ngp.InputError, match="only 0 of 3 .* too little texture"):
        ngp.estimate_poses(tmp_path, tmp_path / "out", progress=False)
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    with pytest.raises(ngp.InputError, match=r"pip install .*\[poses\]"):
        ngp.train(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (tmp_path / "out" / "images").mkdir(parents=True)
    with pytest.raises(ngp.InputError, match="already holds images"):
        ngp.estimate_poses(tmp_path, tmp_path / "out", overwrite=True)
