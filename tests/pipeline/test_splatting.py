import json
import shutil
import signal
from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import ngp
from ngp.cli import main
from ngp.io import Photos
from ngp.pipeline.evaluation.metrics import psnr
from ngp.pipeline.splatting.optimizer import SplatOptimizer
from ngp.pipeline.splatting.seeding import SKY_RADIUS, shell
from ngp.pipeline.splatting.targets import make_target
from ngp.splats import Splats, render
from ngp.splats.splats import tensors_of


def splat(scene, out, steps=150, **options):
    return ngp.splat(scene, out, steps=steps, progress=False, **options).splats


def score(scene, splats=None):
    return ngp.evaluate(scene, splats=splats, progress=False).psnr


def test_the_command_writes_splats_that_eval_scores(sphere_run, tmp_path, capsys):
    run, out = shutil.copytree(sphere_run, tmp_path / "run"), tmp_path / "ball.spz"
    assert main(["splat", str(run), "--out", str(out), "--steps", "800", "--count", "900"]) == 0
    assert 300 < len(ngp.io.read_splats(out)) <= 900
    capsys.readouterr()
    assert main(["eval", str(run), "--splats", str(out), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["psnr"] > 29  # It measures 30.4.

    def kept():
        return json.loads((run / "results.json").read_text())["scores"]

    assert [entry["conditions"]["splats"] for entry in kept()] == [str(out)]
    assert main(["splat", str(run), "--out", str(out), "--steps", "1"]) == 0
    assert not kept()


def test_steps_give_the_same_splats_on_any_number_of_threads(scene, tmp_path, threads):
    results = []
    for n in (1, 3):
        threads(n)
        results.append(tensors_of(splat(scene, tmp_path / "a.ply", steps=40)))
    assert all(map(torch.equal, *results))


def test_masked_pixels_have_no_effect(scene, sphere_copy, tmp_path):
    mask, results = Image.new("L", (40, 32), 255), []
    mask.paste(0, (10, 8, 22, 20))
    Image.eval(mask, lambda x: 255 - x).save(sphere_copy / "train/dynamic_mask_r_00.png")
    for color in ("red", "blue"):
        photo = Image.open(sphere_copy / "train/r_00.png").copy()
        photo.paste(color, (10, 8, 22, 20))
        photo.save(sphere_copy / "train/r_00.png")
        with pytest.warns(ngp.NgpWarning, match="changed since training"):
            results.append(tensors_of(splat(scene, tmp_path / "a.ply", 40, dataset=sphere_copy)))
    assert all(map(torch.equal, *results))


def test_a_target_has_the_scenes_pose_and_the_photos_own_exposure(scene, tiny_photos):
    gains = torch.tensor([0.8, 1.25] * 8)[:, None].expand(-1, 3)
    photo = Photos.from_images(tiny_photos.cameras[5], [tiny_photos.image(5)])
    target = make_target(replace(scene, gains=gains), 1, photo, 1e6)
    assert_close(target.gains, gains[1], atol=0.05, rtol=0)
    eye = scene.bounds.denormalize(target.camera.centers)
    assert_close(eye, scene.cameras[1].centers, atol=1e-4, rtol=0)


def test_a_box_keeps_only_what_is_in_it(scene, tmp_path):
    box = ngp.Box.between([-2, -2, 0.2], [2, 2, 2])
    cropped, camera = scene.cropped(box), scene.cameras[3]
    splats = splat(cropped, tmp_path / "cap.ply", steps=300)
    assert box.contains(splats.positions).all()
    assert psnr(render(splats, camera)[0, ..., :3], cropped.render(camera)[0]) > 23


def test_without_photos_the_fields_renders_serve(scene, tmp_path):
    moved = replace(scene, provenance=scene.provenance | {"dataset": str(tmp_path / "gone")})
    with pytest.warns(ngp.NgpWarning, match="renders stand in"):
        splats = splat(moved, tmp_path / "a.ply", steps=300)
    assert score(scene, splats) > 20


def test_the_shell_leaves_no_gap_in_the_sky_and_has_the_pictures_colour(scene):
    target = make_target(scene, 0, None, 1000)
    target.pixels[:] = torch.tensor([51, 102, 153, 255])
    sky = shell(scene, [target], 3000)
    assert_close(sky.positions.norm(dim=1), torch.full((3000,), SKY_RADIUS))
    eyes, size = [[2, 0, 0], [0, -2, 1], [0.1, 0, -2]], {"width": 40, "height": 32}
    cameras = ngp.Cameras.look_at(eyes, [0, 0, 0], [0, 0, 1], **size, fov_y_degrees=70)
    pictures = render(sky, cameras, background="transparent")
    assert (pictures - torch.tensor([0.2, 0.4, 0.6, 1])).abs().max() < 0.02


def test_ctrl_c_writes_what_there_is(scene, tmp_path, monkeypatch):
    real = SplatOptimizer.step

    def step(*arguments):
        monkeypatch.setattr(SplatOptimizer, "step", real)
        signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    monkeypatch.setattr(SplatOptimizer, "step", step)
    with pytest.raises(KeyboardInterrupt, match="fitted by 1 steps"):
        splat(scene, tmp_path / "a.ply")
    assert len(ngp.io.read_splats(tmp_path / "a.ply")) > 100


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.glb", {}, "not the name of a splat file"),
        ("a.ply", {"seconds": float("nan")}, "seconds must be"),
        ("a.ply", {"count": 0}, "count"),
        ("a.ply", {"count": 10**9}, "count"),
    ],
)
def test_bad_arguments_are_refused_before_the_work(scene, tmp_path, name, options, message):
    with pytest.raises(ngp.InputError, match=message):
        splat(scene, tmp_path / name, steps=10**6, **options)
    assert not list(tmp_path.iterdir())


