"""The page as a visitor uses it, through a tab that speaks viser's protocol."""

import html
import json
import math
import os
import re
import shlex
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import ngp
from ngp.cli import main
from ngp.io import write_mesh
from ngp.io.camera_path import write_camera_path
from ngp.mesh import icosphere

FRONT, RIGHT, ABOVE = (0, -4, 0), (4, 0, 0), (0, -0.01, 4)


def after(tab, action, *arguments):
    """The sharp picture that follows an action. In a small tab it is the second one."""
    n_before = len(tab.pictures)
    action(*arguments)
    tab.wait(lambda: len(tab.pictures) >= n_before + 2)
    return tab.picture


def face_sphere(viewer, tab, eye, center=0.0, radius=1.0):
    """The picture from `eye`, which is in radii from the sphere and along the stage's axes."""
    target = viewer.on_stage([center] * 3)
    position = target + np.multiply(eye, radius / viewer.scene.bounds.radius)
    return after(tab, tab.look, np.float32(position), np.float32(target))


def crop(tab, center, size=(3, 3, 3)):
    """The picture with this crop box."""
    after(tab, tab.set, "Crop")
    after(tab, tab.set, "Crop size", [*map(float, size)])
    return after(tab, tab.set, "Crop centre", [*map(float, center)])


def upper_half(viewer, center=0.0):
    return viewer.on_stage([center] * 3) + np.array([0, 0, 1.5])


def shown_command(tab):
    found = re.search("<code.*?>(ngp .*)</code>", tab.text)
    line = html.unescape(found[1]) if found else ""
    return shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)[1:]


def middle(picture):
    return picture[len(picture) // 2, picture.shape[1] // 2]


def covered(picture):
    return picture.min(axis=-1) < 0.8


def color_facing(direction):
    return pytest.approx((np.asarray(direction) + 1) / 2, abs=0.15)  # The sphere trains briefly.


def test_each_output_shows_the_sphere(viewer):
    tab = viewer.tab()
    assert middle(face_sphere(viewer, tab, FRONT)) == color_facing([0, -1, 0])
    depth = after(tab, tab.set, "Show", "Depth")
    assert middle(depth).sum() > depth[24, 44].sum() + 0.1  # Nearer is brighter.
    normals = after(tab, tab.set, "Show", "Normals")
    assert normals[20:28, 28:36].mean(axis=(0, 1)) == color_facing([0, -1, 0])
    assert normals[0, 0].min() > 0.95
    assert after(tab, tab.set, "Background", "Black")[0, 0].max() < 0.05


def test_the_mesh_in_the_folder_is_shown_and_a_missing_or_damaged_one_reported(viewer):
    tab = viewer.tab()
    sphere = face_sphere(viewer, tab, FRONT)
    tab.set("Show", "Mesh")
    tab.wait(lambda: "holds no mesh yet" in tab.text)
    tab.wait(lambda: tab.control("Show")["props"].get("value") == "Colour")

    (viewer.folder / "mesh.ply").write_text("not a mesh")
    tab.set("Show", "Mesh")
    tab.wait(lambda: "mesh.ply" in tab.text)
    tab.listen(0.05)

    ball = icosphere(3)
    write_mesh(viewer.folder / "mesh.ply", ball.replace(colors=0 * ball.vertices))
    mesh = after(tab, tab.set, "Show", "Mesh")
    assert middle(mesh).max() < 0.1 and (covered(mesh) == covered(sphere)).mean() > 0.9

    write_mesh(viewer.folder / "newer.obj", icosphere(2))
    os.utime(viewer.folder / "mesh.ply", (0, 0))
    tab.wait(lambda: "newer.obj has 320 faces.<" in tab.text)
    ngp.save(viewer.scene, viewer.folder)
    tab.set("File", "mesh.ply")
    tab.wait(lambda: "mesh.ply has 1,280 faces. It is older than the run" in tab.text)

    upper = covered(crop(tab, upper_half(viewer)))
    assert upper[:22].any() and not upper[30:].any()
    assert not covered(after(tab, tab.set, "Crop centre", [0.0, 0.0, 9.0])).any()


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e7, 0), (1, 5e6)])
def test_a_tilted_scene_orbits_upright_in_any_units(start_viewer, sphere_run, scale, offset):
    scene = ngp.load(sphere_run)
    tilt = torch.tensor([[0, 0.6, 0.8], [0, -0.8, 0.6], [1, 0, 0]], dtype=torch.float64)
    poses = scene.cameras.world_from_camera.clone()
    poses[:, :3] = tilt @ poses[:, :3]
    poses[:, :3, 3] = poses[:, :3, 3] * scale + offset
    scene.cameras = replace(scene.cameras, world_from_camera=poses)
    scene.bounds = ngp.Bounds(scene.bounds.center * scale + offset, scene.bounds.radius * scale)

    viewer = start_viewer(scene)
    tab = viewer.tab()
    assert 1 < math.hypot(*tab.camera["position"]) < 10 and math.hypot(*tab.camera["look_at"]) < 0.5
    assert middle(face_sphere(viewer, tab, ABOVE, offset, scale)) == color_facing(tilt[:, 2])

    face_sphere(viewer, tab, FRONT, offset, scale)
    upper = covered(crop(tab, upper_half(viewer, offset)))
    assert upper[14:22, 26:38].all() and not upper[27:].any()


