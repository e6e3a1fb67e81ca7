import json
import math
import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import ngp
from ngp import Box, InputError, NgpWarning
from ngp.cli import main
from ngp.io import read_mesh, write_mesh
from ngp.pipeline.scene.meshing import extraction
from ngp.pipeline.scene.meshing.surface import FieldProbe
from ngp.pipeline.scene.meshing.training_photos import TrainingPhotos
from ngp.pipeline.scene.meshing.views import BoxViews, within_grid

QUICK = {"resolution": 24, "refine_steps": 8, "progress": False}
SMALL_BATCHES = ngp.TrainConfig(batch_size=6000)
PIXEL = 4 / 48  # at the sphere, whose radius is 1


@pytest.fixture(scope="module")
def exported(sphere_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "ball.glb"
    return ngp.export(
        ngp.load(sphere_run), out, 800, resolution=32, refine_steps=32, progress=False
    )


@pytest.fixture
def scene(sphere_run):
    return ngp.load(sphere_run)


def tree_of(path):
    data = path.read_bytes()
    return json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])


def test_the_mesh_is_the_sphere_with_its_colours_and_faces_outwards(exported):
    mesh = exported.mesh
    assert 400 < len(mesh.faces) <= 800 and mesh.vertices.dtype == torch.float32
    assert (mesh.vertices.norm(dim=1) - 1).abs().mean() < PIXEL
    assert (mesh.vertices[mesh.faces].det() > 0).float().mean() > 0.97
    assert not (mesh.vertices.requires_grad or mesh.materials[0].texture.image.requires_grad)


def test_it_lands_on_the_fields_pixels_and_its_file_scores_as_it_does(exported, scene):
    drawn = ngp.mesh.render(exported.mesh, scene.cameras, background="transparent")
    traced = scene.render(scene.cameras, background="transparent")
    assert ((drawn[..., 3] > 0.5) != (traced[..., 3] > 0.5)).float().mean() < 0.015
    scores = ngp.evaluate(scene, mesh=exported.mesh, progress=False)
    assert scores.psnr > 24 and scores.covered == 1
    assert ngp.evaluate(scene, mesh=exported.path, progress=False).psnr == pytest.approx(
        scores.psnr, abs=0.05
    )
    assert Image.open(exported.picture_path).size == (4 * 40, 32)
    assert f"{exported.n_unseen_texels:,} texels" in str(exported)


def test_the_pictures_last_panel_is_grey_and_lit_from_the_upper_left(exported):
    panel = ngp.io.read_image(exported.picture_path)[:, -40:, :3].float()
    assert panel.std(dim=2).max() == 0 and panel[12, 16, 0] > panel[20, 24, 0] + 30


def test_the_glb_is_unlit_upright_and_has_the_cameras(exported, scene):
    tree, stored = tree_of(exported.path), trimesh.load_scene(exported.path)
    assert (
        "KHR_materials_unlit" in tree["materials"][0]["extensions"]
        and "bufferView" in tree["images"][0]
    )
    assert "NORMAL" in tree["meshes"][0]["primitives"][0]["attributes"]
    (part,) = stored.geometry.values()
    assert np.allclose(part.bounds[1], exported.mesh.vertices.amax(0))  # in the dataset's frame
    assert np.allclose(stored.graph["part_0"][0][:3, :3] @ [0, 0, 1], [0, 1, 0], atol=0.01)

    nodes = [node for node in tree["nodes"] if "camera" in node]
    assert len(nodes) == len(scene.cameras)
    for node, pose in zip(nodes, scene.cameras.world_from_camera.numpy(), strict=True):
        turn = trimesh.transformations.quaternion_matrix(np.roll(node["rotation"], 1))[:3, :3]
        assert np.allclose(turn * [1, -1, -1], pose[:3, :3]) and np.allclose(
            node["translation"], pose[:3, 3]
        )
    assert tree["cameras"][0]["perspective"]["yfov"] == pytest.approx(
        2 * math.atan(0.8 * math.tan(math.pi / 8))
    )