def test_a_scene_that_spz_cannot_hold_is_refused_before_the_work(scene, tmp_path):
    pose = scene.cameras.world_from_camera.clone()
    pose[:, 0, 3] += 5e7
    bounds = ngp.Bounds(scene.bounds.center + torch.tensor([5e7, 0, 0]), scene.bounds.radius)
    cameras = replace(scene.cameras, world_from_camera=pose)
    far = replace(scene, cameras=cameras, bounds=bounds, provenance={})
    with pytest.raises(ngp.InputError, match="PLY and HTML hold any"):
        splat(far, tmp_path / "a.spz", steps=10**6)
    splats = splat(far, tmp_path / "a.ply", steps=20)
    assert splats.positions.dtype == torch.float64
    assert (splats.positions - bounds.center).norm(dim=1).median() < 1.2


def test_a_sky_that_spz_cannot_hold_is_refused_before_the_work(scene, tmp_path):
    in_millimetres = replace(scene, bounds=ngp.Bounds([0.0] * 3, 200.0, contracted=True))
    with pytest.raises(ngp.InputError, match="the sky needs splats of size 828, and SPZ holds"):
        splat(in_millimetres, tmp_path / "a.spz", steps=10**6)


def test_the_cameras_way_is_cleared_of_strays_and_of_splats_that_reach_it():
    positions = torch.tensor([[0.1, 0, 0], [0, 0.08, 0], [0, 0, 1.0]])
    splats = Splats.from_points(positions, torch.ones(3, 3), 0.05, opacity=0.5)
    optimizer = SplatOptimizer(splats, torch.Generator())
    optimizer.clear(torch.zeros(1, 3), is_stray=torch.tensor([True, False, True]))
    optimizer.resample(0, 0)
    assert torch.equal(optimizer.splats.positions, positions[1:])
    assert optimizer.splats.log_scales.exp()[:, 0].tolist() == pytest.approx([0.01, 0.05])