def test_the_crop_box_turns_in_place_and_leaves_the_scene_whole(viewer):
    tab, grid = viewer.tab(), viewer.scene.field.occupancy
    occupied, whole = grid.occupied, face_sphere(viewer, tab, FRONT)
    face_sphere(viewer, tab, ABOVE)
    bar = covered(crop(tab, viewer.on_stage([0.5, 0, 0]), (0.2, 3, 3)))
    assert bar[[16, 24, 32], 42].all() and not bar[24, [32, 50]].any()
    turned = covered(after(tab, tab.set, "Crop turn", 90.0))
    assert turned[24, [22, 32, 42]].all() and not turned[[16, 32], 42].any()

    face_sphere(viewer, tab, FRONT)
    assert np.array_equal(after(tab, tab.set, "Crop", False), whole)
    assert viewer.scene.field.occupancy is grid and torch.equal(grid.occupied, occupied)


def test_an_erased_box_stays_out_of_the_run_until_it_is_undone(viewer):
    tab, run = viewer.tab(), ngp.save(viewer.scene, viewer.folder)
    whole = face_sphere(viewer, tab, FRONT)
    after(tab, tab.set, "Eraser")
    place = tab.control("Eraser centre")["props"]["value"]
    assert place == pytest.approx(viewer.on_stage([0, -1, 0]), abs=0.25)
    assert not covered(after(tab, tab.set, "Eraser size", [0.4, 9.0, 0.4]))[24, 32]

    tab.set("Erase")
    tab.wait(lambda: "Erased boxes: 1" in tab.text and run.with_suffix(".erased.json").exists())
    points = torch.tensor([[0, -0.9, 0], [0.9, 0, 0]])
    assert ngp.load(run).occupies(points).tolist() == [False, True]
    assert np.array_equal(after(tab, tab.set, "Undo erase"), whole)
    assert ngp.load(run).occupies(points).all()


def test_a_click_on_a_camera_goes_there_in_that_tab_alone(viewer):
    tab, other, cameras = viewer.tab(), viewer.tab(), viewer.scene.cameras
    face_sphere(viewer, tab, FRONT)
    after(other, other.look, FRONT)
    tab.set("Show cameras")
    tab.wait(lambda: all(f"/photos/{i}" in tab.nodes for i in range(len(cameras))))
    first, ray = dict(other.camera), {"ray_origin": FRONT, "ray_direction": (0, 1, 0)}
    click = {"instance_index": None, "screen_pos": (0.5, 0.5), "modifier": None, **ray}
    for index, go in [
        (5, lambda: tab.send("SceneNodeClickMessage", name="/photos/5", **click)),
        (9, lambda: tab.set("Go to photo", "train/r_09.png")),
    ]:
        shown = after(tab, go)
        photo = viewer.scene.render(cameras[index].resized(60, 48))[0].numpy()
        assert np.abs(shown[:, 2:62] - photo).mean() < 0.02  # JPEG, and a slightly level horizon
        assert index == 9 or tab.control("Go to photo")["props"]["value"] == "train/r_05.png"
    other.listen(0.05)
    assert other.camera == first != tab.camera and len(other.pictures) == 2

    tab.set("Whole scene")
    tab.wait(lambda: tab.control("Go to photo")["props"]["value"] == "Choose")
    tab.wait(lambda: tab.camera["position"] == pytest.approx(first["position"]))