@pytest.mark.parametrize(
    ("suffix", "axis", "height"), [("glb", 1, 0.12), ("stl", 2, 120), ("obj", 2, 0.12)]
)
def test_a_height_stands_the_mesh_on_the_origin_in_the_formats_units(
    exported, scene, tmp_path, monkeypatch, suffix, axis, height
):
    turn = torch.tensor(trimesh.transformations.euler_matrix(0.4, 1.9, -0.7))
    scene.cameras = replace(scene.cameras, world_from_camera=turn @ scene.cameras.world_from_camera)
    tall = exported.mesh.vertices * torch.tensor([1, 1, 3]) + 0.5
    mesh = exported.mesh.replace(vertices=tall @ turn[:3, :3].T.float())
    extracted = extraction.Extraction(mesh, 0, None)
    monkeypatch.setattr("ngp.pipeline.export.extract", lambda *_: extracted)
    monkeypatch.setattr("ngp.pipeline.export.TrainingPhotos", lambda *_: None)
    monkeypatch.setattr("ngp.pipeline.export._example", lambda *_: (scene.cameras[0], None))
    stored = trimesh.load_scene(ngp.export(scene, tmp_path / f"a.{suffix}", height=0.12).path)
    low, high = stored.bounds / height
    assert (low[axis], high[axis]) == pytest.approx((0, 1), abs=1e-6)
    assert np.delete(low + high, axis) == pytest.approx(0, abs=1e-6)
    assert np.delete(high - low, axis).max() < 0.45 and stored.to_mesh().volume > 0
    assert suffix != "glb" or "cameras" not in tree_of(tmp_path / "a.glb")


def test_the_viewers_box_is_upright_whatever_the_datasets_axes(scene):
    turn = torch.tensor(trimesh.transformations.euler_matrix(0.4, 1.9, -0.7))
    scene.cameras = replace(scene.cameras, world_from_camera=turn @ scene.cameras.world_from_camera)
    box, turned = (scene.upright_box([0, -1, 0], [2, 1, 1], turn=x) for x in (0, 90))
    assert torch.allclose(box.axes[:, 2], turn[:3, 2], atol=0.01)
    assert torch.allclose(turned.axes[:, 0], box.axes[:, 1])
    offset = turned.local(scene.bounds.center) / scene.bounds.radius
    assert offset.tolist() == pytest.approx([-1, 0, -0.5])


def test_a_turned_tiny_and_far_off_scene_keeps_its_frame_in_every_format(sphere_copy, tmp_path):
    turn, origin = trimesh.transformations.euler_matrix(0.4, 1.9, -0.7), np.array([5e6, 4e5, 30.0])
    for file in sphere_copy.glob("transforms_*.json"):
        listing = json.loads(file.read_text())
        for frame in listing["frames"]:
            pose = turn @ frame["transform_matrix"]
            pose[:3, 3] = 0.01 * pose[:3, 3] + origin
            frame["transform_matrix"] = pose.tolist()
        file.write_text(json.dumps(listing))
    scene = ngp.train(sphere_copy, steps=150, config=SMALL_BATCHES, progress=False)
    mesh = ngp.export(scene, tmp_path / "far.glb", **QUICK | {"refine_steps": 0}).mesh
    write_mesh(tmp_path / "far.obj", mesh)
    write_mesh(tmp_path / "far.ply", mesh)
    for suffix in ("glb", "obj", "ply"):
        vertices = read_mesh(tmp_path / f"far.{suffix}").vertices
        assert ((vertices - torch.tensor(origin)).norm(dim=1) / 0.01 - 1).abs().mean() < 1.5 * PIXEL
        assert ngp.evaluate(scene, mesh=tmp_path / f"far.{suffix}", progress=False).psnr > 20
    assert (
        np.abs(trimesh.load_scene(tmp_path / "far.glb").bounds).max() < 0.02
    )  # where viewers look


