import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from ngp.cli import commands, main
from ngp.errors import TrainingError
from ngp.io import write_splats
from ngp.pipeline.evaluation.scoring import Scores
from ngp.pipeline.interrupts import Terminated
from ngp.splats import Splats


@pytest.fixture
def ngp(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, from the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            code = main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run


@pytest.fixture
def run(sphere_run, tmp_path):
    (tmp_path / "run").symlink_to(sphere_run)


def edit_frames(dataset, edit):
    file = dataset / "transforms_train.json"
    transforms = json.loads(file.read_text())
    transforms["frames"] = edit(transforms["frames"])
    file.write_text(json.dumps(transforms))


def test_train_then_info_and_eval(ngp, sphere_copy, monkeypatch):
    trained = ngp("train sphere --out a/run --steps 5 --downscale 2 --holdout 4 --seed 7")
    assert trained.code == 0 and "PSNR" in trained.err
    monkeypatch.chdir("a")

    info = json.loads(ngp("info run --json").out)
    assert (info["step"], info["format_version"], info["seed"]) == (5, 3, 7)
    assert info["seconds"] > 0
    assert "12 training, 4 held out" in ngp("info run/checkpoint.safetensors").out

    scores = json.loads(ngp("eval run --json").out)
    assert scores.keys() == {
        "covered",
        "psnr",
        "ssim",
        "views",
        "frame_s",
        "aligned",
        "psnr_matched",
    }
    assert scores["views"] == 4 and not scores["aligned"]
    assert f"PSNR {scores['psnr']:.2f} dB" in ngp("eval run").out
    on_black = json.loads(ngp("eval run --json --preview --background black").out)
    assert on_black["psnr"] != scores["psnr"]


def test_a_run_renders_after_its_dataset_is_deleted(ngp, sphere_copy, sphere_dataset, tmp_path):
    ngp("train sphere --out run --seconds 0.05 --device cpu")
    shutil.rmtree(sphere_copy)
    for flags, n_frames in [
        ("--frames 2", 2),
        ("--path interpolate --frames 4 --output depth --preview", 4),
        ("--path test --output normal --background transparent", 3),
    ]:
        assert ngp(f"render run --out frames {flags}").code == 0
        assert len(list((tmp_path / "frames").iterdir())) == n_frames
    assert ngp("render run --out orbit.mp4 --frames 2").code == 0
    assert (tmp_path / "orbit.mp4").is_file()

    lost = ngp("eval run")
    assert lost.code == 2 and "--scene" in lost.err
    assert ngp(f"eval run --scene '{sphere_dataset}'").code == 0


def test_one_cropped_picture_of_any_size(ngp, run, sphere_copy, tmp_path):
    line = "render run --out a.png --size 60 40 --orbit-height 0 --background transparent"
    for box in ("--crop -2 -2 0 2 2 2", "--upright-crop -2 -2 0 2 2 2 --turn -30"):
        assert ngp(f"{line} {box}").out == "Wrote a.png\n"
        alpha = np.asarray(Image.open(tmp_path / "a.png"))[..., 3]
        assert alpha.shape == (40, 60) and alpha[14, 30] > 250 and not alpha[26:].any()
    write_splats("red.spz", Splats.from_points(torch.zeros(1, 3), torch.eye(3)[:1], 0.3))
    for flag in ("", "--subject"):  # A cut-out object is its own subject.
        assert ngp(f"{line} --splats red.spz {flag}").code == 0
        middle = Image.open(tmp_path / "a.png").getpixel((30, 20))
        assert middle[:3] == pytest.approx((255, 0, 0), abs=3)
    assert "2 frames to a.png" in ngp(f"{line} --frames 2").err

    ngp("train sphere --out own --steps 1")
    assert "an input" in ngp("render own --out sphere/train/r_00.png").err


def test_a_path_file_needs_no_images(ngp, run, sphere_dataset, tmp_path):
    transforms = json.loads((sphere_dataset / "transforms_test.json").read_text())
    transforms |= {"w": 40, "h": 32, "frames": transforms["frames"][::-1]}
    (tmp_path / "path.json").write_text(json.dumps(transforms))
    ngp("render run --out file --path path.json")
    ngp("render run --out test --path test")
    first, last = tmp_path / "file/00000.png", tmp_path / "test/00002.png"
    assert first.read_bytes() == last.read_bytes()


def test_info_lists_the_cameras_of_all_splits(ngp, sphere_copy):
    cameras = json.loads(ngp("info sphere --json").out)["cameras"]
    names = [camera["name"] for camera in cameras]
    assert len(names) == 19 and names == sorted(names)

    camera = cameras[0]
    frame = json.loads((sphere_copy / "transforms_test.json").read_text())["frames"][0]
    photo = np.asarray(Image.open(sphere_copy / "test/r_00.png")).reshape(-1, 4) / 255
    focal = 20 / np.tan(np.radians(22.5))
    keys = "width", "height", "fx", "fy", "cx", "cy"
    assert [camera[key] for key in keys] == pytest.approx([40, 32, focal, focal, 20, 16])
    assert np.allclose(camera["world_from_camera"], frame["transform_matrix"] * np.r_[1, -1, -1, 1])
    assert np.allclose(camera["mean_rgb"], (1 + (photo[:, :3] - 1) * photo[:, 3:]).mean(0))
    assert "19 of 40x32" in ngp("info sphere").out


def test_missing_images_give_one_line_of_warning(ngp, sphere_copy):
    for name in ("r_03.png", "r_04.png"):
        (sphere_copy / "train" / name).unlink()
    result = ngp("train sphere --out run --steps 1")
    warning, *others = result.err.splitlines()
    assert result.code == 0
    assert warning.startswith("warning: ") and "r_03" in warning and "r_04" in warning
    assert all(line.startswith("Training") for line in others)


def test_overwrite_replaces_a_run(ngp, sphere_copy):
    ngp("train sphere --out run --steps 1")
    assert ngp("train sphere --out run --steps 2 --overwrite").code == 0
    assert json.loads(ngp("info run --json").out)["step"] == 2


def test_demo_prints_the_video_and_the_score(ngp, monkeypatch):
    monkeypatch.setattr(
        commands, "run_demo", lambda out, seconds, device: Scores(seconds, 0.9, 4, 0.1)
    )
    out = ngp("demo --out here --seconds 31.5").out
    assert f"{Path('here/orbit.mp4')} and {Path('here/mesh.glb')}" in out and "PSNR 31.50 dB" in out


def assert_refused(result, *causes):
    assert (result.code, result.out) == (2, "")
    assert "Traceback" not in result.err and "Training" not in result.err
    for cause in causes:
        assert cause in result.err


DAMAGE = {
    "does not exist": shutil.rmtree,
    "line 1": lambda dataset: (dataset / "transforms_train.json").write_text('{"frames": ['),
    "frames": lambda dataset: edit_frames(dataset, lambda _: []),
    "image": lambda dataset: shutil.rmtree(dataset / "train"),
    "pose": lambda dataset: edit_frames(
        dataset, lambda frames: [f | {"transform_matrix": [[np.nan] * 4] * 4} for f in frames]
    ),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("line", ["train sphere --out run", "info sphere --json"])
def test_a_bad_dataset_exits_2_with_its_cause(ngp, sphere_copy, tmp_path, line, cause):
    DAMAGE[cause](sphere_copy)
    assert_refused(ngp(line), str(sphere_copy), cause)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train sphere --out file", "is a file"),
        ("train sphere --out file/run", "is a file"),
        ("train sphere --out " + "x" * 300, "too long"),
        ("train sphere --out run", "--overwrite"),
        ("train sphere", "--out"),
        ("train sphere --out new --seconds 0", "seconds must be positive"),
        ("train sphere --out new --seconds nan", "seconds must be positive"),
        ("train sphere --out new --seconds soon", "soon"),
        ("train sphere --out new --steps 0", "steps must be"),
        ("train sphere --out new --seed -1", "seed must be"),
        ("train sphere --out new --downscale 0", "downscale must be"),
        ("train sphere --out new --holdout 1", "holdout must be"),
        ("train sphere --out new --device cuda:99", "Cannot use 'cuda:99'"),
        ("train sphere --out new --config nowhere", "no such config file or preset"),
        ("train sphere --out new --config file", "unknown key 'misspelt'"),
        ("train sphere --out new --resume --overwrite", "do not ask to overwrite"),
        ("poses nowhere --out new", "does not exist"),
        ("poses file --out new", "neither a folder of photos nor a video"),
        ("eval nowhere", "is not a run"),
        ("eval sphere", "is not a run"),
        ("eval file --json", "not a checkpoint"),
        ("render run --out file", "is a file"),
        ("render run --out file/a.mp4", "is a file"),
        ("render run --out a.gif", "an .mp4 file"),
        ("render run --out a.mp4 --background transparent", "no transparency"),
        ("render run --out new --frames 0", "number of frames"),
        ("render run --out new --path orbitt", "orbit, interpolate, test"),
        ("render run --out new --path file", "line 1"),
        ("render run --out new --output albedo", "albedo"),
        ("demo --out file", "is a file"),
        ("fly", "fly"),
    ],
)
def test_a_bad_argument_exits_2_with_its_cause(ngp, sphere_copy, run, tmp_path, line, cause):
    (tmp_path / "file").write_text("misspelt = 1")
    assert_refused(ngp(line), cause)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("error", "code"),
    [(TrainingError, 1), (MemoryError, 1), (KeyboardInterrupt, 130), (Terminated, 143)],
)
def test_other_endings_have_their_own_exit_codes(ngp, sphere_copy, monkeypatch, error, code):
    def fail(*_, **__):
        raise error("the reason")

    monkeypatch.setattr(commands, "train", fail)
    result = ngp("train sphere --out run")
    assert result.code == code and "the reason" in result.err