def test_tabs_have_their_own_views_and_one_may_close_or_talk_nonsense(viewer):
    closed, broken, tab = viewer.tab((2000, 1500)), viewer.tab((0, 0)), viewer.tab()
    closed.look(ABOVE)
    broken.look(FRONT)
    closed.wait(lambda: closed.pictures)
    assert closed.picture.shape[1] < 2000 and covered(closed.picture).any()
    closed.close()
    broken.size = 64, 48
    broken.look(FRONT, fov=math.nan)
    assert middle(face_sphere(viewer, tab, RIGHT)) == color_facing([1, 0, 0])


def test_ngp_render_reproduces_a_saved_path_pixel_for_pixel(start_viewer, sphere_run, monkeypatch):
    scene = ngp.load(sphere_run)
    poses = scene.cameras.world_from_camera.clone()
    poses[:, :3, 3] += 5e6
    scene.cameras = replace(scene.cameras, world_from_camera=poses)
    scene.bounds = ngp.Bounds(scene.bounds.center + 5e6, scene.bounds.radius)
    sent = []  # The pictures before they become JPEG files.
    monkeypatch.setattr("ngp.viewer.session._send", lambda _, picture, __: sent.append(picture))
    monkeypatch.setattr("ngp.viewer.stream._REST_SECONDS", 0)
    viewer = start_viewer(scene)
    tab, folder = viewer.tab(), viewer.folder

    def shown_after(action, *arguments):
        sent.clear()
        action(*arguments)
        tab.wait(lambda: len(sent) >= 2 and sent[-1].shape == (48, 64, 3))
        return sent[-1]

    tab.look(ABOVE)
    tab.wait(lambda: len(sent) >= 2)
    tab.set("Save path")
    tab.wait(lambda: "Add a keyframe first" in tab.text)
    tab.set("Seconds apart", 0.1)
    tab.set("Frame size", [64, 48])
    expected = {}
    for i, view in enumerate([(FRONT, (0.2, 0, 0), 0.7), ((2, 1, 1), (0, 0, 0.1), 1), (ABOVE,)]):
        expected[3 * i] = shown_after(tab.look, *view)
        tab.set("Add keyframe")
        tab.wait(lambda n=i + 1: f"Keyframes: {n}" in tab.text)
    expected[4] = shown_after(tab.set, "Travel", 4 / 6)

    (folder / "path.json").write_text("the user's own")
    tab.set("Save path")
    tab.wait(lambda: "Saved path-2.json" in tab.text)
    assert (folder / "path.json").read_text() == "the user's own"

    flags = ["--path", str(folder / "path-2.json"), "--out", str(folder / "frames")]
    assert main(["render", str(ngp.save(scene, folder)), *flags]) == 0
    assert len(list((folder / "frames").iterdir())) == 7
    for index, picture in expected.items():
        assert np.array_equal(Image.open(folder / "frames" / f"{index:05}.png"), picture), index

    shown_after(tab.set, "Crop")
    tab.set("Crop centre", [-0.9, 0.2, 0.0])
    tab.set("Crop turn", -30.0)
    tab.set("Travel", 0.0)
    tab.wait(lambda: shown_command(tab)[-2:] == ["--turn", "-30"])
    command = shown_command(tab)
    assert main(command) == 0 and (folder / "video.mp4").exists()
    assert main([*command, "--out", str(folder / "first.png")]) == 0
    cropped = np.asarray(Image.open(folder / "first.png"), int)
    assert np.abs(expected[0] - cropped).mean() > 2
    # The command draws its grid in to what is left, so its rays may take their steps elsewhere.
    tab.wait(lambda: np.abs(sent[-1] - cropped).mean() < 0.5)