def test_a_crop_box_cuts_the_mesh_and_keeps_its_colours(scene):
    box = Box.between([-1e3, -1e3, 0.3], [1e3, 1e3, 1e3])
    mesh = scene.extract_mesh(crop=box, **QUICK)
    assert 0.2 < mesh.vertices[:, 2].min() < 0.4 and mesh.vertices[:, 2].max() > 0.85
    above = ngp.Cameras.look_at([0, 0, 4], [0, 0, 0], [0, 1, 0], width=9, height=9, fov_y_degrees=5)
    color = ngp.mesh.render(mesh, above)[0, ..., :3].mean((0, 1))
    assert torch.allclose(color, torch.tensor([0.5, 0.5, 1]), atol=0.08), color


def test_an_unbounded_scene_gives_its_subject_through_any_lens_and_exposure(tmp_path):
    ball, wall = ngp.mesh.icosphere(3), ngp.mesh.icosphere(3)
    room = ngp.mesh.Mesh(
        torch.cat([ball.vertices, 8 * wall.vertices]),
        torch.cat([ball.faces, wall.faces + len(ball.vertices)]),
        torch.cat([0.45 + 0.3 * (4 * ball.vertices).sin(), 0.4 + 0.2 * (5 * wall.vertices).cos()]),
    )
    eyes = 4 * ngp.mesh.icosphere(1).vertices
    cameras = ngp.Cameras.look_at(
        eyes, [0, 0, 0], [0.1, 0, 1], width=40, height=40, fov_y_degrees=50
    )
    cameras = replace(cameras, distortion=[-0.3, 0, 0, 0, 0.02, 0])
    pictures = ngp.mesh.render(room, cameras)
    photos = ngp.io.Photos.from_images(cameras, (255 * pictures).round().byte())
    trainer = ngp.Trainer(photos, steps=10)
    scene = trainer.scene
    region = extraction._region(scene, extraction.Options(resolution=40))
    assert scene.bounds.contracted and region.box.contains(ball.vertices).all()
    assert not region.box.contains(8 * wall.vertices).any()

    # The true depths stand in for a trained field's, and the photo is a fifth too bright.
    scene.gains = torch.full((len(cameras), 3), 1.2)
    in_voxels = room.replace(vertices=region.to_voxels(room.vertices).float())
    bright = (255 * pictures[:1] * torch.tensor([1.2, 1.2, 1.2, 1])).round().byte()
    photo = ngp.io.Photos.from_images(cameras[0], bright)
    target = BoxViews(scene, region.box).target(0, 1e-3, photo)
    target = target._replace(camera=region.cameras_in_voxels(target.camera))
    fragments = ngp.mesh.rasterize(in_voxels, target.camera)
    target = within_grid(target, fragments.nearest(fragments.depths)[0], region.shape)
    subject = in_voxels.replace(faces=ball.faces)
    expected = ngp.mesh.render(subject, target.camera, background="black")[0]
    errors = (target.layers / 255 - expected)[target.usable].abs()
    assert target.usable.float().mean() > 0.8 and errors.mean() < 0.015


def test_of_an_unbounded_scene_only_what_the_mesh_covers_is_scored(exported, scene):
    scene.bounds = ngp.Bounds(scene.bounds.center, scene.bounds.radius, contracted=True)
    scores = ngp.evaluate(scene, mesh=exported.mesh, progress=False)
    assert 0.25 < scores.covered < 0.42 and "that the subject covers" in str(scores)
    elsewhere = exported.mesh.replace(vertices=exported.mesh.vertices + torch.tensor([0, 0, 50]))
    with pytest.raises(InputError, match="Is the mesh one of this scene"):
        ngp.evaluate(scene, mesh=elsewhere, progress=False)


def test_without_photos_the_fields_renders_serve(scene, sphere_dataset, tmp_path):
    scene.provenance["dataset"] = str(tmp_path / "gone")
    with (
        pytest.warns(NgpWarning, match="field's renders.*moved or deleted"),
        torch.inference_mode(),
    ):
        written = ngp.export(scene, tmp_path / "ball.obj", **QUICK)
    assert Image.open(written.picture_path).size == (3 * 40, 32)
    assert ngp.evaluate(scene, sphere_dataset, mesh=written.path, progress=False).psnr > 21


