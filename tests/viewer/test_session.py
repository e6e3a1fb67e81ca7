"""The page as a visitor uses it, through a tab that speaks viser's protocol."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import ngp
from ngp.cli import main
from ngp.io import write_mesh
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


def upper_half(viewer, center=0.0):
    return [viewer.on_stage([center] * 3)[2].item(), 1.5]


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

    tab.set("Height", upper_half(viewer))
    upper = covered(after(tab, tab.set, "Crop"))
    assert upper[:22].any() and not upper[30:].any()
    assert not covered(after(tab, tab.set, "Height", [1.5, 1.7])).any()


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
    tab.set("Height", upper_half(viewer, offset))
    upper = covered(after(tab, tab.set, "Crop"))
    assert upper[14:22, 26:38].all() and not upper[27:].any()


def test_the_crop_box_turns_and_leaves_the_scene_whole(viewer):
    tab, grid = viewer.tab(), viewer.scene.field.occupancy
    occupied, whole = grid.occupied, face_sphere(viewer, tab, FRONT)
    tab.set("Width", [viewer.on_stage([0, 0, 0])[0].item(), 1.0])
    right = covered(after(tab, tab.set, "Crop"))
    assert right[:, 35:].any() and not right[:, :29].any()

    face_sphere(viewer, tab, ABOVE)
    turned = covered(after(tab, tab.set, "Turn", 45.0))
    assert turned[16, 40] and not turned[32, 24] and not turned[36, 34]

    face_sphere(viewer, tab, FRONT)
    assert np.array_equal(after(tab, tab.set, "Crop", False), whole)
    assert viewer.scene.field.occupancy is grid and torch.equal(grid.occupied, occupied)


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
        (9, lambda: tab.set("Go to photo", 9)),
    ]:
        shown = after(tab, go)
        photo = viewer.scene.render(cameras[index].resized(60, 48))[0].numpy()
        assert np.abs(shown[:, 2:62] - photo).mean() < 0.02  # JPEG, and a slightly level horizon
    other.listen(0.05)
    assert other.camera == first != tab.camera and len(other.pictures) == 2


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


def test_an_export_is_cropped_and_shown_and_the_view_moves_meanwhile(viewer):
    tab = viewer.tab()
    face_sphere(viewer, tab, ABOVE)
    for label, value in {"Height": upper_half(viewer), "Format": ".ply", "Faces": 500}.items():
        tab.set(label, value)
    after(tab, tab.set, "Crop")
    tab.set("Export mesh")
    tab.wait(lambda: "Exporting mesh.ply" in tab.text)
    face_sphere(viewer, tab, FRONT)
    assert "Exporting mesh.ply" in tab.text and tab.control("Export mesh")["props"]["disabled"]

    tab.wait(lambda: not tab.control("Export mesh")["props"]["disabled"], timeout=300)
    tab.wait(lambda: tab.control("Show")["props"].get("value") == "Mesh", timeout=10)
    heights = ngp.io.read_mesh(viewer.folder / "mesh.ply").vertices[:, 2]
    assert heights.min() > -0.2 and heights.max() > 0.8


def test_an_export_that_fails_says_why_in_the_page(viewer, monkeypatch):
    tab = viewer.tab()
    face_sphere(viewer, tab, FRONT)
    python = viewer.folder / "python"
    monkeypatch.setattr("sys.executable", str(python))
    tab.set("Export mesh")
    tab.wait(lambda: 'role="alert"' in tab.text and str(python) in tab.text)

    # A stand-in spares the seconds of importing torch. test_export_job has the real errors.
    for script, message in [
        ("echo 'The <box> is empty.'; exit 2", ">The &lt;box&gt; is empty.<"),
        ("echo MemoryError >&2; exit 1", "ended with code 1. MemoryError"),
    ]:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
        tab.set("Export mesh")
        tab.wait(lambda message=message: message in tab.text)
        assert not tab.control("Export mesh")["props"]["disabled"]