@pytest.mark.parametrize("command", commands.COMMANDS)
def test_every_command_has_help(ngp, command):
    result = ngp(f"{command} --help")
    assert result.code == 0 and f"ngp {command}" in result.out


def test_a_fresh_process_renders_the_same_frames(ngp, run, tmp_path):
    ngp("render run --out here --path test")
    line = "-m ngp render run --out there --path test"
    subprocess.run([sys.executable, *line.split()], check=True, capture_output=True)
    for frame in (tmp_path / "here").iterdir():
        assert frame.read_bytes() == (tmp_path / "there" / frame.name).read_bytes()


def test_a_run_with_refined_poses_says_so_and_is_scored_from_aligned_cameras(ngp, sphere_copy):
    assert (
        ngp("train sphere --out run --steps 50 --downscale 2 --holdout 16 --refine-poses").code == 0
    )
    assert "refined in training" in ngp("info run").out
    scored = ngp("eval run")
    assert "cameras aligned to their photos" in scored.out and "warning" not in scored.err


TRIANGLE = "".join(f"EDGE_SE2 {i} {(i + 1) % 3} 1 0 2 1 0 0 1 0 1\n" for i in range(3))


def test_solve_writes_a_graph_that_is_already_solved_and_a_plot(ngp, tmp_path):
    (tmp_path / "in.g2o").write_text(TRIANGLE)
    first = json.loads(ngp("solve in.g2o --out new/out.g2o --plot plot.png --json").out)
    assert first["initial_cost"] > 2 * first["final_cost"] > 0
    assert first["iterations"] > 0 and first["seconds"] > 0
    assert (tmp_path / "new" / "out.g2o").read_text().count("VERTEX_SE2") == 3
    assert Image.open(tmp_path / "plot.png").convert("L").getextrema()[0] < 128
    second = json.loads(ngp("solve new/out.g2o --json").out)
    assert second["initial_cost"] == pytest.approx(first["final_cost"])
    assert "3 poses, cost" in ngp("solve in.g2o --cost chordal").out