def test_a_damaged_photo_is_done_without_and_another_dataset_is_refused(scene, sphere_copy):
    photo = sphere_copy / "train" / "r_03.png"
    photo.write_bytes(photo.read_bytes()[:200])
    with pytest.warns(NgpWarning, match="r_03"):
        assert len(scene.extract_mesh(dataset=sphere_copy, **QUICK).faces)
    shutil.copy(sphere_copy / "transforms_test.json", sphere_copy / "transforms_train.json")
    (sphere_copy / "transforms_test.json").unlink()
    with pytest.raises(InputError, match="does not have the training cameras"):
        scene.extract_mesh(dataset=sphere_copy, **QUICK)


def test_the_fields_colour_is_found_where_no_ray_could_take_a_sample(scene):
    region = extraction._region(scene, extraction.Options())
    scene.field.near = 10.0
    normals = ngp.mesh.icosphere(1).vertices
    normals = normals[normals[:, 2] > 0]
    with torch.no_grad():
        colors = FieldProbe(scene, region).colors(region.to_voxels(normals).float(), normals)
    assert (colors - (normals + 1) / 2).abs().mean() < 0.08


def test_what_a_mask_hides_gives_no_faces(sphere_copy):
    listing = json.loads((sphere_copy / "transforms_train.json").read_text())
    for frame in listing["frames"]:
        file, frame["mask_path"] = (
            sphere_copy / f"{frame['file_path']}.png",
            f"{frame['file_path']}_m.png",
        )
        photo = Image.open(file)
        photo.getchannel("A").save(sphere_copy / frame["mask_path"])
        photo.convert("RGB").save(file)
    (sphere_copy / "transforms_train.json").write_text(json.dumps(listing))
    scene = ngp.train(sphere_copy, steps=100, config=SMALL_BATCHES, progress=False)
    mesh = scene.extract_mesh(resolution=40, refine_steps=0, progress=False)
    assert 0.9 < mesh.vertices.norm(dim=1).max() < 1.6  # The cameras are at 4.


def test_a_detail_among_the_cameras_takes_only_small_views_that_see_it(scene):
    eyes = ngp.mesh.icosphere(2).vertices.double()
    scene.cameras = ngp.Cameras.look_at(
        eyes, eyes + eyes.roll(1, 1), [0, 0.1, 1], width=1920, height=1080, fov_y_degrees=50
    )
    box = Box([2, 2, -0.8], [0.3] * 3)
    views = BoxViews(scene, box)
    assert views.target(views.indices[0], 0.3 / 64, None).camera.sizes.max() < 3 * 64
    pixels, depths = scene.cameras.project(box.center[None])
    in_frame = (depths[:, 0] > 0) & ((pixels[:, 0] > 0) & (pixels[:, 0] < scene.cameras.sizes)).all(
        1
    )
    assert set(in_frame.nonzero()[:, 0].tolist()) <= set(views.indices)
    assert len(views.indices) < 1.5 * in_frame.sum()


def test_two_views_give_what_either_sees(scene):
    scene.cameras = scene.cameras[[0, 4]]
    mesh = scene.extract_mesh(**QUICK | {"refine_steps": 0})
    drawn = ngp.mesh.render(mesh, scene.cameras)[..., 3].mean()
    assert drawn > 0.7 * scene.render(scene.cameras, background="transparent")[..., 3].mean()


def test_autocast_and_the_default_dtype_change_nothing(scene):
    plain = scene.extract_mesh(**QUICK)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            mesh = scene.extract_mesh(**QUICK)
    finally:
        torch.set_default_dtype(torch.float32)
    # Decimation would turn a depth's last bit into another mesh.
    torch.testing.assert_close(mesh.vertices, plain.vertices, atol=0, rtol=0)
    textures = (each.materials[0].texture.image for each in (mesh, plain))
    torch.testing.assert_close(*textures, atol=0, rtol=0)