def test_a_path_of_another_program_opens_with_a_keyframe_each_second(viewer):
    write_camera_path(viewer.folder / "theirs.json", viewer.scene.cameras[:13], fps=4)
    tab = viewer.tab()
    face_sphere(viewer, tab, FRONT)
    tab.wait(lambda: tab.control("Open path")["props"]["visible"])
    tab.set("Open path")
    tab.wait(lambda: "Keyframes: 4. Frames: 91." in tab.text)


def test_version_1_of_the_viewers_file_opens_and_any_other_stays(start_viewer, sphere_run):
    viewer, mean_camera = start_viewer(), ngp.load(sphere_run).cameras.centers.mean(dim=0).tolist()
    keyframe = {"wxyz": [1, 0, 0, 0], "position": [0, 0, -3], "fov": 0.7, "distance": 3}
    version_1 = {
        "format": "fused-ngp-viewer",
        "format_version": 1,
        "mean_camera": mean_camera,
        "crop": {"center": [0, 0, 1], "size": [1, 2, 3], "turn": 0, "on": True},
        "path": {"keyframes": [keyframe] * 2, "seconds": 1, "size": [64, 48]},
    }
    (file := viewer.folder / "viewer.json").write_text(json.dumps(version_1))
    tab = start_viewer().tab()
    tab.wait(lambda: "Frames: 31." in tab.text and "-crop -0.5 -1 -0.5 0.5 1 2.5<" in tab.text)

    file.write_text(other := json.dumps(version_1 | {"mean_camera": [9, 9, 9]}))
    tab = (viewer := start_viewer()).tab()
    face_sphere(viewer, tab, FRONT)
    after(tab, tab.set, "Crop")
    viewer.close()
    assert file.read_text() == other and file.with_name("viewer-2.json").exists()

    file.write_text("{}")
    tab = (viewer := start_viewer()).tab()
    face_sphere(viewer, tab, FRONT)
    after(tab, tab.set, "Crop")
    viewer.close()
    assert "viewer.json is another program" in tab.text and file.read_text() == "{}"


def test_an_export_is_cropped_and_shown_and_the_view_moves_meanwhile(viewer):
    tab = viewer.tab()
    face_sphere(viewer, tab, ABOVE)
    tab.set("Format", ".ply")
    tab.set("Faces", 500)
    crop(tab, upper_half(viewer))
    tab.set("Export mesh")
    tab.wait(lambda: "Making mesh.ply" in tab.text)
    face_sphere(viewer, tab, FRONT)
    assert "Making mesh.ply" in tab.text and tab.control("Export mesh")["props"]["disabled"]

    tab.wait(lambda: not tab.control("Export mesh")["props"]["disabled"], timeout=300)
    tab.wait(lambda: tab.control("Show")["props"].get("value") == "Mesh", timeout=10)
    heights = ngp.io.read_mesh(viewer.folder / "mesh.ply").vertices[:, 2]
    assert heights.min() > -0.2 and heights.max() > 0.8


def test_an_export_that_fails_says_why_in_the_page(viewer, monkeypatch, stand_in):
    tab = viewer.tab()
    face_sphere(viewer, tab, FRONT)
    real, python = sys.executable, viewer.folder / "python"
    monkeypatch.setattr("sys.executable", str(python))
    tab.set("Export mesh")
    cause = (
        "The system reports" if os.name == "nt" else str(python)
    )  # Windows' error names no file.
    tab.wait(lambda: 'role="alert"' in tab.text and cause in tab.text)
    monkeypatch.setattr("sys.executable", real)

    # test_export_job has the real errors.
    for script, message in [
        ("print('The <box> is empty.'); raise SystemExit(2)", ">The &lt;box&gt; is empty.<"),
        ("raise MemoryError", "mesh.glb stopped unexpectedly"),
    ]:
        stand_in(script)
        tab.set("Export mesh")
        tab.wait(lambda message=message: message in tab.text)
        assert not tab.control("Export mesh")["props"]["disabled"]