@pytest.mark.parametrize(
    ("more", "flags", "message"),
    [
        ("VERTEX_SE2 9 0 0 0", "", "in.g2o: No edges lead from pose 0 to pose 9"),
        ("EDGE_SE2 0 1", "", "in.g2o, line 4"),
        ("", "--plot plot.txt", "plot.txt: its name must end in .png"),
    ],
)
def test_solve_refuses_bad_input_and_keeps_the_old_output(ngp, tmp_path, more, flags, message):
    (tmp_path / "in.g2o").write_text(TRIANGLE + more)
    result = ngp(f"solve in.g2o --out in.g2o {flags}")
    assert result.code == 2 and message in result.err and not result.out
    assert (tmp_path / "in.g2o").read_text() == TRIANGLE + more


def test_a_plot_never_replaces_a_graph(ngp, tmp_path):
    (tmp_path / "in.png").write_text(TRIANGLE)
    for flags in ("--plot in.png", "--out both.png --plot ./both.png"):
        result = ngp(f"solve in.png {flags}")
        assert result.code == 2 and "replace" in result.err and ".png" in result.err
    assert (tmp_path / "in.png").read_text() == TRIANGLE and not (tmp_path / "both.png").exists()


def test_info_skips_an_image_whose_damage_shows_only_in_decoding(ngp, sphere_copy):
    photo = sphere_copy / "train" / "r_03.png"
    photo.write_bytes(photo.read_bytes()[:60] + bytes(100) + photo.read_bytes()[160:])
    result = ngp("info sphere --json")
    assert len(json.loads(result.out)["cameras"]) == 18 and "r_03.png" in result.err