def test_fog_and_a_box_that_dwarfs_the_subject_are_warned_of(scene):
    scene.step = 5
    scene.bounds = ngp.Bounds(scene.bounds.center, scene.bounds.radius, contracted=True)
    with pytest.warns(NgpWarning) as caught, suppress(InputError):
        scene.extract_mesh(crop=Box([0, 0, 0], [1e3] * 3), **QUICK)
    assert ["mostly fog" in str(caught[0].message), "smaller crop" in str(caught[1].message)] == [
        True,
        True,
    ]


def test_no_surface_gives_the_density_range_and_no_file(scene, tmp_path):
    with torch.no_grad():
        scene.field.sample_mlp.weights.zero_()
    scene.field.occupancy.set_occupied(torch.zeros_like(scene.field.occupancy.occupied))
    density = f"{1 / scene.bounds.radius:.3g}"
    with pytest.raises(InputError, match=f"no surface.*from {density} to {density}"):
        ngp.export(scene, tmp_path / "none.glb", **QUICK)
    assert not list(tmp_path.iterdir())


def test_the_picture_of_a_ply_shows_its_vertex_colours(scene, tmp_path):
    written = ngp.export(scene, tmp_path / "ball.ply", 40, **QUICK)
    camera = TrainingPhotos(scene, None).dataset.test.cameras[0]
    panel = ngp.io.read_image(written.picture_path)[:, -80:-40, :3] / 255
    stored, textured = (
        (ngp.mesh.render(mesh, camera, antialias=True)[0, ..., :3] - panel).abs().max()
        for mesh in (read_mesh(written.path), written.mesh)
    )
    assert stored < 1 / 255 < textured and "with vertex colours" in str(written)


def test_the_commands_export_and_score(sphere_run, tmp_path, capsys):
    run, out = shutil.copytree(sphere_run, tmp_path / "run"), tmp_path / "new" / "ball.ply"
    flags = "--faces 200 --resolution 24 --refine-steps 2 --texture-size 64 --crop -2 -2 -2 2 2 2"
    assert main(["export", str(run), "--out", str(out), *flags.split()]) == 0
    assert "ball_compare.png" in capsys.readouterr().out
    assert len(read_mesh(out).faces) <= 200 and read_mesh(out).colors.std() > 0.1
    assert main(["eval", str(run), "--mesh", str(out), "--json"]) == 0
    assert 18 < json.loads(capsys.readouterr().out)["psnr"] < 30
    (scored,) = json.loads((run / "results.json").read_text())["scores"]
    assert scored["conditions"]["mesh"] == str(out)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("export RUN --out ball.fbx", "end in .obj, .ply, .glb, .stl, .usdz"),
        ("export RUN --out ball.stl --height 0", "height must be from"),
        ("export RUN --out ball.stl --height nan", "height must be from"),
        ("export RUN --out ball.glb --turn 30", "--upright-crop. Give that too"),
        ("export RUN --out ball.glb --crop 0 0 0 1 1 1 --upright-crop 0 0 0 1 1 1", "not both"),
        ("export RUN --out ball.glb --faces 3", "faces must be an integer from 20"),
        ("export RUN --out ball.glb --resolution 4096", "resolution must be"),
        ("export RUN --out ball.glb --crop 1 1 1 0 2 2", "positive size"),
        ("export RUN --out ball.glb --crop 5 5 5 6 6 6", "misses the scene"),
        ("export RUN --out ball.glb --crop 0 0 0 .01 .01 .01", "larger crop box"),
        ("export RUN --out ball.glb --scene nowhere", "nowhere"),
        ("eval RUN --mesh missing.glb", "missing.glb"),
        ("eval RUN --mesh missing.glb --preview", "either mesh or preview"),
    ],
)
def test_bad_input_is_refused_before_any_work(
    sphere_run, tmp_path, monkeypatch, capsys, flags, cause
):
    monkeypatch.chdir(tmp_path)
    assert main(flags.replace("RUN", str(sphere_run)).split()) == 2
    errors = capsys.readouterr().err
    assert cause in errors and "Rendering" not in errors and not list(tmp_path.iterdir())
